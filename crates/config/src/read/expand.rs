//! Fills in a field's variables. One pass: a variable's value is never expanded again.

use super::Field;
use crate::mask::MASK;
use crate::variables::{Piece, pieces};

const MAX_VALUE_BYTES: usize = 8 << 20;
const MAX_NESTED_DEFAULTS: usize = 8;

impl Field<'_> {
    /// `own` offers variables that come before the tenant's. They work in literal values too.
    pub(crate) fn expand(&self, written: &str, own: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        self.expand_nested(written, own, 0)
    }

    fn expand_nested(
        &self,
        written: &str,
        own: &dyn Fn(&str) -> Option<String>,
        depth: usize,
    ) -> Option<String> {
        if !written.contains("${") && !written.starts_with("os.environ/") {
            return Some(written.to_owned());
        }
        let mut text = String::new();
        if self.reader.variables.is_none() {
            let mut rest = written;
            while let Some((before, (name, after))) =
                rest.split_once("${").and_then(|(before, after)| Some((before, after.split_once('}')?)))
            {
                text.push_str(before);
                self.append(&mut text, &own(name).unwrap_or_else(|| format!("${{{name}}}")))?;
                rest = after;
            }
            return Some(text + rest);
        }
        for piece in pieces(written) {
            let (name, default) = match piece {
                Piece::Literal(literal) => {
                    text.push_str(literal);
                    continue;
                }
                Piece::Reference { name, default } => (name, default),
            };
            let found = own(name)
                .or_else(|| self.reader.source.context_variable(name))
                .or_else(|| self.variable(&variable_name(name)));
            let value = match (found, default.or_else(|| self.input_default(name))) {
                (Some(value), _) => value,
                (None, Some(default)) if depth < MAX_NESTED_DEFAULTS => {
                    self.expand_nested(default, own, depth + 1)?
                }
                (None, _) => return self.unset(&variable_name(name)),
            };
            self.append(&mut text, &value)?;
        }
        Some(text)
    }

    fn append(&self, text: &mut String, value: &str) -> Option<()> {
        if text.len() + value.len() > MAX_VALUE_BYTES {
            return self.fail(format!("expands to more than {} MiB", MAX_VALUE_BYTES >> 20), "shorten it");
        }
        text.push_str(value);
        Some(())
    }

    /// Looks a variable up, and remembers its value as a secret.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        let value = self.reader.variables?.values.get(name)?;
        self.reader.notes.secrets.borrow_mut().push(value.into());
        Some(value.to_owned())
    }

    pub(crate) fn unset<T>(&self, name: &str) -> Option<T> {
        match self.reader.variables {
            Some(variables) => {
                self.fail(format!("the variable {name} is not set"), format!("set it {}", variables.whence))
            }
            None => self.fail("variables cannot be used here", "send the value itself"),
        }
    }

    /// The value that VS Code's `inputs` offers for `${input:id}`.
    fn input_default(&self, reference: &str) -> Option<&str> {
        let id = reference.strip_prefix("input:")?;
        let root = &self.reader.source.root;
        let inputs = root.get("inputs").or_else(|| root.get("mcp")?.get("inputs"))?;
        let input =
            inputs.items().iter().find(|input| input.get("id").and_then(|id| id.scalar()) == Some(id))?;
        input.get("default")?.scalar()
    }

    /// Text that callers will read. `${…}` is left alone there, so that no secret gets into it by accident.
    pub(crate) fn prose(&self) -> Option<String> {
        match self.written()? {
            whole if whole.starts_with("os.environ/") => self.text(),
            written => Some(written.to_owned()),
        }
    }

    /// The text with a mask wherever a variable goes.
    pub(crate) fn shown(&self) -> String {
        let written = self.node.scalar().unwrap_or(MASK);
        if self.reader.variables.is_none() {
            return written.to_owned();
        }
        let show = |piece| match piece {
            Piece::Literal(literal) => literal.to_owned(),
            Piece::Reference { name, .. } => {
                self.reader.source.context_variable(name).unwrap_or_else(|| MASK.to_owned())
            }
        };
        pieces(written).into_iter().map(show).collect()
    }
}

/// A gateway cannot prompt, so `${input:api-key}` is read from `TOOLYARD_INPUT_API_KEY`.
fn variable_name(reference: &str) -> String {
    match reference.strip_prefix("input:") {
        Some(id) => {
            format!("TOOLYARD_INPUT_{}", id.to_ascii_uppercase().replace(|c: char| !c.is_alphanumeric(), "_"))
        }
        None => reference.strip_prefix("env:").unwrap_or(reference).trim().to_owned(),
    }
}
