//! Values that several commands take.

use std::io::{IsTerminal, Read};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Map, Value};

use crate::output;

pub(super) fn duration(text: &str) -> Result<Duration, toolyard_config::InvalidDuration> {
    toolyard_config::parse_duration(text)
}

/// A file's bytes, or those of standard input for `-`.
pub(super) fn file(path: &str) -> anyhow::Result<Vec<u8>> {
    if path != "-" {
        return std::fs::read(path).with_context(|| format!("cannot read {path}"));
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(bytes)
}

/// `NAME=VALUE`
pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// `NAME=VALUE`, where the value is JSON if it can be read so, and text otherwise.
pub(super) fn field(text: &str) -> Result<(String, Value), &'static str> {
    pair(text).map(|(name, value)| (name, serde_json::from_str(&value).unwrap_or(Value::String(value))))
}

/// A request's body: the members of `options` that were given, and over them the `--set` fields.
pub(super) fn body(options: Value, set: Vec<(String, Value)>) -> Map<String, Value> {
    let mut body = if let Value::Object(members) = options { members } else { Map::new() };
    body.retain(|_, value| !value.is_null());
    body.extend(set);
    body
}

/// Asks at a terminal. Elsewhere nobody can answer, so `--yes` is needed.
pub(super) fn confirm(consequence: &str) -> anyhow::Result<()> {
    ensure!(std::io::stdin().is_terminal(), "{consequence}; add --yes to go ahead");
    output::note(&format!("{consequence}; go ahead? [y/N]"));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
    Ok(())
}
