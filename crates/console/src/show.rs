//! How times, numbers, states and names are written, on every page alike.

use std::fmt::{self, Display};
use std::time::Duration;

use askama::Template;
use askama::filters::{Html, HtmlSafe, escape};
use jiff::Timestamp;
use toolyard_gateway::{MASTER_KEY_NAME, is_invisible};
use toolyard_policy::Principal;

/// Of one text on a page. A result or an argument may have megabytes.
const MOST_SHOWN: usize = 256 << 10;

/// A relative link. Empty values are left out.
pub(crate) fn link(page: &str, query: &[(&str, &str)]) -> String {
    let pairs = query.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { page.to_owned() } else { format!("{page}?{query}") }
}

/// A state as a word and a colour.
#[derive(Template)]
#[template(source = r#"<span class="badge {{ tone }}">{{ word }}</span>"#, ext = "html")]
pub(crate) struct Badge {
    pub(crate) tone: &'static str,
    pub(crate) word: String,
}

impl HtmlSafe for Badge {}

impl Badge {
    /// Takes the state of a server, record, run, key or tenant.
    pub(crate) fn of(state: &str) -> Badge {
        let tone = match state {
            "connected" | "success" | "completed" | "active" | "pass" => "ok",
            "connecting" | "running" | "stopping" => "busy",
            "reconnecting" | "denied" | "waiting_for_approval" | "interrupted" | "suspended" | "wait" => {
                "warn"
            }
            "failed" | "failure" | "parked" | "blocked" | "fail" => "bad",
            _ => "quiet",
        };
        Badge { tone, word: state.replace('_', " ") }
    }
}

/// One of the gateway's own sentences, in which backticks mark code.
#[derive(Default)]
pub(crate) struct Prose(pub(crate) String);

impl HtmlSafe for Prose {}

impl Prose {
    pub(crate) fn of(text: impl ToString) -> Prose {
        Prose(text.to_string())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Display for Prose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.as_str();
        while let Some((text, (code, after))) =
            rest.split_once('`').and_then(|(text, after)| Some((text, after.split_once('`')?)))
        {
            let (Ok(text), Ok(code)) = (escape(text, Html), escape(code, Html));
            write!(f, "{text}<code>{code}</code>")?;
            rest = after;
        }
        let Ok(rest) = escape(rest, Html);
        write!(f, "{rest}")
    }
}

/// A moment, written in UTC. The script rewrites it in the browser's zone, in the same style.
#[derive(Clone, Copy)]
pub(crate) struct Time {
    at: Option<Timestamp>,
    style: &'static str,
}

impl HtmlSafe for Time {}

impl Time {
    /// As "5 min ago" or "in 3 d".
    pub(crate) fn ago(at: impl Into<Option<Timestamp>>) -> Time {
        Time { at: at.into(), style: "ago" }
    }

    /// To the second, and with its day unless that is today.
    pub(crate) fn exact(at: impl Into<Option<Timestamp>>) -> Time {
        Time { at: at.into(), style: "exact" }
    }

    /// In another of the script's styles.
    pub(crate) fn styled(at: Timestamp, style: &'static str) -> Time {
        Time { at: Some(at), style }
    }

    /// As [`Time::ago`], from RFC 3339.
    pub(crate) fn read(text: Option<&str>) -> Time {
        Time::ago(text.and_then(|text| text.parse::<Timestamp>().ok()))
    }

    pub(crate) fn is_known(&self) -> bool {
        self.at.is_some()
    }
}

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(at) = self.at else { return f.write_str("–") };
        write!(
            f,
            r#"<time datetime="{at:.3}" data-style="{}">{} UTC</time>"#,
            self.style,
            at.strftime("%b %-d %H:%M:%S")
        )
    }
}

/// A name and its value, in a `dl.facts`.
pub(crate) struct Fact {
    pub(crate) name: String,
    pub(crate) value: String,
    /// Empty if it leads nowhere.
    pub(crate) link: String,
}

/// Facts in their order. Those without a value are left out.
#[derive(Default, Template)]
#[template(path = "facts.html")]
pub(crate) struct Facts {
    pub(crate) facts: Vec<Fact>,
}

impl HtmlSafe for Facts {}

impl Facts {
    pub(crate) fn add(&mut self, name: &str, value: Option<impl ToString>) {
        self.link(name, value, |_| String::new());
    }

