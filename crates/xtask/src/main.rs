//! The chores that `cargo test` cannot do with Rust alone. Run as `cargo xtask`.

mod bench;
mod cargo;
mod cluster;
mod fixtures;
mod full;
mod gateway;
mod nginx;
mod parts;
mod postgres;
mod process;
mod redis;
mod screens;
mod search_eval;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Test against real SDKs, servers, the conformance suite and PostgreSQL, installing what is missing
    TestFull(full::Options),
    /// Measure the release build beside nginx
    Bench(bench::Options),
    /// Score tool search on a data set
    SearchEval(search_eval::Options),
    /// Restart and kill replicas, and take PostgreSQL and Redis away, under load
    Chaos(bench::chaos::Options),
    /// Measure what a replica and a call cost PostgreSQL and Redis
    Costs(bench::costs::Options),
    /// Photograph and time every page of the console, empty and with a million records
    Screens(screens::Options),
    /// Store this version's data folder and PostgreSQL dump, which the tests of later versions open
    Fixtures,
    /// The benchmark's stdio server
    #[command(hide = true)]
    BenchUpstream,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::TestFull(options) => full::run(options),
        Task::Bench(options) => bench::run(options),
        Task::SearchEval(options) => search_eval::run(options),
        Task::Chaos(options) => bench::chaos::run(options),
        Task::Costs(options) => bench::costs::run(options),
        Task::Screens(options) => screens::run(options),
        Task::Fixtures => fixtures::run(),
        Task::BenchUpstream => bench::serve_stdio(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
