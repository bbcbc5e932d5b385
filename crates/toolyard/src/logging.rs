//! The log, on standard error.

use std::io::IsTerminal;

use anyhow::bail;
use toolyard_gateway::TRAFFIC_LOG;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output;

pub(crate) fn start(default: LevelFilter) -> anyhow::Result<()> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let Ok(level) = variable("TOOLYARD_LOG").map_or(Ok(default), |level| level.parse()) else {
        bail!("TOOLYARD_LOG must be off, error, warn, info, debug or trace");
    };
    let as_json = match variable("TOOLYARD_LOG_FORMAT").as_deref() {
        None | Some("text") => false,
        Some("json") => true,
        Some(_) => bail!("TOOLYARD_LOG_FORMAT must be text or json"),
    };
    // A line for each request would drown what a person reads a log for.
    let traffic = if as_json || level >= LevelFilter::DEBUG { level } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(level).with_target(TRAFFIC_LOG, traffic);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let log = tracing_subscriber::registry().with(filter);
    if as_json {
        log.with(lines.json().flatten_event(true).with_span_list(false)).init();
    } else {
        log.with(lines.with_ansi(output::has_colour(std::io::stderr().is_terminal()))).init();
    }
    Ok(())
}
