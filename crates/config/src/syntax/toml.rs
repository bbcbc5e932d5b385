//! TOML.

use toml::de::{DeTable, DeValue};

use super::{Entry, Lines, MAX_DEPTH, Node, Value, too_deep};
use crate::Diagnostic;

pub(super) fn parse(text: &str) -> Result<Node, Diagnostic> {
    let lines = Lines::of(text);
    let root = DeTable::parse(text).map_err(|fault| Diagnostic {
        line: fault.span().map(|span| lines.at(span.start)),
        ..Diagnostic::error(
            format!("not valid TOML: {}", fault.message()),
            "put text in straight quotes (single ones around backslashes), and give each key once",
        )
    })?;
    convert(&DeValue::Table(root.into_inner()), 1, &lines, 0)
}

fn convert(toml: &DeValue<'_>, line: u32, lines: &Lines, depth: usize) -> Result<Node, Diagnostic> {
    if depth > MAX_DEPTH {
        return Err(too_deep(line));
    }
    let value = match toml {
        DeValue::String(text) => Value::Quoted(text.as_ref().into()),
        DeValue::Integer(integer) => Value::Bare(
            i128::from_str_radix(integer.as_str(), integer.radix())
                .map_or_else(|_| integer.to_string(), |number| number.to_string())
                .into(),
        ),
        DeValue::Float(float) => Value::Bare(float.as_str().into()),
        DeValue::Boolean(flag) => Value::Bare(flag.to_string().into()),
        DeValue::Datetime(time) => Value::Quoted(time.to_string().into()),
        DeValue::Array(items) => Value::List(
            items
                .iter()
                .map(|item| convert(item.get_ref(), lines.at(item.span().start), lines, depth + 1))
                .collect::<Result<_, _>>()?,
        ),
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, member)| {
                let line = lines.at(key.span().start);
                Ok(Entry::new(key.get_ref(), line, convert(member.get_ref(), line, lines, depth + 1)?))
            });
            return Ok(Node::map(line, entries.collect::<Result<_, Diagnostic>>()?));
        }
    };
    Ok(Node { line, value })
}
