//! `cargo xtask bench`: what toolyard costs, measured beside nginx in the same run.

mod api;
mod calls;
mod chart;
mod http;
mod load;
mod machine;
mod memory;
mod nginx;
mod revocation;
mod search;
mod site;
mod startup;
mod stored;
mod subject;
mod traffic;
mod upstream;

pub(crate) mod chaos;
pub(crate) mod costs;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub(crate) use self::http::Connection;
use self::load::Work;
use self::machine::Cores;
use self::subject::Setup;
pub(crate) use self::upstream::Upstream;
pub(crate) use self::upstream::serve_stdio;
use crate::cargo;

/// One line of the report, or one for each era.
struct Scenario {
    name: &'static str,
    /// Scenarios that follow each other with the same columns share a table.
    columns: &'static [&'static str],
    measure: fn(&Bench) -> Result<Vec<Row>>,
}

/// The cells that follow the scenario's name.
type Row = Vec<String>;

const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "Small call, 64 connections",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::SmallCall, 64, Setup::Plain),
    },
    Scenario {
        name: "One call at a time",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::SmallCall, 1, Setup::Plain),
    },
    Scenario {
        name: "1 MiB result, 4 connections",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::LargeResult(1), 4, Setup::Plain),
    },
    Scenario {
        name: "Listing 1,000 tools, 4 connections",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::Listing(1000), 4, Setup::Plain),
    },
    Scenario {
        name: "10 MiB result, 4 connections",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::LargeResult(10), 4, Setup::Plain),
    },
    Scenario {
        name: "Listing 10,000 tools, 4 connections",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::Listing(10_000), 4, Setup::Plain),
    },
    Scenario {
        name: "Small call to a server of the other era",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::SmallCall, 64, Setup::OtherEra),
    },
    Scenario {
        name: "Small call to a stdio server",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::SmallCall, 64, Setup::Stdio),
    },
    Scenario {
        name: "Small call on PostgreSQL",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::SmallCall, 64, Setup::Postgres),
    },
    Scenario {
        name: "Small call among 100,000 keys, 1,000 servers and 10 million records",
        columns: calls::COLUMNS,
        measure: |bench| calls::compare(bench, Work::SmallCall, 64, Setup::LargeStore),
    },
    Scenario { name: "Open client streams", columns: memory::STREAM_COLUMNS, measure: memory::streams },
    Scenario { name: "Soak", columns: memory::SOAK_COLUMNS, measure: memory::soak },
    Scenario { name: "Word search over 10,000 tools", columns: search::COLUMNS, measure: search::words },
    Scenario { name: "Start with no servers", columns: startup::COLUMNS, measure: startup::empty },
    Scenario {
        name: "Start with 1,000 tenants of 5 lazy servers",
        columns: startup::COLUMNS,
        measure: startup::tenants,
    },
    Scenario {
        name: "Start with 1,000 profiles of 5 lazy servers",
        columns: startup::COLUMNS,
        measure: startup::profiles,
    },
    Scenario { name: "Stored keys and servers", columns: stored::COLUMNS, measure: stored::compare },
    Scenario {
        name: "Revocation on another replica",
        columns: revocation::COLUMNS,
        measure: revocation::measure,
    },
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the scenarios whose names contain this, or one of several
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: Vec<String>,
    /// Measure this toolyard instead of building the release
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// How many rounds each median is taken from
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The measured length of a round
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// Measure another gateway too: a shell command that `exec`s it on $PORT, with $KEY, in front of $UPSTREAM
    #[arg(long, value_name = "COMMAND")]
    beside: Option<String>,
    /// What that gateway puts before a tool's name
    #[arg(long, value_name = "TEXT", default_value = "bench-")]
    beside_prefix: String,
    /// Draw the comparisons with nginx into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

/// Somebody else's gateway.
struct Other {
    command: String,
    prefix: String,
}

/// What every scenario works with.
struct Bench {
    binary: PathBuf,
    rounds: usize,
    round: Duration,
    cores: Cores,
    beside: Option<Other>,
    /// Nobody reads the figures, so what takes long to set up may be small.
    is_rehearsal: bool,
}

pub(crate) fn run(options: Options) -> Result<()> {
    if cfg!(debug_assertions) {
        // An unoptimized load generator would be the bottleneck.
        let optimized = cargo::build(&["build", "--release", "--package", "xtask"], "xtask")?;
        ensure!(optimized != std::env::current_exe()?, "turn off debug-assertions in the release profile");
        return Err(Command::new(optimized).args(std::env::args_os().skip(1)).exec().into());
    }
    let binary = release_unless(options.binary)?;
    let round = Duration::from_secs(options.seconds);
    let beside = options.beside.map(|command| Other { command, prefix: options.beside_prefix });
    let bench = Bench {
        beside,
        binary,
        rounds: options.rounds.into(),
        round,
        cores: Cores::choose()?,
        is_rehearsal: false,
    };
    bench.cores.pin_this_process()?;
    println!(
        "{}; {}; medians of {} rounds of {round:?}",
        machine::describe()?,
        nginx::version()?,
        bench.rounds
    );

    let (mut heading, mut compared): (&[&str], _) = (&[], Vec::new());
    for scenario in SCENARIOS.iter().filter(|it| options.only.iter().any(|text| it.name.contains(text))) {
        if heading != scenario.columns {
            heading = scenario.columns;
            println!("\n| Work | {} |\n|{}", heading.join(" | "), " --- |".repeat(heading.len() + 1));
        }
        let rows = (scenario.measure)(&bench).context(scenario.name)?;
        rows.iter().for_each(|row| println!("| {} | {} |", scenario.name, row.join(" | ")));
        if heading == calls::COLUMNS {
            compared.push((scenario.name, rows));
        }
    }
    ensure!(!heading.is_empty(), "no scenario has {:?} in its name", options.only);
    options.chart.map_or(Ok(()), |file| std::fs::write(file, chart::draw(&compared))).context("the chart")
}

/// Runs each scenario for a moment and drops the figures, so that the tests notice a broken benchmark.
pub(crate) fn rehearse(binary: PathBuf) -> Result<()> {
    let bench = Bench {
        binary,
        rounds: 1,
        round: Duration::from_millis(100),
        cores: Cores::choose()?,
        beside: None,
        is_rehearsal: true,
    };
    costs::measure(&bench.binary, bench.round).context("costs")?;
    SCENARIOS.iter().try_for_each(|scenario| (scenario.measure)(&bench).map(drop).context(scenario.name))
}

fn release_unless(binary: Option<PathBuf>) -> Result<PathBuf> {
    match binary {
        Some(binary) => Ok(std::path::absolute(binary)?),
        None => cargo::build(&["build", "--release", "--package", "toolyard"], "toolyard"),
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
