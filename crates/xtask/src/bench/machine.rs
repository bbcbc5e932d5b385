//! Cores, CPU time and memory, as Linux reports them.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::process::{Process, poll, run};

/// One core for the program under test, and one for the load generator and the upstream.
pub(super) struct Cores {
    subject: String,
    harness: String,
}

impl Cores {
    /// The first and last core allowed. On a machine with one core they are the same.
    pub(super) fn choose() -> Result<Cores> {
        let allowed = field("/proc/self/status", "Cpus_allowed_list")?;
        let cores: Vec<&str> = allowed.split([',', '-']).collect();
        Ok(Cores { harness: cores[0].to_owned(), subject: cores[cores.len() - 1].to_owned() })
    }

    pub(super) fn pin_this_process(&self) -> Result<()> {
        let pid = std::process::id().to_string();
        run(Command::new("taskset").args(["--all-tasks", "--pid", "--cpu-list", &self.harness, &pid]))
            .map(drop)
    }

    /// The arguments with which `taskset` runs a program beside the load generator.
    pub(super) fn beside_harness<'a>(&'a self, program: &[&'a str]) -> Vec<&'a str> {
        [&["--cpu-list", &self.harness], program].concat()
    }

    /// `taskset` becomes the program, so the process id is the program's own.
    pub(super) fn pinned(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &self.subject]).arg(program);
        command
    }
}

pub(super) fn describe() -> Result<String> {
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.to_owned());
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(format!("{model}; load average {}", load.split(' ').next().unwrap_or_default()))
}

/// The most memory that has been resident at once, in MB.
pub(super) fn peak_memory(process: &Process) -> Result<f64> {
    megabytes(process, "VmHWM")
}

pub(super) fn resident_memory(process: &Process) -> Result<f64> {
    megabytes(process, "VmRSS")
}

fn megabytes(process: &Process, name: &str) -> Result<f64> {
    let size = field(&format!("/proc/{}/status", process.pid()), name)?;
    Ok(size.trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}

/// User and system time of all threads, ended ones included.
pub(super) fn cpu_time(process: &Process) -> Result<Duration> {
    let stat = stat(process.pid())?;
    let ticks = stat[11].parse::<u64>()? + stat[12].parse::<u64>()?;
    Ok(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
}

/// Stops the process, and gives the CPU time of its whole life: what it put off until shutdown counts too.
pub(super) fn final_cpu_time(process: &Process) -> Result<Duration> {
    process.terminate();
    poll(Duration::from_secs(120), || stat(process.pid()).ok().filter(|stat| stat[0] == "Z"))
        .context("it did not stop after SIGTERM")?;
    cpu_time(process)
}

pub(super) fn children(process: &Process) -> Result<usize> {
    let parent = process.pid().to_string();
    let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(pids.filter(|&pid| stat(pid).is_ok_and(|stat| stat[1] == parent)).count())
}

/// The fields of `/proc/PID/stat` from the third on: the state, the parent, and so forth.
fn stat(pid: u32) -> Result<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat.rsplit_once(") ").context("/proc has an unknown format")?;
    Ok(fields.split(' ').map(str::to_owned).collect())
}

fn field(file: &str, name: &str) -> Result<String> {
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {file}; the benchmark needs Linux"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(':'));
    Ok(value.with_context(|| format!("{file} has no {name}"))?.trim().to_owned())
}
