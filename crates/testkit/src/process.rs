//! Looking at processes, through Linux's `/proc`.

use std::fs;

pub use rustix::process::Signal;

/// Signals one process that the test started. One that has gone is no error.
pub fn signal(pid: u32, signal: Signal) {
    let pid = i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw).expect("a process id");
    let _ = rustix::process::kill_process(pid, signal);
}

/// Whether the process exists and is not a zombie.
pub fn is_running(pid: u32) -> bool {
    state_and_parent(pid).is_some_and(|(state, _)| state != "Z")
}

/// Children, their children and so on, zombies included.
pub fn descendants(pid: u32) -> Vec<u32> {
    let family: Vec<(u32, u32)> = fs::read_dir("/proc")
        .expect("these helpers need /proc")
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter_map(|child| Some((child, state_and_parent(child)?.1)))
        .collect();
    let mut found = vec![pid];
    let mut next = 0;
    while let Some(&ancestor) = found.get(next) {
        found.extend(family.iter().filter(|(_, parent)| *parent == ancestor).map(|(child, _)| child));
        next += 1;
    }
    found.split_off(1)
}

/// Without the database's files, whose small pool of readers grows whenever two reads happen to overlap.
pub fn descriptor_count(pid: u32) -> usize {
    let all = fs::read_dir(format!("/proc/{pid}/fd")).expect("the process is running");
    let targets = all.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|target| !target.to_string_lossy().contains("/toolyard.db")).count()
}

pub fn resident_bytes(pid: u32) -> usize {
    let statm = fs::read_to_string(format!("/proc/{pid}/statm")).expect("the process is running");
    let pages: usize = statm.split(' ').nth(1).and_then(|pages| pages.parse().ok()).expect("a page count");
    pages * rustix::param::page_size()
}

fn state_and_parent(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The program's name comes first, in brackets, and may hold anything.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
}
