//! A definition as text for a person to compare line by line.

use toolyard_wire::Json;

use crate::reveal;

/// Indented, with keys in order, a line for each line of a string, and invisible characters spelt out.
pub fn readable(definition: &Json) -> String {
    let mut text = String::new();
    write(definition, 0, &mut text);
    reveal(&text) + "\n"
}

fn write(value: &Json, depth: usize, out: &mut String) {
    let break_line = |depth: usize| format!("\n{}", "  ".repeat(depth));
    let (mut parts, [open, close]): (Vec<(String, Json)>, _) = match (value.as_object(), value.as_array()) {
        (Some(members), _) => {
            let keyed = members.iter().map(|(key, member)| (format!("{}: ", Json::of(&key)), member.clone()));
            (keyed.collect(), ['{', '}'])
        }
        (_, Some(items)) => (items.into_iter().map(|item| (String::new(), item)).collect(), ['[', ']']),
        _ => {
            let Some(text) = value.as_str() else { return out.push_str(value.text()) };
            let quoted = text.split_inclusive('\n').map(|line| Json::from(line).to_string());
            let quoted = quoted.collect::<Vec<_>>().join(&break_line(depth + 1));
            return out.push_str(if text.is_empty() { "\"\"" } else { &quoted });
        }
    };
    parts.sort_by(|(a, _), (b, _)| a.cmp(b));
    out.push(open);
    for (label, part) in &parts {
        *out += &(break_line(depth + 1) + label);
        write(part, depth + 1, out);
    }
    if !parts.is_empty() {
        *out += &break_line(depth);
    }
    out.push(close);
}
