//! One value in a file, and the types it can be read as.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use serde_json::Value as Json;
use url::Url;

use super::section::same_word;
use super::{Reader, Reading};
use crate::syntax::{Entry, Node, Value};
use crate::variables::Variables;
use crate::{Diagnostic, parse_duration, units};

/// Each child copies its parent's path.
const MAX_PATH_BYTES: usize = 256;

#[derive(Clone)]
pub(crate) struct Field<'a> {
    pub(crate) reader: Reader<'a>,
    pub(crate) node: &'a Node,
    pub(super) path: String,
    pub(super) line: u32,
}

impl<'a> Field<'a> {
    pub(crate) fn locate(&self, diagnostic: Diagnostic) -> Diagnostic {
        let diagnostic = diagnostic.about(&self.path);
        match &self.reader.source.path {
            Some(file) => diagnostic.in_file(file).on_line(self.line),
            None => diagnostic,
        }
    }

    pub(crate) fn error(&self, message: impl Into<String>, remedy: impl Into<String>) {
        self.reader.notes.add(self.locate(Diagnostic::error(message, remedy)));
    }

    pub(crate) fn fail<T>(&self, message: impl Into<String>, remedy: impl Into<String>) -> Option<T> {
        self.error(message, remedy);
        None
    }

    pub(crate) fn warn(&self, message: impl Into<String>, remedy: impl Into<String>) {
        self.reader.notes.add(self.locate(Diagnostic::warning(message, remedy)));
    }

    /// For a fault in the file that this field names.
    pub(crate) fn relay(&self, fault: &Diagnostic) {
        self.error(format!("{}: {}", fault.place(), fault.message), &fault.remedy);
    }

    /// For a feature that toolyard lacks, and whose absence lets nobody do more.
    pub(crate) fn unsupported(&self, feature: &str) {
        if !self.is_off() {
            self.warn(format!("toolyard does not support {feature}, so this has no effect"), "remove it");
        }
    }

    /// For a restriction that toolyard lacks.
    pub(crate) fn unenforced(&self, feature: &str) {
        if !self.is_off() {
            self.error(
                format!(
                    "toolyard does not support {feature}, and will not run without a restriction it was given"
                ),
                "remove it if you can do without it",
            );
        }
    }

    /// Reads a harmless setting: a fault in it is only a warning.
    pub(crate) fn leniently<T>(&self, read: impl FnOnce(&Self) -> Option<T>) -> Option<T> {
        let mark = self.reader.notes.mark();
        let value = read(self);
        for note in self.reader.notes.diagnostics.borrow_mut().iter_mut().skip(mark) {
            if note.is_error() {
                note.severity = crate::Severity::Warning;
                note.message.push_str(", so the setting is ignored");
            }
        }
        value
    }

    fn expected<T>(&self, what: &str, example: &str) -> Option<T> {
        self.fail(format!("must be {what}, but is {}", self.node.kind()), format!("write it like {example}"))
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    /// Null, false or empty.
    pub(crate) fn is_off(&self) -> bool {
        match &self.node.value {
            Value::Null => true,
            Value::Bare(text) | Value::Quoted(text) => text.is_empty() || truth(text) == Some(false),
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.is_empty(),
            Value::Tagged => false,
        }
    }

    /// A scalar before its variables are filled in.
    pub(crate) fn written(&self) -> Option<&'a str> {
        self.note(|| Reading::Text);
        match self.node.scalar() {
            Some(text) if text.contains('\u{fffd}') && self.reader.source.path.is_some() => {
                self.fail("holds bytes that are not UTF-8", "save the file as UTF-8")
            }
            Some(text) => Some(text),
            None => self.expected("text", "`\"text\"`, in quotes"),
        }
    }

    pub(crate) fn text(&self) -> Option<String> {
        self.expand(self.written()?, &|_| None)
    }

    /// Trimmed text, which counts as absent when it is empty.
    pub(crate) fn word(&self) -> Option<String> {
        Some(self.text()?.trim().to_owned()).filter(|word| !word.is_empty())
    }

    pub(crate) fn flag(&self) -> Option<bool> {
        self.note(|| Reading::Flag);
        truth(&self.text()?).or_else(|| self.fail("is neither true nor false", "write `true` or `false`"))
    }