    pub(crate) fn link(&mut self, name: &str, value: Option<impl ToString>, to: impl FnOnce(&str) -> String) {
        if let Some(value) = value.map(|value| value.to_string()).filter(|value| !value.is_empty()) {
            self.facts.push(Fact { name: name.to_owned(), link: to(&value), value });
        }
    }
}

/// With commas between the thousands.
pub(crate) fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// "1 tool", "2 tools".
pub(crate) fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number as u64), if number == 1 { "" } else { "s" })
}

pub(crate) fn duration(time: Option<Duration>) -> String {
    match time.map(|time| time.as_secs_f64() * 1000.0) {
        None => "–".to_owned(),
        Some(millis) if millis < 9.95 => format!("{millis:.1} ms"),
        Some(millis) if millis < 999.5 => format!("{millis:.0} ms"),
        Some(millis) if millis < 120_000.0 => format!("{:.1} s", millis / 1000.0),
        Some(millis) => format!("{:.0} min", millis / 60_000.0),
    }
}

/// Its alias, or else the end of its secret.
pub(crate) fn key_name(key: &Principal) -> String {
    let ending = || Some(toolyard_admin::notes(&key.details).get("key_name")?.as_str()?.to_owned());
    key.alias.clone().or_else(ending).unwrap_or_else(|| recorded_key(&key.id.to_string(), ""))
}

/// A key as a record names it.
pub(crate) fn recorded_key(hash: &str, alias: &str) -> String {
    match hash {
        _ if !alias.is_empty() => alias.to_owned(),
        MASTER_KEY_NAME => "master key".to_owned(),
        "" => "no key".to_owned(),
        _ => format!("{hash:.10}…"),
    }
}

/// The beginning of a long text, which says that it is cut.
pub(crate) fn capped(mut text: String) -> String {
    if text.len() > MOST_SHOWN {
        text.truncate(text.floor_char_boundary(MOST_SHOWN));
        text += "\n… (cut here: the rest is too long to show)";
    }
    text
}

/// JSON text, indented. Every token keeps its spelling, and characters that would hide or reorder what a reader
/// sees are written as escapes: an approver must see what will be sent.
pub(crate) fn pretty(json: &str) -> String {
    const DEEPEST_INDENT: usize = 16;
    let (mut out, mut depth, mut in_string, mut is_escaped) = (String::new(), 0_usize, false, false);
    let new_line =
        |out: &mut String, depth: usize| *out += &format!("\n{}", "  ".repeat(depth.min(DEEPEST_INDENT)));
    let mut characters = json.chars();
    while let Some(character) = characters.next().filter(|_| out.len() <= MOST_SHOWN) {
        match character {
            _ if in_string => {
                in_string = is_escaped || character != '"';
                is_escaped = !is_escaped && character == '\\';
                if is_unseen(character) {
                    character
                        .encode_utf16(&mut [0; 2])
                        .iter()
                        .for_each(|unit| out += &format!("\\u{unit:04x}"));
                } else {
                    out.push(character);
                }
            }
            '{' | '[' if characters.as_str().trim_start().starts_with(['}', ']']) => {
                out.push(character);
                out.extend(characters.find(|next| !next.is_whitespace()));
            }
            '{' | '[' | ',' => {
                depth += usize::from(character != ',');
                out.push(character);
                new_line(&mut out, depth);
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                new_line(&mut out, depth);
                out.push(character);
            }
            ':' => out += ": ",
            _ if character.is_whitespace() => {}
            _ => {
                in_string = character == '"';
                out.push(character);
            }
        }
    }
    capped(out)
}

fn is_unseen(character: char) -> bool {
    is_invisible(character) || matches!(character, '\u{2028}' | '\u{2029}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_keeps_each_token_and_shows_what_is_unseen() {
        let json =
            "{\"a\\\"{,\": [1.10,123456789012345678901234567890, { }],\"b\\\\\":\"x\u{202e}\u{e0041}\"}";
        let expected = "{\n  \"a\\\"{,\": [\n    1.10,\n    123456789012345678901234567890,\n    {}\n  ],\n  \
                        \"b\\\\\": \"x\\u202e\\udb40\\udc41\"\n}";
        assert_eq!(pretty(json), expected);
        assert!(pretty(&format!("[{}1]", "1,".repeat(MOST_SHOWN))).ends_with("too long to show)"));
    }

    #[test]
    fn prose_has_no_markup_but_its_own() {
        assert_eq!(
            Prose::of("<a> `<b>` ` <c>").to_string(),
            "&#60;a&#62; <code>&#60;b&#62;</code> ` &#60;c&#62;"
        );
    }
}
