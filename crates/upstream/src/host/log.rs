//! One server's log: a short tail in memory, and a rotated file.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::{self, Write as _};
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write as _};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::redact::{Lent, Redactor};

const TAIL_LINES: usize = 50;
const LINE_BYTES: usize = 2000;
const FILE_BYTES: u64 = 1 << 20;
/// What may wait for the disk. With `WRITE_GAP`, it also bounds how fast a file is written.
const BACKLOG_BYTES: usize = 512 << 10;
const WRITE_GAP: Duration = Duration::from_millis(50);

/// What a server wrote besides its messages. Cheap to clone, and holds no descriptor.
#[derive(Clone)]
pub struct StderrLog(Arc<Shared>);

struct Shared {
    file: Option<PathBuf>,
    state: Mutex<State>,
    lent: Mutex<Lent>,
}

#[derive(Default)]
struct State {
    tail: VecDeque<String>,
    backlog: String,
    dropped_lines: u64,
    writing: bool,
    warned: bool,
    closed: bool,
}

impl StderrLog {
    pub(super) fn new(folder: Option<&Path>, server: &str) -> StderrLog {
        let file = folder.map(|folder| folder.join(file_name(server)));
        StderrLog(Arc::new(Shared { file, state: Mutex::default(), lent: Mutex::default() }))
    }

    /// The latest lines, oldest first.
    pub fn tail(&self) -> Vec<String> {
        self.0.state.lock().tail.iter().cloned().collect()
    }

    pub(crate) fn conceal(&self, secrets: &Arc<Redactor>) {
        self.0.lent.lock().add(secrets);
    }

    /// `text` without the server's `own` secrets, or those that its calls have brought.
    pub(crate) fn clean<'a>(&self, own: &Redactor, text: &'a str) -> Cow<'a, str> {
        let lent = self.0.lent.lock().recent();
        Redactor::clean_of(lent.iter().map(Arc::as_ref).chain([own]), text)
    }

    /// Adds a line, which the caller has redacted. Never waits for the disk.
    pub(crate) fn line(&self, text: &str) {
        let line = printable(text);
        self.note(&line);
        let tail = &mut self.0.state.lock().tail;
        if tail.len() == TAIL_LINES {
            tail.pop_front();
        }
        tail.push_back(line);
    }

    /// Adds a line to the file alone.
    pub(crate) fn note(&self, line: &str) {
        if self.0.file.is_none() {
            return;
        }
        let mut state = self.0.state.lock();
        if state.closed {
            return;
        }
        if state.backlog.len() >= BACKLOG_BYTES {
            state.dropped_lines += 1;
            return;
        }
        stamp(&mut state.backlog, line);
        if !std::mem::replace(&mut state.writing, true) {
            drop(state);
            let log = self.0.clone();
            if std::thread::Builder::new().name("server-log".into()).spawn(move || log.write()).is_err() {
                self.0.state.lock().writing = false;
            }
        }
    }

    /// Returns when nothing more will be written to the file.
    pub(super) async fn close(&self) {
        self.0.state.lock().closed = true;
        while self.0.state.lock().writing {
            tokio::time::sleep(WRITE_GAP / 5).await;
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl fmt::Debug for StderrLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StderrLog").field("file", &self.0.file).finish_non_exhaustive()
    }
}

impl Shared {
    /// Moves the backlog to the file until no more comes.
    fn write(&self) {
        let Some(file) = &self.file else { return };
        while let Some(text) = self.take_backlog() {
            if let Err(error) = append(file, &text)
                && !std::mem::replace(&mut self.state.lock().warned, true)
            {
                tracing::warn!("cannot write {}: {error}; only the log's tail is kept", file.display());
            }
            std::thread::sleep(WRITE_GAP);
        }
    }

    fn take_backlog(&self) -> Option<String> {
        let mut state = self.state.lock();
        let mut text = std::mem::take(&mut state.backlog);
        match std::mem::take(&mut state.dropped_lines) {
            0 => {}
            count => stamp(&mut text, &format!("[{count} lines dropped]")),
        }
        state.writing = !text.is_empty();
        state.writing.then_some(text)
    }
}

fn stamp(text: &mut String, line: &str) {
    let _ = writeln!(text, "{:.3} {line}", jiff::Timestamp::now());
}

fn append(file: &Path, text: &str) -> io::Result<()> {
    match fs::metadata(file) {
        Ok(old) if old.len() + text.len() as u64 > FILE_BYTES => {
            fs::rename(file, file.with_extension("log.1"))?
        }
        Ok(_) => {}
        Err(_) => DirBuilder::new().recursive(true).mode(0o700).create(file.parent().unwrap_or(file))?,
    }
    OpenOptions::new().create(true).append(true).mode(0o600).open(file)?.write_all(text.as_bytes())
}

/// One line of bounded length that cannot drive the terminal that shows it.
fn printable(text: &str) -> String {
    let text = text.trim_end();
    let kept = &text[..text.floor_char_boundary(LINE_BYTES)];
    let mut line = String::with_capacity(kept.len());
    let mut chars = kept.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '\x1b' && chars.next_if_eq(&'[').is_some() {
            chars.find(|c| ('@'..='~').contains(c));
        } else {
            line.push(if c.is_control() && c != '\t' { ' ' } else { c });
        }
    }
    if kept.len() < text.len() {
        line.push('…');
    }
    line
}

/// A name that had to be altered gets a digest, so that two servers never share a file.
fn file_name(server: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    let stem: String = server.chars().take(100).map(|c| if plain(c) { c } else { '_' }).collect();
    if stem == server && !stem.is_empty() {
        format!("{stem}.log")
    } else {
        format!("{stem}.{}.log", hex::encode(&Sha256::digest(server)[..8]))
    }
}