    /// A switch, where the setting may also be something longer.
    pub(crate) fn as_switch(&self) -> Option<bool> {
        self.note(|| Reading::Switch);
        self.node.scalar()?;
        truth(&self.text()?)
    }

    pub(crate) fn count<T: TryFrom<u64>>(&self) -> Option<T> {
        self.note(|| Reading::Count);
        units::whole_number(&self.text()?)
            .and_then(|count| T::try_from(count).ok())
            .or_else(|| self.fail("is not a whole number in range", "write digits alone, such as `100`"))
    }

    pub(crate) fn positive(&self) -> Option<usize> {
        match self.count::<u32>()? {
            0 => self.fail("cannot be 0", "write 1 or more, or leave it out"),
            count => Some(count as usize),
        }
    }

    pub(crate) fn amount(&self) -> Option<f64> {
        self.note(|| Reading::Amount);
        units::number(&self.text()?)
            .or_else(|| self.fail("is not a number of 0 or more", "write it with a point, such as `0.25`"))
    }

    pub(crate) fn duration(&self) -> Option<Duration> {
        self.note(|| Reading::Duration);
        parse_duration(&self.text()?).ok().or_else(|| {
            self.fail(
                "is not a duration",
                "write seconds, or a number and a unit: `200ms`, `5m`, `2h`, `30d`",
            )
        })
    }

    /// A duration that is not zero.
    pub(crate) fn period(&self) -> Option<Duration> {
        match self.duration()? {
            Duration::ZERO => self.fail("cannot be 0", "give a longer time, or leave it out"),
            period => Some(period),
        }
    }

    /// A duration, where zero or `false` means never.
    pub(crate) fn timer(&self) -> Option<Duration> {
        if self.is_off() { None } else { self.duration().filter(|time| !time.is_zero()) }
    }

