//! A server that is a child process, with one message on each line of its standard input and output.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::lines::{Line, Lines};
use super::pretty::Joiner;
use super::{Attempt, Link, Session};
use crate::process::{self, SpawnError, SpawnErrorKind, Spawned};
use crate::supervisor::Fault;
use crate::{Error, ErrorKind, StdioConfig};

/// Once the child or one of its pipes is gone, how long to wait for its last output and its exit status.
const LAST_WORDS: Duration = Duration::from_millis(250);

pub(super) struct Pipe {
    pub(super) pid: u32,
    requests: mpsc::Sender<(u64, Bytes)>,
    notices: mpsc::Sender<Bytes>,
}

struct Outbox {
    requests: mpsc::Receiver<(u64, Bytes)>,
    notices: mpsc::Receiver<Bytes>,
}

impl Pipe {
    /// Waits for room in the queue. If the child is gone, the request is failed through the table of calls.
    pub(super) async fn send_request(&self, id: u64, message: Bytes) {
        let _ = self.requests.send((id, message)).await;
    }

    pub(super) fn send_notice(&self, message: Bytes) {
        let _ = self.notices.try_send(message);
    }
}

pub(super) async fn run(attempt: &Attempt, config: &StdioConfig) {
    let shared = &attempt.shared;
    let spawn = process::spawn(config, &shared.options.host, shared.log(), shared.redactor());
    let Spawned { stdin, stdout, mut child } = match attempt.stop.run_until_cancelled(spawn).await {
        None => return,
        Some(Err(error)) => return attempt.fail(not_started(error)),
        Some(Ok(spawned)) => spawned,
    };
    let ((requests, queued_requests), (notices, queued_notices)) = (mpsc::channel(32), mpsc::channel(4096));
    let session = attempt.session(Link::Stdio(Pipe { pid: child.pid(), requests, notices }));
    let outbox = Outbox { requests: queued_requests, notices: queued_notices };
    let mut reading = pin!(read(&session, stdout));
    let mut output_open = true;
    let life = async {
        let exit = tokio::select! {
            failure = session.serve(attempt.deadline()) => return failure,
            exit = child.exited() => Some(exit),
            () = write(&session, stdin, outbox) => None,
            ended = &mut reading => {
                output_open = false;
                ended?;
                None
            }
        };
        if output_open {
            output_open = timeout(LAST_WORDS, &mut reading).await.is_err();
        }
        let exit = match exit {
            Some(exit) => exit,
            None => timeout(LAST_WORDS, child.exited()).await.unwrap_or_else(|_| "closed its pipes".into()),
        };
        let error = Error::new(ErrorKind::Lost, format!("the server's process {exit}"));
        Err(error.with_remedy("see the server's log for the cause"))
    };
    attempt.live(life).await;
    // A child that writes while it shuts down must not block on a full pipe.
    let drain = async {
        if output_open {
            let _ = reading.await;
        }
        std::future::pending().await
    };
    tokio::select! {
        () = child.stop() => {}
        () = drain => {}
    }
}

fn not_started(error: SpawnError) -> Error {
    match error.kind {
        SpawnErrorKind::Permanent => {
            Error::new(ErrorKind::Unavailable, error.message).with_fault(Fault::Permanent)
        }
        SpawnErrorKind::Transient => Error::new(ErrorKind::Unavailable, error.message),
        SpawnErrorKind::AtCapacity => Error::new(ErrorKind::Busy, error.message),
    }
}

async fn read(session: &Arc<Session>, mut stdout: ChildStdout) -> Result<(), Error> {
    let limit = session.shared.config.max_message_bytes;
    let (mut lines, mut joiner) = (Lines::new(limit), Joiner::new(limit));
    let receive = |line| match line {
        Line::Whole(text) => drop(session.receive(text, None)),
        Line::Noise(text) => drop(session.skip(&text)),
        Line::TooLong(Some(id)) => drop(session.deliver(id, Err(Error::too_large(limit)), None)),
        Line::TooLong(None) => session.shared.note(&format!("a line of over {limit} bytes was ignored")),
    };
    loop {
        let ended = !matches!(stdout.read_buf(lines.buffer()).await, Ok(1..));
        if ended {
            lines.buffer().extend_from_slice(b"\n");
        }
        while let Some(line) = lines.next_line() {
            joiner.push(line, receive);
            tokio::task::coop::consume_budget().await;
        }
        if ended {
            joiner.finish(receive);
            return Ok(());
        } else if lines.is_endless() {
            let error = Error::new(ErrorKind::Lost, "the server's process wrote a line without end");
            return Err(error.with_remedy("see the server's log for the cause"));
        }
    }
}

/// Returns when the child no longer takes input.
async fn write(session: &Session, mut stdin: ChildStdin, mut outbox: Outbox) {
    // Returns false for a request whose caller has gone, or has been told that it was not sent.
    let mark = |id, written| {
        let mut core = session.shared.lock();
        let call = core.calls.get(session.epoch, id).filter(|call| call.reply.is_some());
        call.map(|call| call.written = written).is_some()
    };
    loop {
        let (id, message) = tokio::select! {
            biased;
            Some(message) = outbox.notices.recv() => (None, message),
            Some((id, message)) = outbox.requests.recv() => (Some(id), message),
            else => return,
        };
        if id.is_some_and(|id| !mark(id, true)) {
            continue;
        }
        let line = one_line(message);
        let Ok(sent) = stdin.write(&line).await else {
            // Not one byte went out, so the next process may have this request.
            id.map(|id| mark(id, false));
            return;
        };
        if stdin.write_all(&line[sent..]).await.is_err() {
            return;
        }
    }
}

/// In valid JSON a line break can only stand between tokens.
fn one_line(message: Bytes) -> Vec<u8> {
    let mut line = Vec::from(message);
    if memchr::memchr2(b'\n', b'\r', &line).is_some() {
        line.retain(|byte| !matches!(byte, b'\n' | b'\r'));
    }
    line.push(b'\n');
    line
}
