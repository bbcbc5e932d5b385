//! The chores that `cargo test` cannot do with Rust alone. Run as `cargo xtask`.

mod bench;
mod cargo;
mod full;
mod gateway;
mod parts;
mod process;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Test against real SDKs, servers, the conformance suite and PostgreSQL, installing what is missing
    TestFull(full::Options),
    /// Measure the release build beside nginx
    Bench(bench::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::TestFull(options) => full::run(options),
        Task::Bench(options) => bench::run(options),
    }
}
