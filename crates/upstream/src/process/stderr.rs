//! Drains a child's stderr into its log, at a bounded cost however much it writes.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio::time::{Instant, sleep, timeout_at};

use crate::host::StderrLog;
use crate::redact::Redactor;

/// Far more than the log keeps of a line, so that a secret which straddles the log's cut is still seen whole.
const LINE_BYTES: usize = 16 << 10;
/// Each window logs this much, counting `LINE_COST` more for each line, and then only its last bytes.
const WINDOW: Duration = Duration::from_secs(1);
const WINDOW_BYTES: usize = 256 << 10;
const LINE_COST: usize = 64;
const LAST_BYTES: usize = 4 << 10;
/// A flood is read one pipeful per pause: several megabytes a second, for next to no CPU.
const PIPEFUL: usize = 64 << 10;
const PAUSE: Duration = Duration::from_millis(5);

pub(super) async fn drain(mut pipe: ChildStderr, log: StderrLog, redactor: Arc<Redactor>) {
    let mut lines = Lines { log, redactor, partial: Vec::new(), spent: 0 };
    let mut buffer = [0; 2048];
    let mut window_end = Instant::now();
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        if Instant::now() >= window_end {
            window_end = Instant::now() + WINDOW;
            lines.spent = 0;
        }
        lines.push(&buffer[..length]);
        if lines.spent > WINDOW_BYTES {
            shed(&mut pipe, window_end, &mut lines).await;
        }
    }
    lines.finish_line();
}

/// Reads until `deadline` or the end, and logs only the last lines: they are the ones that explain a crash.
async fn shed(pipe: &mut ChildStderr, deadline: Instant, lines: &mut Lines) {
    let mut last = Vec::with_capacity(LAST_BYTES + PIPEFUL);
    let mut dropped = 0;
    while Instant::now() < deadline
        && let Ok(Ok(1..)) = timeout_at(deadline, pipe.read_buf(&mut last)).await
    {
        dropped += last.drain(..last.len().saturating_sub(LAST_BYTES)).len();
        sleep(PAUSE).await;
    }
    if dropped > 0 {
        // The lines on both sides of the gap go too: half a secret would not be recognised.
        let whole = memchr::memchr(b'\n', &last).map_or(last.len(), |at| at + 1);
        dropped += lines.partial.drain(..).len() + last.drain(..whole).len();
        lines.log.line(&format!("[{dropped} bytes of stderr dropped]"));
    }
    lines.push(&last);
}

struct Lines {
    log: StderrLog,
    redactor: Arc<Redactor>,
    partial: Vec<u8>,
    spent: usize,
}

impl Lines {
    fn push(&mut self, bytes: &[u8]) {
        self.spent += bytes.len();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = LINE_BYTES - self.partial.len();
            self.partial.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.finish_line();
            }
        }
    }

    fn finish_line(&mut self) {
        self.spent += LINE_COST;
        if !self.partial.trim_ascii().is_empty() {
            self.log.line(&self.log.clean(&self.redactor, &String::from_utf8_lossy(&self.partial)));
        }
        self.partial.clear();
    }
}
