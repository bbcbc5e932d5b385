//! A parsed document: its version, its references, and the bound on how far it may expand.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use super::{Api, MAX_NOTES, items, members, text};

/// A part that many operations refer to is copied into each, and counts each time.
const MAX_EXPANDED_BYTES: usize = 48 << 20;
/// What is only looked at costs no bytes, yet a large part may be looked at once for each reference to it.
const LONGEST_READING: Duration = Duration::from_secs(20);
/// In memory, a value takes some thirty times the bytes of `0,`.
const MAX_NODES: usize = 4_000_000;
const MAX_HOPS: usize = 16;
/// What a value counts for, besides its text.
const NODE_BYTES: usize = 4;

pub(super) struct Document {
    pub(super) root: Value,
    pub(super) is_swagger: bool,
    spent: Cell<usize>,
    deadline: Instant,
    notes: RefCell<Vec<String>>,
}

impl Document {
    pub(super) fn parse(bytes: &[u8]) -> Result<Document, String> {
        if bytes.len() > Api::MAX_BYTES {
            return Err(format!("it is larger than {} MiB", Api::MAX_BYTES >> 20));
        }
        let root = tree(&decode(bytes))?;
        let version = |key: &str| root[key].to_string().trim_matches('"').to_owned();
        let is_swagger = version("swagger").starts_with('2');
        if !is_swagger && !version("openapi").starts_with('3') {
            return Err("it does not begin with `swagger: \"2.0\"` or `openapi: 3.x`".into());
        }
        let deadline = Instant::now() + LONGEST_READING;
        Ok(Document { root, is_swagger, spent: Cell::new(0), deadline, notes: RefCell::default() })
    }

    /// The first server, with its variables at their defaults.
    pub(super) fn server(&self) -> String {
        if self.is_swagger {
            let schemes = items(&self.root["schemes"]);
            let is_plain = !schemes.is_empty() && schemes.iter().all(|scheme| scheme != "https");
            let path = text(&self.root["basePath"]).trim_start_matches('/');
            return match text(&self.root["host"]) {
                "" => format!("/{path}"),
                host => format!("{}://{host}/{path}", if is_plain { "http" } else { "https" }),
            };
        }
        let server = &self.root["servers"][0];
        let mut pieces = text(&server["url"]).split('{').take(64);
        let mut url = pieces.next().unwrap_or_default().to_owned();
        for (name, rest) in pieces.filter_map(|piece| piece.split_once('}')) {
            let default = &server["variables"][name]["default"];
            url +=
                &format!("{:.256}{rest}", default.as_str().map_or_else(|| default.to_string(), String::from));
        }
        if url.is_empty() { "/".into() } else { url }
    }

    /// What `value` stands for: itself, unless it is a reference.
    pub(super) fn follow<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..MAX_HOPS {
            match value["$ref"].as_str() {
                Some(reference) => value = self.target(reference)?,
                None => return Ok(value),
            }
        }
        Err("its `$ref`s go in a circle".into())
    }

    pub(super) fn target(&self, reference: &str) -> Result<&Value, String> {
        self.spend(reference.len());
        let Some(pointer) = reference.strip_prefix('#') else {
            return Err(format!(
                "`$ref: {reference:.200}` is in another document, which is never fetched; bundle them into one"
            ));
        };
        let found = self.root.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        found.ok_or_else(|| format!("`$ref: {reference:.200}` leads nowhere"))
    }

    pub(super) fn copy(&self, value: &Value) -> Value {
        if self.check_budget().is_err() {
            return Value::Null;
        }
        self.spend(weight(value));
        value.clone()
    }

    pub(super) fn spend(&self, bytes: usize) {
        self.spent.set(self.spent.get().saturating_add(bytes + NODE_BYTES));
    }

    pub(super) fn spent(&self) -> usize {
        self.spent.get()
    }

    pub(super) fn check_budget(&self) -> Result<(), String> {
        if self.spent() > MAX_EXPANDED_BYTES {
            return Err(format!("its operations expand to more than {} MiB", MAX_EXPANDED_BYTES >> 20));
        }
        if Instant::now() > self.deadline {
            return Err(format!("its operations take more than {LONGEST_READING:?} to expand"));
        }
        Ok(())
    }

    pub(super) fn note(&self, note: String) {
        let (mut notes, note) = (self.notes.borrow_mut(), note.replace(char::is_control, " "));
        if notes.len() < MAX_NOTES && !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub(super) fn into_notes(self) -> Vec<String> {
        self.notes.into_inner()
    }
}

fn weight(value: &Value) -> usize {
    let of_members = members(value).map(|(key, member)| key.len() + weight(member));
    NODE_BYTES + text(value).len() + of_members.chain(items(value).iter().map(weight)).sum::<usize>()
}

/// Windows tools save JSON as UTF-16, or with a byte order mark.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes[2..].as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

fn tree(text: &str) -> Result<Value, String> {
    match text.trim_start().bytes().next() {
        None => Err("it is empty".into()),
        Some(b'<') => Err("it is a web page, not the JSON or YAML that the page shows".into()),
        Some(b'{') if text.bytes().filter(|byte| b",[{".contains(byte)).count() > MAX_NODES => {
            Err(format!("it has more than {MAX_NODES} values"))
        }
        Some(b'{') => serde_json::from_str(text)
            .or_else(|fault| yaml(text).map_err(|_| format!("it is not valid JSON: {fault}"))),
        Some(_) => yaml(text),
    }
}

fn yaml(text: &str) -> Result<Value, String> {
    let mut budget = serde_saphyr::Budget::default();
    (budget.max_nodes, budget.max_events) = (MAX_NODES, 2 * MAX_NODES);
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    // In YAML 1.2, which OpenAPI asks for, `no` and `y` are words.
    options.strict_booleans = true;
    // The parser's own message may quote the text, and a mistaken path may name a file of secrets.
    serde_saphyr::from_str_with_options(text, options).map_err(|fault| {
        let place = fault.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        format!("it is not valid YAML{}, or nests or expands too far", place.unwrap_or_default())
    })
}
