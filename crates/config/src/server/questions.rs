//! What a server may ask: sampling and elicitation.

use std::time::Duration;

use crate::read::{Field, Section, Unknown};

/// How the tenant's own model answers a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// Wins over the server's hints.
    pub model: Option<String>,
    /// Empty allows any.
    pub allowed_models: Vec<String>,
    pub max_tokens_cap: u64,
    pub timeout: Duration,
    pub max_rpm: usize,
    /// Answers in a row that use tools.
    pub max_tool_rounds: usize,
    pub log_level: SamplingLog,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SamplingLog {
    Debug,
    Info,
    Warning,
}

impl Default for Sampling {
    fn default() -> Sampling {
        Sampling {
            model: None,
            allowed_models: Vec::new(),
            max_tokens_cap: 4096,
            timeout: Duration::from_secs(30),
            max_rpm: 10,
            max_tool_rounds: 5,
            log_level: SamplingLog::Info,
        }
    }
}

/// Whether the server may ask, if that is set, and its block, if it has one.
pub(super) fn read_sampling(entry: &mut Section<'_>) -> (Option<bool>, Option<Sampling>) {
    read_permission(entry, ["sampling", "allow_sampling"], |block| {
        use SamplingLog::{Debug, Info, Warning};
        let mut own = Sampling { model: block.read("model", Field::word), ..Sampling::default() };
        block.set("allowed_models", &mut own.allowed_models, |field| Some(field.names()));
        block.set("max_tokens_cap", &mut own.max_tokens_cap, |field| Some(field.count::<u64>()?.max(1)));
        block.set("timeout", &mut own.timeout, |field| field.leniently(Field::period));
        block.set("max_rpm", &mut own.max_rpm, |field| Some(field.count::<u16>()?.max(1).into()));
        block.set("max_tool_rounds", &mut own.max_tool_rounds, Field::count);
        block.set("log_level", &mut own.log_level, |field| {
            field.leniently(|field| field.choice(&[("debug", Debug), ("info", Info), ("warning", Warning)]))
        });
        Some(own)
    })
}

/// Whether the server may ask, if that is set, and how long a run's owner may take.
pub(super) fn read_elicitation(entry: &mut Section<'_>) -> (Option<bool>, Option<Duration>) {
    read_permission(entry, ["elicitation", "allow_elicitation"], |block| {
        block.read("timeout", |field| field.leniently(Field::period))
    })
}

/// A switch, or a block with `enabled`, whose other keys `rest` reads.
fn read_permission<T>(
    entry: &mut Section<'_>,
    keys: [&'static str; 2],
    rest: impl FnOnce(&mut Section<'_>) -> Option<T>,
) -> (Option<bool>, Option<T>) {
    let Some(field) = entry.any(&keys) else { return (None, None) };
    if !field.is_map() {
        return (field.flag(), None);
    }
    let mut block = field.section();
    if block.read("enabled", Field::flag) == Some(false) {
        return (Some(false), None);
    }
    let settings = rest(&mut block);
    block.finish(Unknown::Suspect);
    (Some(true), settings)
}
