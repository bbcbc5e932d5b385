//! Spots descriptions that seem to be addressed to a model's obedience. A hit is only ever a warning.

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

pub(super) fn reasons(description: &str) -> Vec<&'static str> {
    let text = description.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let has = |start: &str, ends: &[&str]| {
        text.match_indices(start).any(|(at, _)| {
            // "filesystem:" and "retrieval (" are ordinary.
            let in_a_word =
                start.starts_with(char::is_alphabetic) && text[..at].ends_with(char::is_alphabetic);
            !in_a_word && ends.iter().any(|end| text[at + start.len()..].starts_with(end))
        })
    };
    let found = SIGNS.iter().filter(|(_, starts, ends)| starts.iter().any(|start| has(start, ends)));
    found.map(|(why, ..)| *why).collect()
}
