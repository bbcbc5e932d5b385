//! `toolyard server login`, `accounts` and `logout`.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use toolyard_testkit::within;

use super::*;

fn login(yard: &Yard, more: &[&str]) -> Child {
    let mut command = Command::from(yard.command(&["server", "login", "up", "--key", ANN]));
    command.args(more).env("BROWSER", "true").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

async fn printed_url(login: &mut Child) -> String {
    let mut lines = BufReader::new(login.stderr.as_mut().unwrap()).lines();
    loop {
        let line = within("the address", lines.next_line()).await.unwrap().expect("an address is printed");
        if line.trim().starts_with("http") {
            return line.trim().to_owned();
        }
    }
}

async fn type_in(login: &mut Child, line: &str) {
    login.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
}

async fn assert_connects(login: Child) {
    let output = within("the command's end", login.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_contains(String::from_utf8_lossy(&output.stdout), "Connected up, for you alone");
}

#[tokio::test]
async fn login_takes_the_browsers_visit_or_a_pasted_address() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(per_user(&mock))).await;
    let mut command = login(&yard, &[]);
    let callback = authority.approve(&printed_url(&mut command).await, "visiting").await;
    Http::get(callback.replace("state=", "other=")).send().await.expect(404);
    assert_contains(Http::get(callback).send().await.expect(200).body, "Connected");
    assert_connects(command).await;
    assert_contains(who(&yard, ANN).await, "at-visiting-");

    let mut command = login(&yard, &["--no-browser"]);
    let callback = authority.approve(&printed_url(&mut command).await, "pasting").await;
    type_in(&mut command, &format!("something else\n{callback}")).await;
    assert_connects(command).await;
    assert_contains(who(&yard, ANN).await, "at-pasting-");

    assert_contains(yard.run(&["server", "accounts", "--all"]).await.stdout, "user:ann");
    assert_eq!(yard.run(&["server", "logout", "up", "--owner", "user:ann"]).await.code, Some(0));
    assert_contains(yard.run(&["server", "accounts", "--key", ANN]).await.stdout, "not_connected");
}

#[tokio::test]
async fn login_asks_for_an_api_key_where_the_server_takes_one() {
    let mock = telling(Mock::legacy());
    let yard = serve(config(json!({"url": mock.url(), "is_byok": true}))).await;
    let mut command = login(&yard, &[]);
    type_in(&mut command, "typed-hush").await;
    assert_connects(command).await;
    assert_eq!(who(&yard, ANN).await, "Bearer typed-hush");
}

#[tokio::test]
async fn check_finds_no_fault_in_a_server_that_waits_for_a_callers_credential() {
    let mock = Mock::legacy();
    let url = mock.url();
    let servers = json!({
        "each": per_user(&mock),
        "shared": {"url": url, "auth": "oauth"},
        "pasted": {"url": url, "is_byok": true},
        "passed": {"url": url, "auth_type": "oauth_delegate"},
    });
    let launch = crate::support::launch().config(json!({"mcp_servers": servers}));
    let output = launch.run(&["check", "--connect"]).await;
    assert_eq!(output.code, Some(0), "{output:?}");
    assert_eq!(output.stdout.matches("connect: not tried: it needs").count(), 4, "{output:?}");
}
