//! A spinner for work that takes long, shown on a terminal alone.

use std::convert::Infallible;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

/// Quicker work shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const FRAME: Duration = Duration::from_millis(100);
const CLEAR_LINE: &str = "\r\x1b[K";

pub(crate) async fn during<T>(label: &str, work: impl Future<Output = T>) -> T {
    if !std::io::stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
        return work.await;
    }
    tokio::select! {
        outcome = work => outcome,
        never = spin(label) => match never {},
    }
}

async fn spin(label: &str) -> Infallible {
    struct Eraser;
    impl Drop for Eraser {
        fn drop(&mut self) {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}");
        }
    }
    let (started, mut frames) = (Instant::now(), "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏".chars().cycle());
    tokio::time::sleep(PATIENCE).await;
    let _eraser = Eraser;
    loop {
        let (frame, seconds) = (frames.next().unwrap_or(' '), started.elapsed().as_secs());
        let _ = write!(std::io::stderr(), "{CLEAR_LINE}{frame} {label} ({seconds} s)");
        tokio::time::sleep(FRAME).await;
    }
}