    pub(crate) fn size<T: TryFrom<u64>>(&self) -> Option<T> {
        self.note(|| Reading::Size);
        units::parse_size(&self.text()?)
            .filter(|&bytes| bytes > 0)
            .and_then(|bytes| T::try_from(bytes).ok())
            .or_else(|| self.fail("is not a size", "write bytes, or a number and a unit: `64KiB`, `512MiB`"))
    }

    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        self.note(|| Reading::Choice(choices.iter().map(|(name, _)| (*name).to_owned()).collect()));
        let text = self.text()?;
        choices.iter().find(|(name, _)| same_word(name, text.trim())).map(|&(_, value)| value).or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.fail(
                format!("`{}` is not understood", self.shown()),
                format!("use one of {}", names.join(", ")),
            )
        })
    }

    pub(crate) fn file_path(&self) -> Option<PathBuf> {
        if self.reader.source.path.is_none() {
            return self
                .fail("file paths are not accepted over the API", "define this server in the config file");
        }
        match self.text()?.trim() {
            "" => self.fail("is empty", "give a path, or leave it out"),
            path => Some(self.reader.source.resolve(path)),
        }
    }

    /// Checks this field's text as a URL. The text may hold a token, so no message repeats it.
    pub(crate) fn http_url(&self, text: &str) -> Option<Url> {
        let remedy = "write it like `https://host/mcp`";
        match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Some(url),
            Ok(_) => self.fail("is not an http or https URL", remedy),
            Err(cause) => self.fail(format!("is not a URL: {cause}"), remedy),
        }
    }

    pub(crate) fn networks(&self) -> Vec<IpNet> {
        self.each(|item| {
            let text = item.word()?;
            text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok().or_else(|| {
                item.fail("is not an address or a network", "write it like `10.0.0.0/8` or `192.0.2.7`")
            })
        })
    }

    /// The items of a list. A single value counts as a list of one.
    pub(crate) fn items(&self) -> Vec<Field<'a>> {
        self.note(|| Reading::Items);
        let item = |(index, node): (usize, &'a Node)| Field {
            reader: self.reader,
            node,
            path: format!("{}[{index}]", self.path),
            line: node.line,
        };
        match &self.node.value {
            Value::Null => Vec::new(),
            Value::Bare(_) | Value::Quoted(_) => vec![self.clone()],
            Value::List(items) => items.iter().enumerate().map(item).collect(),
            Value::Map(_) | Value::Tagged => self.expected("a list", "`[one, two]`").unwrap_or_default(),
        }
    }

    pub(crate) fn each<T>(&self, read: impl FnMut(&Field<'a>) -> Option<T>) -> Vec<T> {
        self.items().iter().filter_map(read).collect()
    }

    /// A list of names. In a single value, commas separate them. An empty name stays: it matches nothing,
    /// where dropping it could leave an empty list, which often means "no restriction".
    pub(crate) fn names(&self) -> Vec<String> {
        let texts = self.each(Field::text);
        match self.is_list() {
            true => texts.iter().map(|name| name.trim().to_owned()).collect(),
            false => {
                texts.iter().flat_map(|text| text.split(',')).map(|name| name.trim().to_owned()).collect()
            }
        }
    }

    pub(super) fn map_entries(&self) -> &'a [Entry] {
        match &self.node.value {
            Value::Map(entries) => entries,
            _ if self.is_null() || (self.is_list() && self.is_off()) => &[],
            _ => self.expected("a map", "`{name: value}`, with no quotes around it").unwrap_or_default(),
        }
    }

    pub(super) fn child(&self, entry: &'a Entry) -> Field<'a> {
        let dot = if self.path.is_empty() { "" } else { "." };
        let room = MAX_PATH_BYTES.saturating_sub(self.path.len());
        let path = [&self.path, dot, &entry.key[..entry.key.floor_char_boundary(room)]].concat();
        Field { reader: self.reader, node: &entry.node, path, line: entry.line }
    }

    /// The field of an entry that is about to be used. Which of two values was meant is not for us to guess.
    pub(super) fn enter(&self, entry: &'a Entry) -> Field<'a> {
        let field = self.child(entry);
        if let Some(line) = entry.also_on {
            field.error(format!("is also set on line {line}"), "merge the two, or remove one");
        }
        if entry.key.contains('\u{fffd}') && self.reader.source.path.is_some() {
            field.error("holds bytes that are not UTF-8", "save the file as UTF-8");
        }
        field
    }

    /// The members of a map whose keys the user chooses. A fault in a key is noted as its turn comes.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&'a str, Field<'a>)> + use<'a, '_> {
        self.note(|| Reading::Members);
        self.map_entries().iter().map(|entry| (&*entry.key, self.enter(entry)))
    }

    /// As `members`, with the mark from which notes belong to that member alone.
    pub(crate) fn marked_members(&self) -> impl Iterator<Item = (usize, &'a str, Field<'a>)> + use<'a, '_> {
        self.note(|| Reading::Members);
        self.node.entries().iter().map(|entry| (self.reader.notes.mark(), &*entry.key, self.enter(entry)))
    }

    pub(crate) fn require_map(&self) {
        self.map_entries();
    }

    /// The same place, read with another tenant's variables.
    pub(crate) fn with_variables<'b>(&self, variables: &'b Variables) -> Field<'b>
    where
        'a: 'b,
    {
        Field { reader: Reader { variables: Some(variables), ..self.reader }, ..self.clone() }
    }

    /// One member of a map whose other members are no business of ours.
    pub(crate) fn get(&self, key: &str) -> Option<Field<'a>> {
        self.note(|| Reading::keys(&[key]));
        let entry = self.node.entries().iter().find(|entry| &*entry.key == key)?;
        Some(self.enter(entry)).filter(|field| !field.is_null())
    }

    /// Free-form data, with each scalar's text from `text`.
    pub(crate) fn json(&self, text: &dyn Fn(&Field<'a>) -> Option<String>) -> Json {
        self.note(|| Reading::Anything);
        match &self.node.value {
            Value::Null => Json::Null,
            Value::List(_) => self.items().iter().map(|item| item.json(text)).collect(),
            Value::Map(_) => self.members().map(|(key, member)| (key, member.json(text))).collect(),
            Value::Bare(word) if same_word(word, "true") => true.into(),
            Value::Bare(word) if same_word(word, "false") => false.into(),
            Value::Bare(word) => word.parse().map_or_else(|_| text(self).into(), Json::Number),
            Value::Quoted(_) | Value::Tagged => text(self).into(),
        }
    }
}

pub(crate) fn truth(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "y" => Some(true),
        "false" | "no" | "off" | "n" => Some(false),
        other => units::number(other).map(|number| number != 0.0),
    }
}
