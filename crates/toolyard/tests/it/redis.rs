//! A Redis or Valkey server of one test's own, which it may stop or freeze.

use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use toolyard_testkit::eventually;
use toolyard_testkit::process::{self, Signal};

pub(crate) struct Redis {
    pub(crate) port: u16,
    arguments: Vec<String>,
    child: Option<Child>,
    folder: TempDir,
}

impl Redis {
    pub(crate) async fn start() -> Redis {
        Redis::start_with(&["--port", "PORT"]).await
    }

    /// `PORT` among the arguments stands for a free one.
    pub(crate) async fn start_with(arguments: &[&str]) -> Redis {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let filled =
            |argument: &&str| if *argument == "PORT" { port.to_string() } else { argument.to_string() };
        let arguments = arguments.iter().map(filled).collect();
        let mut redis = Redis { port, arguments, child: None, folder: TempDir::new().unwrap() };
        redis.resume().await;
        redis
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// On the same port, and empty.
    pub(crate) async fn resume(&mut self) {
        let program = std::env::var("TOOLYARD_TEST_REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        let mut command = Command::new(program);
        command.args(["--bind", "127.0.0.1", "--save", ""]).args(&self.arguments);
        let child = command.current_dir(self.folder.path()).stdout(Stdio::null()).spawn();
        self.child =
            Some(child.expect("set TOOLYARD_TEST_REDIS_SERVER to the server program of Redis or Valkey"));
        eventually("Redis to listen", async || TcpStream::connect(("127.0.0.1", self.port)).await.ok()).await;
    }

    pub(crate) fn stop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        process::signal(self.child.as_ref().unwrap().id(), signal);
    }

    /// The reply to one inline command, as it came.
    pub(crate) async fn command(&self, line: &str) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        stream.write_all(format!("{line}\r\nQUIT\r\n").as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        reply
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}
