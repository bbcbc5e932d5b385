//! Runs the real `toolyard` binary in a folder of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::client::{Client, Dial, Door};
use crate::process::{self, Signal};
use crate::wait::{eventually, until, within};
use crate::web::{Http, HttpResponse};

/// The master key of every launch that does not change `TOOLYARD_MASTER_KEY`.
pub const MASTER_KEY: &str = "sk-test-master-0123456789abcdef";

/// A temporary folder and an environment to run the binary in. Nothing of the test's own environment is
/// inherited but `PATH`. A failing test prints the binary's logs.
#[must_use]
pub struct Launch {
    binary: PathBuf,
    folder: TempDir,
    configs: Vec<String>,
    env: Vec<(String, String)>,
    args: Vec<String>,
}

/// What a command that has ended left behind.
#[derive(Clone, Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Launch {
    /// `binary` is `env!("CARGO_BIN_EXE_toolyard")`.
    pub fn new(binary: impl Into<PathBuf>) -> Launch {
        let folder = tempfile::Builder::new().prefix("toolyard-test-").tempdir().expect("a temporary folder");
        let launch =
            Launch { binary: binary.into(), folder, configs: Vec::new(), env: Vec::new(), args: Vec::new() };
        let (home, data) = (launch.path("home"), launch.data_dir());
        fs::create_dir(&home).expect("the folder is writable");
        launch
            .env("PATH", std::env::var("PATH").unwrap_or_default())
            .env("HOME", home.display())
            .env("TOOLYARD_DATA_DIR", data.display())
            .env("TOOLYARD_MASTER_KEY", MASTER_KEY)
            .env("TOOLYARD_OSV_ENABLED", "false")
    }

    /// Writes `toolyard.yaml` from YAML text or a JSON value, and passes it with `--config`.
    pub fn config(self, config: impl ToString) -> Launch {
        self.config_file("toolyard.yaml", config)
    }

    pub fn config_file(mut self, name: &str, config: impl ToString) -> Launch {
        self.configs.push(name.into());
        self.file(name, config)
    }

    pub fn file(self, name: &str, contents: impl ToString) -> Launch {
        self.write(name, contents);
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Launch {
        self.env.push((name.into(), value.to_string()));
        self
    }

    pub fn without_env(mut self, name: &str) -> Launch {
        self.env.retain(|(set, _)| set != name);
        self
    }

    /// A further argument for `serve` or `stdio`.
    pub fn arg(mut self, arg: impl ToString) -> Launch {
        self.args.push(arg.to_string());
        self
    }

    pub fn database_url(self, url: &str) -> Launch {
        self.arg("--database-url").arg(url)
    }

    /// A path inside the folder, which is also the working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    /// Creates or replaces a file in the folder.
    pub fn write(&self, name: &str, contents: impl ToString) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("a file has a folder")).expect("the folder is writable");
        fs::write(path, contents.to_string()).expect("the folder is writable");
    }

    /// What `serve` and `stdio` have written to standard error, over all starts.
    pub fn logs(&self) -> String {
        self.read("stderr.log")
    }

    /// What `serve` has written to standard output, over all starts.
    pub fn stdout(&self) -> String {
        self.read("stdout.log")
    }

    /// Runs the binary with exactly these arguments, to its end.
    pub async fn run(&self, args: &[&str]) -> Output {
        let mut command = tokio::process::Command::from(self.command(args));
        let output =
            within("the command's end", command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
        let output = output.expect("the binary starts");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// A client of a new `toolyard stdio`. The launch must outlive it.
    pub fn stdio(&self, revision: toolyard_wire::Revision) -> Dial {
        Client::of_child(self.gateway_command(&["stdio"]), revision)
    }

    /// Starts `toolyard serve` on a free port, and waits until it is ready.
    pub async fn serve(self) -> Yard {
        let mut yard = Yard { launch: self, child: None, url: String::new() };
        yard.start().await;
        yard
    }

    /// The binary with these arguments, in this folder and environment.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).current_dir(self.folder.path()).env_clear().envs(self.env.iter().cloned());
        command
    }

    fn gateway_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(args);
        for name in &self.configs {
            command.arg("--config").arg(self.path(name));
        }
        command.args(&self.args).stderr(self.append_to("stderr.log"));
        command
    }

    fn append_to(&self, name: &str) -> File {
        File::options().create(true).append(true).open(self.path(name)).expect("the folder is writable")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- toolyard's log ----\n{:.20000}", self.logs());
        }
    }
}

