//! A file's bytes as text, however an editor saved them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Diagnostic;

const MAX_FILE_BYTES: u64 = 8 << 20;
const NO_BREAK_SPACE: char = '\u{a0}';

/// Lines end in `\n`. Undecodable bytes become U+FFFD, which is refused only in a value that is used, so a
/// comment in a legacy encoding does no harm.
pub(crate) fn read_text(path: &Path) -> Result<String, Diagnostic> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |cause| {
            Diagnostic::error(format!("cannot be read: {cause}"), "check the path and its permissions")
                .in_file(path)
        },
    )?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let message = format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
        return Err(
            Diagnostic::error(message, "split it, and give `--config` once for each part").in_file(path)
        );
    }
    let text = decode(&bytes);
    // DOS tools end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\0']);
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}

/// Copying from a web page brings Markdown fences along, and no-break spaces where the syntax needs spaces.
/// Lines keep their numbers.
pub(super) fn undo_pasting(text: String) -> String {
    let is_fenced = text.trim_start().starts_with("```") && text.trim_end().ends_with("\n```");
    if !is_fenced && !text.contains(NO_BREAK_SPACE) {
        return text;
    }
    let mend =
        |line: &str| if is_fenced && line.starts_with("```") { String::new() } else { mend_spaces(line) };
    text.split('\n').map(mend).collect::<Vec<_>>().join("\n")
}

/// In the indentation, and on both sides of the `:` or `=` after a key. The value is left alone.
fn mend_spaces(line: &str) -> String {
    let is_key = |key: &str| ['"', '\''].iter().all(|&quote| key.matches(quote).count().is_multiple_of(2));
    let after_key = line.find([':', '=']).filter(|&at| is_key(&line[..at]) && is_one_word(&line[..at]));
    let rest = match after_key {
        Some(at) => &line[at + 1..],
        None => line.trim_start().strip_prefix('-').unwrap_or(line),
    };
    let (syntax, value) = line.split_at(line.len() - rest.trim_start().len());
    syntax.replace(NO_BREAK_SPACE, " ") + value
}

fn is_one_word(key: &str) -> bool {
    key.split_whitespace().filter(|word| *word != "-").count() == 1
}
