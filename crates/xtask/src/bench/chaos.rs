//! `cargo xtask chaos`: what fails, and what is recorded, when parts of a cluster go away under load.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::site::{PATIENCE, REPLICAS, Site};
use super::traffic::{CONNECTIONS, Tally, Traffic};
use super::upstream::Witness;
use crate::process::poll;

/// Long enough that every connection nearly always has a call at the upstream.
const CALL_TIME: Duration = Duration::from_millis(20);

/// Returns the moment after which no call that is sent may fail, if any may.
type Upset = fn(&mut Trial, &Traffic) -> Result<Option<Instant>>;

const UPSETS: &[(&str, Upset)] = &[
    ("Rolling restart", rolling_restart),
    ("`kill -9` of one replica", kill_one),
    ("Without PostgreSQL", without_postgres),
    ("Without Redis", without_redis),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the scenarios whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// Test this toolyard instead of building the release
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// How long an outage lasts
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

struct Trial {
    site: Site,
    outage: Duration,
    restarts: usize,
    seen: mpsc::Receiver<String>,
    /// By a call's text, how often the upstream has had it, and how many records it has.
    calls: HashMap<String, (u32, u32)>,
    cursor: String,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let upsets: Vec<_> = UPSETS.iter().filter(|(name, _)| name.contains(&options.only)).collect();
    ensure!(!upsets.is_empty(), "no scenario has {:?} in its name", options.only);
    let binary = super::release_unless(options.binary)?;
    let mut trial = Trial::start(&binary, Duration::from_secs(options.seconds), REPLICAS)?;
    println!("| Event | Calls answered | Failed | Longest, ms | At the upstream | With exactly one record |");
    println!("|{}", " --- |".repeat(6));
    for (name, upset) in upsets {
        let (Tally { answered, longest, failed }, seen) = trial.undergo(name, *upset)?;
        println!("| {name} | {answered} | {} | {} | {seen} | {seen} |", failed.len(), longest.as_millis());
    }
    Ok(())
}

/// The same checks, with one restart and outages that end as soon as every replica has noticed them.
pub(crate) fn rehearse(binary: &Path) -> Result<()> {
    let mut trial = Trial::start(binary, Duration::ZERO, 1)?;
    UPSETS.iter().try_for_each(|(name, upset)| trial.undergo(name, *upset).map(drop))
}

fn rolling_restart(trial: &mut Trial, traffic: &Traffic) -> Result<Option<Instant>> {
    for replica in 0..trial.restarts {
        trial.site.cluster.stop(replica)?;
        trial.site.cluster.resume(replica)?;
        traffic.until_flowing()?;
    }
    Ok(None)
}

fn kill_one(trial: &mut Trial, traffic: &Traffic) -> Result<Option<Instant>> {
    trial.site.cluster.kill(0);
    let dead = Instant::now();
    let went_on = traffic.until_flowing();
    // Its journal is shipped by whichever process next starts on its data folder.
    trial.site.cluster.resume(0)?;
    went_on.map(|()| Some(dead))
}

fn without_postgres(trial: &mut Trial, traffic: &Traffic) -> Result<Option<Instant>> {
    trial.site.postgres.stop();
    trial.endure(traffic, "records wait in the journal")?;
    trial.site.postgres.resume().map(|()| None)
}

fn without_redis(trial: &mut Trial, traffic: &Traffic) -> Result<Option<Instant>> {
    trial.site.redis.stop();
    trial.endure(traffic, "its own share of limits")?;
    trial.site.redis.resume().map(|()| None)
}

impl Trial {
    fn start(binary: &Path, outage: Duration, restarts: usize) -> Result<Trial> {
        let (tell, seen) = mpsc::channel();
        let site = Site::start(binary, Some(Witness { seen: tell, delay: CALL_TIME }))?;
        Ok(Trial { site, outage, restarts, seen, calls: HashMap::new(), cursor: "0".into() })
    }

    /// What the clients got, and how many calls the upstream had.
    fn undergo(&mut self, name: &str, upset: Upset) -> Result<(Tally, usize)> {
        let outcome = self.load_and_check(upset).with_context(|| name.to_owned());
        self.site.cluster.explain(outcome)
    }

    fn load_and_check(&mut self, upset: Upset) -> Result<(Tally, usize)> {
        let traffic = Traffic::start(self.site.cluster.address)?;
        traffic.until_flowing()?;
        let upset = upset(self, &traffic);
        let recovered = upset.and_then(|excused| {
            self.site.until_well()?;
            traffic.until_flowing().map(|()| excused)
        });
        let tally = traffic.stop()?;
        let is_excused = |sent: Instant| match &recovered {
            Ok(excused) => excused.is_some_and(|until| sent < until),
            Err(_) => false,
        };
        if let Some((_, error)) = tally.failed.iter().rfind(|(sent, _)| !is_excused(*sent)) {
            bail!("{} calls failed (the scenario: {recovered:?}), among them {error:#}", tally.failed.len());
        }
        recovered?;
        ensure!(tally.failed.len() <= CONNECTIONS, "more calls failed than can have been in flight");
        let seen = self.check_records()?;
        ensure!(seen >= tally.answered, "more calls were answered than the upstream had");
        Ok((tally, seen))
    }

    /// Lets an outage last, in which calls must be answered and every replica's status must say `words`.
    fn endure(&self, traffic: &Traffic, words: &str) -> Result<()> {
        let start = Instant::now();
        self.site.until_status(|status| status["problems"].to_string().contains(words))?;
        std::thread::sleep(self.outage.saturating_sub(start.elapsed()));
        traffic.until_flowing()
    }

    /// Gives how many calls the upstream has had since the last check. Earlier calls are checked again.
    fn check_records(&mut self) -> Result<usize> {
        let seen: Vec<_> = self.seen.try_iter().collect();
        let count = seen.len();
        seen.into_iter().for_each(|text| self.calls.entry(text).or_default().0 += 1);
        let is_complete = poll(PATIENCE, || match self.read_records() {
            Ok(()) => self.calls.values().all(|(_, records)| *records > 0).then_some(Ok(())),
            Err(error) => Some(Err(error)),
        });
        is_complete.transpose()?;
        match self.calls.iter().find(|(_, (runs, records))| *runs > 1 || *records != 1) {
            Some((text, (runs, records))) => bail!("`{text}` ran {runs} times and has {records} records"),
            None => Ok(count),
        }
    }

    fn read_records(&mut self) -> Result<()> {
        // A read first ships the journal of the replica that takes it.
        (0..REPLICAS)
            .try_for_each(|replica| self.site.get(replica, "/v1/audit?limit=1&count=false").map(drop))?;
        loop {
            let path = format!("/v1/audit?kind=tool_call&limit=1000&count=false&after={}", self.cursor);
            let page = self.site.get(0, &path)?;
            for record in page["data"].as_array().context("the audit log gave no records")? {
                let text = record["arguments"]["text"].as_str().context("a record has no arguments")?;
                self.calls.entry(text.to_owned()).or_default().1 += 1;
            }
            self.cursor = page["follow_cursor"].as_str().context("the audit log gave no cursor")?.to_owned();
            if page["has_more"] == false {
                return Ok(());
            }
        }
    }
}
