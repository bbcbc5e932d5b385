//! What commands print. Much of it was written by servers and callers, so none of it may steer a terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

/// The reader has had enough, as `head` soon has. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub(crate) struct Closed;

/// The command has printed its answer, and that is no.
#[derive(Debug, thiserror::Error)]
#[error("no")]
pub(crate) struct No;

/// Terminals' codes for bold, green, yellow and red, with the states and labels that get each.
const BOLD: &str = "1";
const COLOURS: [(&str, &[&str]); 3] = [
    ("32", &["connected", "active", "success", "imported", "pass", "allowed"]),
    ("33", &["connecting", "reconnecting", "suspended", "denied", "skipped", "wait", "unknown", "warning"]),
    ("31", &["failed", "parked", "failure", "blocked", "expired", "fail", "refused", "error", "problem"]),
];

pub(crate) fn has_colour(is_terminal: bool) -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    is_terminal && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

fn painted(text: &str, code: Option<&str>, is_terminal: bool) -> String {
    match code.filter(|_| has_colour(is_terminal)) {
        Some(code) => format!("\x1b[{code}m{text}\x1b[0m"),
        None => text.to_owned(),
    }
}

fn colour_of(word: &str) -> Option<&'static str> {
    COLOURS.iter().find(|(_, words)| words.contains(&word)).map(|(code, _)| *code)
}

/// Harmless text, with a label such as `error:` at its start in colour.
fn labelled(text: &str, is_terminal: bool) -> String {
    let text = harmless(text);
    let (label, rest) = text.split_at(text.find(':').unwrap_or(0));
    painted(label, colour_of(label.trim_start()), is_terminal) + rest
}

/// Prints a line, or several, for people.
pub(crate) fn text(text: &str) -> anyhow::Result<()> {
    write(&labelled(text, std::io::stdout().is_terminal()))
}

/// As [`text`], without ending the line.
pub(crate) fn piece(text: &str) -> anyhow::Result<()> {
    emit(format_args!("{}", harmless(text)))
}

/// As [`text`], on standard error.
pub(crate) fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", labelled(text, std::io::stderr().is_terminal()));
}

/// Prints JSON on one line. A pipe gets every token as it is, and a terminal the same value with escapes.
pub(crate) fn json(json: &impl Display) -> anyhow::Result<()> {
    // In valid JSON a raw line break is only ever space between tokens.
    let line = json.to_string().replace(['\n', '\r'], "");
    if std::io::stdout().is_terminal() { text(&line) } else { write(&line) }
}

fn write(line: &str) -> anyhow::Result<()> {
    emit(format_args!("{line}\n"))
}

fn emit(text: std::fmt::Arguments<'_>) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout();
    stdout.write_fmt(text).and_then(|()| stdout.flush()).map_err(|cause| match cause.kind() {
        ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::anyhow!("cannot write the output: {cause}"),
    })
}

/// Spells out control characters, and those that reorder a line, as JSON would. Tabs and line ends stay.
fn harmless(text: &str) -> Cow<'_, str> {
    let steers = |c: char| match c {
        '\n' | '\t' => false,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => c.is_control(),
    };
    if !text.contains(steers) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.replace("\r\n", "\n").chars() {
        if steers(c) { safe += &format!("\\u{:04x}", u32::from(c)) } else { safe.push(c) }
    }
    safe.into()
}

/// Text that cannot pass for a further row.
pub(crate) fn one_line(text: &str) -> String {
    harmless(text).replace(['\n', '\t'], " ")
}

/// At most `most` characters.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    let line = one_line(text);
    if line.chars().count() <= most { line } else { line.chars().take(most - 1).chain(['…']).collect() }
}

/// A value as a table shows it. Null is empty.
pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => one_line(text),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

pub(crate) fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let cleaned =
        |row: [String; N]| row.map(|cell| if cell.is_empty() { "-".into() } else { one_line(&cell) });
    let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).map(cleaned).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    heading(head, widths)?;
    rows[1..].iter().try_for_each(|row| aligned(head, row, widths))
}

pub(crate) fn heading<const N: usize>(head: [&str; N], widths: [usize; N]) -> anyhow::Result<()> {
    columns(head.map(|name| (name, Some(BOLD))), widths)
}

/// One row of a table. A cell that is wider than its column pushes the rest along.
pub(crate) fn aligned<const N: usize>(
    head: [&str; N],
    row: &[String; N],
    widths: [usize; N],
) -> anyhow::Result<()> {
    let cell = |column: usize| {
        let is_state = matches!(head[column], "STATE" | "STATUS" | "OUTCOME");
        (row[column].as_str(), colour_of(&row[column]).filter(|_| is_state))
    };
    columns(std::array::from_fn(cell), widths)
}

fn columns<const N: usize>(cells: [(&str, Option<&str>); N], widths: [usize; N]) -> anyhow::Result<()> {
    const WIDEST: usize = 200;
    let (mut line, is_terminal) = (String::new(), std::io::stdout().is_terminal());
    for ((cell, colour), width) in cells.into_iter().zip(widths) {
        let cell = harmless(cell);
        line += &painted(&cell, colour, is_terminal);
        line += &" ".repeat(width.min(WIDEST).saturating_sub(cell.width()) + 2);
    }
    write(line.trim_end())
}

/// An object's members that are set, one a line.
pub(crate) fn fields(object: &Value) -> anyhow::Result<()> {
    fields_at(object, "")
}

fn fields_at(object: &Value, indent: &str) -> anyhow::Result<()> {
    for (name, value) in object.as_object().into_iter().flatten().filter(|(_, value)| is_set(value)) {
        if value.is_object() {
            text(&format!("{indent}{}:", one_line(name)))?;
            fields_at(value, &format!("{indent}  "))?;
        } else {
            text(&format!("{indent}{}: {}", one_line(name), cell(value)))?;
        }
    }
    Ok(())
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
        _ => true,
    }
}

/// The items of an array, and none of anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
