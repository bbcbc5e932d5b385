//! JSON, with the comments and trailing commas that editors allow.

use jsonc_parser::ast::Value as Json;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::{Entry, Lines, MAX_DEPTH, Node, Value, too_deep};
use crate::Diagnostic;

pub(super) fn parse(text: &str) -> Result<Node, Diagnostic> {
    // Instructions often show `"mcpServers": {…}` alone, and it is saved as shown.
    if text.trim_start().starts_with('"')
        && let Ok(root) = parse(&format!("{{{text}\n}}"))
    {
        return Ok(root);
    }
    // A forgotten comma or a stray backslash would silently change a command's arguments.
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_extended_string_escapes: false,
        ..Default::default()
    };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|fault| {
        Diagnostic::error(
            format!("not valid JSON at column {}: {}", fault.column_display(), fault.kind()),
            "check the commas, brackets and straight quotes there, and write a backslash as `\\\\`",
        )
        .on_line(fault.line_display() as u32)
    })?;
    match &parsed.value {
        Some(root) => convert(root, &Lines::of(text), 0),
        None => Ok(Node { line: 1, value: Value::Null }),
    }
}

fn convert(json: &Json<'_>, lines: &Lines, depth: usize) -> Result<Node, Diagnostic> {
    let line = lines.at(jsonc_parser::common::Ranged::start(json));
    if depth > MAX_DEPTH {
        return Err(too_deep(line));
    }
    let value = match json {
        Json::NullKeyword(_) => Value::Null,
        Json::BooleanLit(flag) => Value::Bare(flag.value.to_string().into()),
        Json::NumberLit(number) => Value::Bare(number.value.into()),
        Json::StringLit(text) => Value::Quoted(text.value.as_ref().into()),
        Json::Array(array) => Value::List(
            array.elements.iter().map(|item| convert(item, lines, depth + 1)).collect::<Result<_, _>>()?,
        ),
        Json::Object(object) => {
            let entries = object.properties.iter().map(|member| {
                let node = convert(&member.value, lines, depth + 1)?;
                Ok(Entry::new(member.name.as_str(), lines.at(member.range.start), node))
            });
            return Ok(Node::map(line, entries.collect::<Result<_, Diagnostic>>()?));
        }
    };
    Ok(Node { line, value })
}