/// A running gateway. Dereferences to its [`Launch`]; dropping it kills the process and its descendants.
pub struct Yard {
    launch: Launch,
    child: Option<Child>,
    url: String,
}

impl std::ops::Deref for Yard {
    type Target = Launch;

    fn deref(&self) -> &Launch {
        &self.launch
    }
}

impl Yard {
    /// The address of `path`, which starts with a slash or is empty. The port changes with each start.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("the gateway is running").id()
    }

    /// The one in the environment, or else the one that the first start made.
    pub fn master_key(&self) -> String {
        let given = self.env.iter().rfind(|(name, _)| name == "TOOLYARD_MASTER_KEY");
        given.map_or_else(|| self.read("data/master.key").trim().to_owned(), |(_, key)| key.clone())
    }

    /// A client of `/mcp` or `/mcp/sse`, with the master key until [`Dial::key`] gives another.
    pub fn dial(&self, door: Door) -> Dial {
        self.dial_at(if let Door::Sse(_) = door { "/mcp/sse" } else { "/mcp" }, door)
    }

    pub fn dial_at(&self, path: &str, door: Door) -> Dial {
        Client::to(self.url(path), door).key(&self.master_key())
    }

    /// A connected client with the master key.
    pub async fn client(&self, door: Door) -> Client {
        self.dial(door).connect().await
    }

    /// A request with the master key, until [`Http::key`] gives another.
    pub fn http(&self, verb: &str, path: &str) -> Http {
        Http::new(verb, self.url(path)).key(&self.master_key())
    }

    pub async fn get(&self, path: &str) -> HttpResponse {
        self.http("GET", path).send().await
    }

    pub async fn post(&self, path: &str, body: Value) -> HttpResponse {
        self.http("POST", path).json(body).send().await
    }

    /// One server's entry in `/v1/status`.
    pub async fn status_of(&self, server: &str) -> Value {
        let status = self.get("/v1/status").await.expect(200).json();
        let entry =
            status["servers"].as_array().and_then(|all| all.iter().find(|entry| entry["name"] == server));
        entry.unwrap_or_else(|| panic!("{server} is not in {status}")).clone()
    }

    /// Replaces the first config file. The gateway is not told.
    pub fn rewrite_config(&self, config: impl ToString) {
        self.write(&self.configs[0], config);
    }

    pub async fn wait_for_log(&self, text: &str) {
        until(&format!("{text:?} in the log"), || self.logs().contains(text)).await;
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.pid(), signal);
    }

    /// Waits for the process to end.
    pub async fn exited(&mut self) -> ExitStatus {
        let child = self.child.as_mut().expect("the gateway is running");
        let status =
            eventually("the gateway's exit", async || child.try_wait().expect("the child is ours")).await;
        self.child = None;
        status
    }

    /// Signals the gateway alone, and waits for it to end.
    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exited().await
    }

    /// Stops with SIGTERM, and starts again.
    pub async fn restart(&mut self) {
        self.stop(Signal::TERM).await;
        self.start().await;
    }

    /// Starts a stopped gateway again, on the same data folder.
    pub async fn start(&mut self) {
        assert!(self.child.is_none(), "the gateway is already running");
        let mut command = self.gateway_command(&["serve", "--listen", "127.0.0.1:0"]);
        let child = command.stdin(Stdio::null()).stdout(self.append_to("stdout.log")).spawn();
        let child = self.child.insert(child.expect("the binary starts"));
        self.url = eventually("the gateway to listen", async || {
            if let Ok(Some(status)) = child.try_wait() {
                panic!("the gateway ended at once, with {status}");
            }
            let address: Value = serde_json::from_str(&self.launch.read("data/gateway.json")).ok()?;
            address["url"].as_str().filter(|_| address["pid"] == child.id()).map(String::from)
        })
        .await;
        let readiness = self.url("/health/readiness");
        eventually("readiness", async || (Http::get(&readiness).send().await.status == 200).then_some(()))
            .await;
    }
}

impl Drop for Yard {
    fn drop(&mut self) {
        let Some(child) = &mut self.child else { return };
        // The id of a process that has been reaped may be somebody else's by now.
        if let Ok(None) = child.try_wait() {
            let descendants =
                if cfg!(target_os = "linux") { process::descendants(child.id()) } else { Vec::new() };
            descendants.into_iter().for_each(|pid| process::signal(pid, Signal::KILL));
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
