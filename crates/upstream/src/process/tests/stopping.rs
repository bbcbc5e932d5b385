use std::io::BufRead;

use futures_util::FutureExt;
use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// Prints three ids and ignores SIGTERM in each: its own, a descendant's in its group, and that of a daemon with
/// another session and no environment.
const STUBBORN: &str = r#"trap '' TERM; sleep 100 & inside=$!
    outside=$(env -i setsid sh -c 'sleep 100 >/dev/null 2>&1 & echo $!')
    echo $$ $inside $outside; exec sleep 100"#;

/// The fields of `/proc/PID/stat` from the state on.
fn stat(pid: &str) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').map(String::from).collect())
}

fn any_alive(pids: &str) -> bool {
    pids.split_whitespace().filter_map(stat).any(|fields| fields[0] != "Z")
}

/// Zombies included.
fn own_children() -> Vec<String> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    pids.filter(|pid| stat(pid).is_some_and(|fields| fields[1] == std::process::id().to_string())).collect()
}

async fn first_line(spawned: &mut Spawned) -> String {
    let mut line = String::new();
    BufReader::new(&mut spawned.stdout).read_line(&mut line).await.unwrap();
    line
}

async fn start_stubborn(host: &Host) -> (Spawned, String) {
    let mut spawned = start(&shell(STUBBORN), host).await.unwrap();
    let pids = first_line(&mut spawned).await;
    assert_eq!(pids.split_whitespace().filter(|pid| any_alive(pid)).count(), 3);
    (spawned, pids)
}

#[tokio::test]
async fn an_exit_is_reported_after_the_last_words() {
    let host = Host::default();
    for (ending, expected) in [("exit 3", "exited with status 3"), ("kill -9 $$", "was killed by signal 9")] {
        let mut spawned =
            start(&shell(&format!("printf '%s' '{ending}' >&2; {ending}")), &host).await.unwrap();
        assert_eq!(spawned.child.exited().await, expected);
        assert_eq!(host.log("server").tail().last().unwrap(), ending);
        assert_eq!(spawned.child.exited().await, expected);
        // While it is a zombie, its group's id cannot be given to a stranger.
        assert_eq!(stat(&spawned.child.pid().to_string()).unwrap()[0], "Z");
    }
}

#[tokio::test]
async fn stopping_escalates_only_as_far_as_needed() {
    for (script, expected) in [
        ("trap 'echo term >&2' TERM; echo; cat; echo eof >&2", "eof"),
        ("trap 'echo term >&2; exit' TERM; echo; sleep 100 & wait", "term"),
        (r#"setsid sh -c "trap 'echo daemon >&2; exit' TERM; sleep 100 & echo; wait" & cat"#, "daemon"),
    ] {
        let host = Host::default();
        let mut spawned = start(&shell(script), &host).await.unwrap();
        first_line(&mut spawned).await;
        drop(spawned.stdin);
        spawned.child.stop().await;
        assert_eq!(host.log("server").tail(), [expected]);
    }
}

#[tokio::test]
async fn no_descendant_survives_a_stop_or_a_drop_and_a_neighbour_is_untouched() {
    let host = Host::default();
    let (stopped, stopped_pids) = start_stubborn(&host).await;
    let (dropped, dropped_pids) = start_stubborn(&host).await;
    drop(stopped.stdin);
    stopped.child.stop().await;
    assert!(!any_alive(&stopped_pids));
    assert!(dropped_pids.split_whitespace().all(any_alive));
    drop(dropped);
    eventually("the family is gone", || !any_alive(&dropped_pids) && host.processes() == 0).await;
}

#[tokio::test]
async fn no_descendant_survives_the_killing_of_the_embedding_process() {
    let Some(mut test) = rerun() else {
        let host = Host::default();
        let (first, first_pids) = start_stubborn(&host).await;
        // A watchdog that dies is replaced at once, and the new one knows the older children.
        let watchdog = own_children().into_iter().find(|pid| *pid != first.child.pid().to_string()).unwrap();
        assert!(!fs::read_to_string(format!("/proc/{watchdog}/cmdline")).unwrap().contains("toolyard"));
        kill_process(Pid::from_raw(watchdog.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        eventually("the watchdog dies", || !any_alive(&watchdog)).await;
        let is_new = |pid: &String| ![&watchdog, &first.child.pid().to_string()].contains(&pid);
        eventually("another takes its place", || own_children().iter().any(is_new)).await;
        let (_second, second_pids) = start_stubborn(&host).await;
        // This one sheds its mark, so only its group finds it.
        let mut third =
            start(&shell("trap '' TERM; ulimit -S -w 9 || ulimit -S -x 9; echo; exec sleep 100"), &host)
                .await
                .unwrap();
        first_line(&mut third).await;
        run(&shell("true"), &host).await;
        println!("\npids {} {} {}", first_pids.trim(), second_pids.trim(), own_children().join(" "));
        return tokio::time::sleep(std::time::Duration::from_secs(100)).await;
    };
    let mut embedder = test.spawn().unwrap();
    let mut lines = io::BufReader::new(embedder.stdout.take().unwrap()).lines();
    let pids = lines.find_map(|line| Some(line.unwrap().strip_prefix("pids ")?.to_owned())).unwrap();
    assert!(pids.split_whitespace().all(any_alive));
    embedder.kill().unwrap();
    embedder.wait().unwrap();
    eventually("everything is gone, the watchdog too", || !any_alive(&pids)).await;
}

#[tokio::test]
async fn processes_and_descriptors_return_to_their_starting_counts() {
    if let Some(mut test) = rerun() {
        return assert_passes(&mut test);
    }
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    let folder = TempDir::new().unwrap();
    let options = HostOptions { log_dir: Some(folder.path().into()), ..HostOptions::default() };
    let hosts = [Host::new(options), Host::default()];
    let mut running = Vec::new();
    for host in hosts.iter().cycle().take(20) {
        running.push(start(&StdioConfig::new("cat", [""; 0]), host).await.unwrap());
    }
    assert_eq!(own_children().len(), 21, "one watchdog serves all");

    // A start that is abandoned halfway leaves nothing either.
    start(&shell("exec sleep 100"), &hosts[0]).now_or_never();
    for Spawned { stdin, child, .. } in running.drain(..10) {
        drop(stdin);
        child.stop().await;
    }
    drop(running);
    let released = || hosts.iter().all(|host| host.processes() == 0);
    eventually("all is released", || released() && own_children().is_empty() && descriptors() == before)
        .await;
}
