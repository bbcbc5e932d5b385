//! What an import did, and what it could not carry. It holds no secret.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// By kind of object.
    pub counts: BTreeMap<&'static str, Count>,
    /// What was left out, blocked or changed.
    pub findings: Vec<Finding>,
    /// What would let in more than LiteLLM does, or undo a change made in toolyard. The operator must decide.
    pub obstacles: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Count {
    pub added: usize,
    pub updated: usize,
    pub removed: usize,
    pub unchanged: usize,
    pub left_out: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub name: String,
    pub message: String,
}

impl Report {
    pub(super) fn count(&mut self, kind: &'static str) -> &mut Count {
        self.counts.entry(kind).or_default()
    }

    pub(super) fn note(&mut self, kind: &'static str, name: &str, message: impl Into<String>) {
        self.findings.push(Finding { kind, name: name.to_owned(), message: message.into() });
    }

    pub(super) fn leave_out(&mut self, kind: &'static str, name: &str, why: &str) {
        self.count(kind).left_out += 1;
        self.note(kind, name, format!("left out: {why}"));
    }

    pub(super) fn obstruct(&mut self, kind: &'static str, name: &str, message: &str) {
        self.obstacles.push(Finding { kind, name: name.to_owned(), message: message.to_owned() });
    }
}
