//! What the unit tests of several modules share.

use std::process::{Command, Stdio};
use std::time::Duration;

pub(crate) const RERUN: &str = "TOOLYARD_TEST_RERUN";

pub(crate) async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait)
        .await
        .unwrap_or_else(|_| panic!("never happened: {what}"));
}

/// The arguments with which the test binary runs only the calling test.
pub(crate) fn own_test() -> [String; 3] {
    [std::thread::current().name().unwrap().into(), "--exact".into(), "--nocapture".into()]
}

/// A command that runs the calling test in a process of its own, or `None` in that process.
pub(crate) fn rerun() -> Option<Command> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(own_test()).env(RERUN, "1").stdout(Stdio::piped());
    std::env::var_os(RERUN).is_none().then_some(command)
}

#[track_caller]
pub(crate) fn assert_passes(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}
