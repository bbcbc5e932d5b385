//! A map whose keys are ours. Asking for a key is what makes it known, so there is no list to keep in step.

use super::{Field, Reading};
use crate::syntax::Entry;

/// Finding the nearest known key is costly.
const MAX_UNKNOWN_KEYS: usize = 200;

/// A key that holds one of these may be meant to keep somebody out.
const RESTRICTING: &[&str] = &[
    "allow",
    "approv",
    "blacklist",
    "block",
    "budget",
    "deni",
    "deny",
    "disable",
    "enabled",
    "exclud",
    "expire",
    "forbid",
    "guardrail",
    "includ",
    "isolat",
    "only",
    "permi",
    "restrict",
    "rpm",
    "sandbox",
    "trust",
    "whitelist",
];

/// Known keys that restrict without saying so in their name.
const ALSO_RESTRICTING: &[&str] = &[
    "tools",
    "prompts",
    "resources",
    "available_on_public_internet",
    "quotas",
    "assertion",
    "pin",
    "pinned_tools",
    "curate",
    "validate_arguments",
];

pub(crate) struct Section<'a> {
    pub(crate) field: Field<'a>,
    entries: &'a [Entry],
    taken: Vec<bool>,
    known: Vec<&'static str>,
}

/// What to make of keys that nobody asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unknown {
    /// They are another program's, unless one is a slip of the finger away from ours.
    Foreign,
    /// A warning, or an error for one that looks like a restriction.
    Suspect,
    /// Everything in this section restricts, so each is an error.
    Fatal,
}

impl<'a> Field<'a> {
    pub(crate) fn section(&self) -> Section<'a> {
        let entries = self.map_entries();
        Section { field: self.clone(), entries, taken: vec![false; entries.len()], known: Vec::new() }
    }

    /// Reads a section, and then reports the keys that were left over.
    pub(crate) fn within<T>(&self, unknown: Unknown, read: impl FnOnce(&mut Section<'a>) -> T) -> T {
        let mut section = self.section();
        let value = read(&mut section);
        section.finish(unknown);
        value
    }
}

impl<'a> Section<'a> {
    /// A null counts as absent.
    pub(crate) fn get(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.any(&[key])
    }

    /// One setting that different programs have different names for.
    pub(crate) fn any(&mut self, keys: &[&'static str]) -> Option<Field<'a>> {
        let mut found = self.all(keys).into_iter();
        let first = found.next()?;
        for other in found.filter(|other| other.node != first.node) {
            other.error(format!("says something else than `{}`", first.path), "keep one of the two");
        }
        Some(first)
    }

    /// Every one of these keys that is present, for settings that add up.
    pub(crate) fn all(&mut self, keys: &[&'static str]) -> Vec<Field<'a>> {
        self.field.note(|| Reading::keys(keys));
        self.known.extend_from_slice(keys);
        let mut found = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            if keys.iter().any(|key| same_word(key, &entry.key)) {
                self.taken[index] = true;
                found.extend(Some(self.field.enter(entry)).filter(|field| !field.is_null()));
            }
        }
        found
    }

    pub(crate) fn read<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> Option<T> {
        read(&self.get(key)?)
    }

    /// Overwrites a default, if the key is there and can be read.
    pub(crate) fn set<T>(
        &mut self,
        key: &'static str,
        to: &mut T,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) {
        if let Some(value) = self.read(key, read) {
            *to = value;
        }
    }

    /// Keys that are read elsewhere, or that mean nothing to a gateway.
    pub(crate) fn skip(&mut self, keys: &[&'static str]) {
        self.field.note(|| Reading::keys(keys));
        self.known.extend_from_slice(keys);
        for (entry, taken) in self.entries.iter().zip(&mut self.taken) {
            *taken |= keys.iter().any(|key| same_word(key, &entry.key));
        }
    }

    pub(crate) fn finish(self, unknown: Unknown) {
        if unknown != Unknown::Foreign {
            self.field.note(|| Reading::Closed);
        }
        if self.taken.iter().filter(|taken| !**taken).count() > MAX_UNKNOWN_KEYS {
            if unknown != Unknown::Foreign {
                self.field
                    .error(format!("has more than {MAX_UNKNOWN_KEYS} unknown keys"), "check the indentation");
            }
            return;
        }
        for (entry, _) in self.entries.iter().zip(&self.taken).filter(|(_, taken)| !**taken) {
            let field = self.field.child(entry);
            // By convention these hold YAML anchors, an editor's schema and comments in JSON.
            let is_aside = ["x-", ".", "_", "$", "//", "#"].iter().any(|start| entry.key.starts_with(start));
            if is_aside || (field.is_null() && self.field.reader.source.path.is_none()) {
                continue;
            }
            let nearest = self.nearest(&entry.key);
            let slip = nearest.filter(|&(key, distance)| distance <= 1 + usize::from(key.len() > 8));
            if unknown == Unknown::Foreign && !slip.is_some_and(|(key, _)| key.contains('_')) {
                continue;
            }
            let remedy = match nearest {
                Some((key, _)) => format!("the nearest known key is `{key}`"),
                None => "remove it; docs/configuration.md lists the keys".to_owned(),
            };
            let meant_restriction =
                slip.is_some_and(|(key, _)| restricts(key) || ALSO_RESTRICTING.contains(&key));
            if unknown == Unknown::Fatal || restricts(&entry.key) || meant_restriction {
                field.error("is not a known key, and may be meant to restrict access", remedy);
            } else {
                field.warn("is not a known key, so it is ignored", remedy);
            }
        }
    }

    /// With its distance in edits.
    fn nearest(&self, written: &str) -> Option<(&'static str, usize)> {
        let written =
            Some(written).filter(|key| key.len() <= 64)?.to_ascii_lowercase().replace(['_', '-'], "");
        self.known
            .iter()
            .map(|&key| (key, strsim::osa_distance(&key.replace('_', ""), &written)))
            .min_by_key(|&(_, distance)| distance)
            .filter(|&(_, distance)| distance <= written.len().div_ceil(2))
    }
}

fn restricts(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    RESTRICTING.iter().any(|word| key.contains(word))
}

/// `env_file`, `envFile` and `env-file` are one word.
pub(crate) fn same_word(ours: &str, written: &str) -> bool {
    fn letters(word: &str) -> impl Iterator<Item = u8> {
        word.bytes().filter(|byte| !matches!(byte, b'_' | b'-')).map(|byte| byte.to_ascii_lowercase())
    }
    match (ours.as_bytes(), written.as_bytes()) {
        ([a, ..], [b, ..]) if a | 0x20 != b | 0x20 => false,
        _ => letters(ours).eq(letters(written)),
    }
}
