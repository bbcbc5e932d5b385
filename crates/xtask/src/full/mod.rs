//! `cargo xtask test-full`: toolyard against other people's programs. What cannot be installed fails.

mod assertions;
mod conformance;
mod console;
mod deploy;
mod launchers;
mod lint;
mod monitoring;
mod oauth;
mod openapi;
mod postgres;
mod replicas;
mod sdks;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::parts::Parts;
use crate::{bench, cargo};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to test [default: everything]
    #[arg(value_name = "PART")]
    parts: Vec<Part>,
    /// Test this toolyard instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Run only the cases whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// ruff, mypy, eslint and tsc on the scripts in interop/
    Lint,
    /// The official Python and TypeScript SDKs, through toolyard, to real servers
    Sdks,
    /// An external run of the Python SDK, and a Python server that verifies its assertions
    Assertions,
    /// The Python SDK, through toolyard, to a real Alertmanager as a REST API
    Openapi,
    /// Signing in at real OpenID providers, with the Python SDK and with Chromium
    Oauth,
    /// Servers that npx and uvx fetch: the quick start, and a tenant's sandbox
    Launchers,
    /// The MCP conformance suite, with toolyard as server and as client
    Conformance,
    /// The console in Chromium, with real servers
    Console,
    /// Prometheus on the metrics and the dashboard, OTLP, and validators of openapi.json and the config schema
    Monitoring,
    /// Every `#[ignore]`d test, with a throwaway PostgreSQL cluster
    Postgres,
    /// The SDKs, through round-robin nginx, to three replicas on PostgreSQL; and replicas behind PgBouncer
    Replicas,
    /// Linters and renderers on the Dockerfile, the Compose file and the Helm chart
    Deploy,
    /// A short form of `cargo xtask chaos`
    Chaos,
    /// A moment of each scenario of the benchmark, without figures
    Bench,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let binary = options.binary.map(std::path::absolute).transpose()?;
    let mut suite =
        Suite { parts: Parts::open()?, binary, only: options.only, passed: 0, failed: Vec::new() };
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        let outcome = match part {
            Part::Lint => lint::run(&mut suite),
            Part::Sdks => sdks::run(&mut suite),
            Part::Assertions => assertions::run(&mut suite),
            Part::Openapi => openapi::run(&mut suite),
            Part::Oauth => oauth::run(&mut suite),
            Part::Launchers => launchers::run(&mut suite),
            Part::Conformance => conformance::run(&mut suite),
            Part::Console => console::run(&mut suite),
            Part::Monitoring => monitoring::run(&mut suite),
            Part::Postgres => postgres::run(&mut suite),
            Part::Replicas => replicas::run(&mut suite),
            Part::Deploy => deploy::run(&mut suite),
            Part::Chaos => suite
                .binary()
                .map(|binary| suite.case("chaos: rehearsal", || bench::chaos::rehearse(&binary))),
            Part::Bench => {
                suite.binary().map(|binary| suite.case("bench: rehearsal", || bench::rehearse(binary)))
            }
        };
        if let Err(error) = outcome {
            suite.fail(&format!("{part:?}: setting up").to_lowercase(), &error);
        }
    }
    println!("\n{} passed, {} failed", suite.passed, suite.failed.len());
    ensure!(suite.failed.is_empty(), "these cases failed:\n  {}", suite.failed.join("\n  "));
    ensure!(suite.passed > 0, "no case has {:?} in its name", suite.only);
    Ok(())
}

/// What the parts share, and the score so far.
struct Suite {
    parts: Parts,
    binary: Option<PathBuf>,
    only: String,
    passed: usize,
    failed: Vec<String>,
}

impl Suite {
    fn binary(&mut self) -> Result<PathBuf> {
        if let Some(binary) = &self.binary {
            return Ok(binary.clone());
        }
        // The same selection as `cargo test --workspace`, so that after it nothing is built again.
        let binary = cargo::build(&["build", "--workspace", "--all-targets"], "toolyard")?;
        Ok(self.binary.insert(binary).clone())
    }

    /// Runs one case. A failure is reported and counted, and the run goes on.
    fn case(&mut self, name: &str, check: impl FnOnce() -> Result<()>) {
        if !name.contains(&self.only) {
            return;
        }
        let start = Instant::now();
        match check() {
            Ok(()) => {
                println!("ok      {name} ({:.1} s)", start.elapsed().as_secs_f64());
                self.passed += 1;
            }
            Err(error) => self.fail(name, &error),
        }
    }

    fn fail(&mut self, name: &str, error: &anyhow::Error) {
        println!("FAILED  {name}\n{error:#}");
        self.failed.push(name.to_owned());
    }
}
