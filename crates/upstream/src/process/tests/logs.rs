use std::os::unix::fs::PermissionsExt;

use super::*;

fn host_logging_to(folder: &Path) -> Host {
    Host::new(HostOptions { log_dir: Some(folder.into()), ..HostOptions::default() })
}

async fn logged(file: &Path, words: &str) -> String {
    let read = || fs::read_to_string(file).unwrap_or_default();
    eventually("the log is written", || read().contains(words)).await;
    read()
}

#[tokio::test]
async fn stderr_is_logged_redacted_and_printable() {
    let folder = TempDir::new().unwrap();
    let host = host_logging_to(&folder.path().join("logs"));
    let mut stdio = shell(
        r#"exec >&2; echo "got $WORD"; printf '\033[31mred\033[0m\a\377\r\n\n%01995d%s\nend' 0 "$WORD""#,
    );
    stdio.env.push(("WORD".into(), "hush-hush-hush".into()));
    run(&stdio, &host).await;

    let cut = format!("{}[REDA…", "0".repeat(1995));
    assert_eq!(host.log("server").tail(), ["got [REDACTED]", "red \u{fffd}", &cut, "end"]);
    assert!(host.log("other").tail().is_empty() && Host::default().log("server").tail().is_empty());
    let file = folder.path().join("logs/server.log");
    let text = logged(&file, "end").await;
    assert!(text.contains("[started process ") && text.contains("got [REDACTED]") && !text.contains("hush"));
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_flood_is_drained_at_a_bounded_cost_and_its_end_is_kept() {
    for flood in ["yes", "cat /dev/zero"] {
        let folder = TempDir::new().unwrap();
        let host = host_logging_to(folder.path());
        let script = format!("{flood} | head -c 8000000 >&2; printf '\\nthe end\\n' >&2; echo answered");
        assert_eq!(run(&shell(&script), &host).await, "answered\n");
        let tail = host.log("server").tail();
        assert!(tail.len() <= 50 && tail.iter().all(|line| line.len() <= 2003));
        assert_eq!(tail.last().unwrap(), "the end");
        logged(&folder.path().join("server.log"), "the end").await;
        let files =
            fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
        assert!(files.sum::<u64>() <= 2 << 20);
    }
}

#[tokio::test]
async fn a_full_file_is_rotated() {
    let folder = TempDir::new().unwrap();
    let (file, older) = (folder.path().join("server.log"), folder.path().join("server.log.1"));
    fs::write(&file, vec![b'x'; 1 << 20]).unwrap();
    fs::write(&older, "oldest").unwrap();
    host_logging_to(folder.path()).log("server").line("fresh");
    assert_eq!(logged(&file, "fresh").await.lines().count(), 1);
    assert_eq!(fs::metadata(older).unwrap().len(), 1 << 20);
}

#[tokio::test]
async fn any_name_gets_its_own_file_inside_the_folder() {
    let folder = TempDir::new().unwrap();
    let logs = folder.path().join("logs");
    let host = host_logging_to(&logs);
    let names = ["../up", "a/b", "a_b", "a.b", "", &"n".repeat(300)];
    names.iter().for_each(|name| host.log(name).line("hello"));
    eventually("each has a file", || fs::read_dir(&logs).is_ok_and(|files| files.count() == names.len()))
        .await;
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn only_logs_that_nobody_holds_are_forgotten() {
    let host = Host::default();
    let held = host.log("held");
    held.line("kept");
    (0..5000).for_each(|n| host.log(&n.to_string()).line("passing"));
    assert_eq!(host.log("held").tail(), ["kept"]);
    assert!(host.log("0").tail().is_empty());
}
