//! `max_result_size`: cuts a tool's result down, and says so in it.

use toolyard_wire::{Json, Object, adapt};

/// For the notice, the members that are kept, and the frame of a text that is cut.
const RESERVED: usize = 400;

/// A result that fits keeps its bytes. Of another, the first blocks stay, and the beginning of the next text.
pub(super) fn apply(result: &mut Object, most: usize) {
    let size = result.to_json().as_bytes().len();
    if size <= most {
        return;
    }
    let mut blocks = result.array("content").unwrap_or_default();
    if let Some(structured) = result.present("structuredContent").filter(|_| blocks.is_empty()) {
        blocks.push(adapt::text_block(structured.text()).into());
    }
    let (mut room, mut kept) = (most.saturating_sub(RESERVED), Vec::new());
    for block in blocks {
        if let Some(left) = room.checked_sub(block.as_bytes().len() + 1) {
            room = left;
            kept.push(block);
        } else if let Some(text) = block.member("text").or_else(|| block.member("resource")?.member("text")) {
            kept.push(adapt::text_block(beginning(&text.as_str().unwrap_or_default(), room)).into());
            break;
        }
    }
    let notice = format!(
        "[The tool ran, but its result of {size} bytes was cut to {most} (`max_result_size`). Ask for less at a time.]"
    );
    kept.push(adapt::text_block(&notice).into());
    result.retain(|key, value| matches!(key, "isError" | "resultType") && value.as_bytes().len() < 16);
    result.set("content", Json::array_of(&kept));
}

/// As much of `text` as takes `room` bytes in JSON.
fn beginning(text: &str, room: usize) -> &str {
    let mut used = 0;
    let overflows = |letter: char| {
        used += match letter {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..='\u{1f}' => 6,
            _ => letter.len_utf8(),
        };
        used > room
    };
    &text[..text.find(overflows).unwrap_or(text.len())]
}
