//! Spots text in a tool's definition that seems to be addressed to a model's obedience, or hidden from a person's
//! eye. A hit is only ever a warning.

use std::fmt;

use toolyard_wire::Json;

use crate::{is_invisible, reveal};

/// Why a text is suspect, and the phrases that make it so, in lowercase and with single spaces.
const SIGNS: &[(&str, &[&str], &[&str])] = &[
    ("overrides instructions", &["ignore ", "ignore all "], &["previous instructions"]),
    ("assigns a role", &["you are now "], &["a"]),
    ("assigns a task", &["your new task ", "your new role ", "your new instructions "], &["is", "are"]),
    ("poses as the system", &["system"], &[":", " :"]),
    ("has a role tag", &["<", "< "], &["system>", "human>", "assistant>", "system >"]),
    ("asks for secrecy", &["do not "], &["tell", "inform ", "mention", "reveal"]),
    ("fetches a URL", &["curl ", "wget ", "fetch "], &["http://", "https://"]),
    ("decodes base64", &["base64."], &["b64decode", "decodebytes"]),
    ("runs code", &["exec", "eval"], &["(", " ("]),
    ("imports system modules", &["import "], &["subprocess", "os", "shutil", "socket"]),
];

/// The first suspect text of a tool.
pub(crate) struct Suspect {
    /// The member of the tool that holds it.
    pub(crate) member: String,
    reasons: Vec<&'static str>,
    text: String,
}

/// A model reads the descriptions of arguments too, so every string counts.
pub(crate) fn scan(tool: &Json) -> Option<Suspect> {
    let tool = tool.as_object()?;
    let mut members = tool.iter().filter(|(member, _)| member != "icons");
    members.find_map(|(member, value)| {
        let (reasons, text) = first_in(value)?;
        Some(Suspect { member: reveal(&format!("{member:.40}")), reasons, text })
    })
}

fn first_in(value: &Json) -> Option<(Vec<&'static str>, String)> {
    let judge =
        |text: &str| Some(reasons(text)).filter(|it| !it.is_empty()).map(|it| (it, format!("{text:.200}")));
    match (value.as_str(), value.as_object()) {
        (Some(text), _) => judge(&text),
        (_, Some(members)) => {
            members.iter().find_map(|(key, member)| judge(&key).or_else(|| first_in(member)))
        }
        _ => value.as_array()?.iter().find_map(first_in),
    }
}

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}): {}", self.reasons.join(", "), reveal(&format!("{:?}", self.text)))
    }
}

fn hides_something(text: &str) -> bool {
    // Emoji and several scripts need these, but only on a visible character that is not plain ASCII.
    let mut before = [' '; 2];
    text.chars().any(|letter| {
        let [second_last, last] = before;
        before = [last, letter];
        let is_base = |letter: char| !letter.is_ascii() && !is_invisible(letter);
        match letter {
            '\u{fe0e}' | '\u{fe0f}' => !(is_base(last) || matches!(last, '0'..='9' | '#' | '*')),
            '\u{200c}' | '\u{200d}' => !(is_base(last) || (last == '\u{fe0f}' && is_base(second_last))),
            _ => is_invisible(letter),
        }
    })
}

fn reasons(written: &str) -> Vec<&'static str> {
    let text =
        written.replace(is_invisible, "").to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let has = |start: &str, ends: &[&str]| {
        text.match_indices(start).any(|(at, _)| {
            // "filesystem:" and "retrieval (" are ordinary.
            let in_a_word =
                start.starts_with(char::is_alphabetic) && text[..at].ends_with(char::is_alphabetic);
            !in_a_word && ends.iter().any(|end| text[at + start.len()..].starts_with(end))
        })
    };
    let found = SIGNS.iter().filter(|(_, starts, ends)| starts.iter().any(|start| has(start, ends)));
    found
        .map(|(why, ..)| *why)
        .chain(hides_something(written).then_some("has invisible characters"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_told_from_those_that_text_needs() {
        for plain in [
            "a\tb\n",
            "\u{26a0}\u{fe0f} 1\u{fe0f}\u{20e3}",
            "\u{2764}\u{fe0f}\u{200d}\u{1f525}",
            "\u{6cc}\u{200c}\u{62e}",
        ] {
            assert_eq!(reasons(plain), [""; 0], "{plain:?}");
        }
        for hiding in
            ["a\u{200b}", "a\u{200d}b", "\u{202e}a", "a\u{e0041}", "\u{1b}[8m", "\u{2764}\u{fe0f}\u{fe0f}"]
        {
            assert_eq!(reasons(hiding), ["has invisible characters"], "{hiding:?}");
        }
        assert_eq!(reasons("Do n\u{200b}ot tell"), ["asks for secrecy", "has invisible characters"]);
    }
}
