//! The journal's writing end: a buffer, and the segment file that it is emptied into.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::{io, mem};

use parking_lot::Mutex;

use super::segment::{self, HEADER};
use super::{Full, JournalOptions};
use crate::files;

/// A segment is shipped in one transaction, so this is also the size of a batch.
const SEGMENT_BYTES: u64 = 4 << 20;
/// A buffer that one huge record has stretched is not kept at that size.
const BUFFER_BYTES: usize = 1 << 20;

pub(super) struct Writer {
    pub(super) options: JournalOptions,
    pub(super) open_calls: AtomicUsize,
    pub(super) dropped: AtomicU64,
    folder: PathBuf,
    /// Never held across I/O. Lock `output` first.
    buffer: Mutex<Buffer>,
    output: Mutex<Output>,
    /// The number of the last entry that is in a file.
    written: AtomicU64,
}

struct Buffer {
    /// Room for a block's header, then entries.
    block: Vec<u8>,
    entries: u64,
    /// Bytes here and in segments that have not been deleted.
    backlog: u64,
    refusal: Option<Full>,
}

#[derive(Default)]
struct Output {
    spare: Vec<u8>,
    current: Option<Segment>,
    sealed: VecDeque<Segment>,
    segments: u64,
    /// Written since the last `sync`. Those that have been shipped meanwhile never need to reach the disk.
    unsynced: Vec<Weak<PathBuf>>,
    file: Option<File>,
}

#[derive(Clone)]
pub(super) struct Segment {
    pub(super) path: Arc<PathBuf>,
    bytes: u64,
}

impl Segment {
    /// One that another process wrote. It is no part of this one's backlog.
    pub(super) fn adopted(path: PathBuf) -> Segment {
        Segment { path: Arc::new(path), bytes: 0 }
    }
}

impl Writer {
    pub(super) fn new(folder: PathBuf, options: JournalOptions) -> Writer {
        Writer {
            options,
            open_calls: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
            folder,
            buffer: Mutex::new(Buffer { block: vec![0; HEADER], entries: 0, backlog: 0, refusal: None }),
            output: Mutex::default(),
            written: AtomicU64::new(0),
        }
    }

    /// Returns the entry's number.
    pub(super) fn append_if_room(&self, encode: impl FnOnce(&mut Vec<u8>)) -> Result<u64, Full> {
        let mut buffer = self.buffer.lock();
        buffer.room(&self.options)?;
        Ok(buffer.append(encode))
    }

    /// For outcomes, which are never refused: there is at most one for each call that was let in.
    pub(super) fn append(&self, encode: impl FnOnce(&mut Vec<u8>)) {
        self.buffer.lock().append(encode);
    }

    pub(super) fn room(&self) -> Result<(), Full> {
        self.buffer.lock().room(&self.options)
    }

    pub(super) fn backlog(&self) -> u64 {
        self.buffer.lock().backlog
    }

    pub(super) fn close(&self) {
        self.buffer.lock().refusal = Some(Full::Closed);
    }

    /// Makes sure that this entry, and all before it, are in a file.
    pub(super) fn write_through(&self, entry: u64) -> Result<(), Full> {
        if self.written.load(Acquire) >= entry {
            return Ok(());
        }
        let mut output = self.output.lock();
        if self.written.load(Acquire) >= entry { Ok(()) } else { self.write(&mut output) }
    }

    pub(super) fn flush(&self) -> Result<(), Full> {
        let latest = self.buffer.lock().entries;
        self.write_through(latest)
    }

    fn write(&self, output: &mut Output) -> Result<(), Full> {
        let mut block = mem::take(&mut output.spare);
        block.resize(HEADER, 0);
        let (entries, was_failing) = {
            let mut buffer = self.buffer.lock();
            mem::swap(&mut buffer.block, &mut block);
            buffer.backlog += HEADER as u64;
            (buffer.entries, matches!(buffer.refusal, Some(Full::Disk(_))))
        };
        segment::stamp(&mut block);
        if let Err(cause) = self.write_block(output, &block) {
            if !was_failing {
                tracing::error!("cannot write the audit journal in {}: {cause}", self.folder.display());
            }
            let mut buffer = self.buffer.lock();
            block.extend_from_slice(&buffer.block[HEADER..]);
            buffer.block = block;
            buffer.backlog -= HEADER as u64;
            return Err(buffer.refusal.get_or_insert(Full::Disk(cause.kind())).clone());
        }
        self.written.store(entries, Release);
        if was_failing {
            self.buffer.lock().refusal.take_if(|refusal| matches!(refusal, Full::Disk(_)));
            tracing::info!("the audit journal can be written again");
        }
        if block.capacity() <= BUFFER_BYTES {
            output.spare = block;
        }
        Ok(())
    }

    fn write_block(&self, output: &mut Output, block: &[u8]) -> io::Result<()> {
        let (file, current) = match (&output.file, &mut output.current) {
            (Some(file), Some(current)) => (file, current),
            _ => {
                output.segments += 1;
                let path = Arc::new(segment::path(&self.folder, output.segments));
                let file = output.file.insert(files::create_new(&path)?);
                (&*file, output.current.insert(Segment { path, bytes: 0 }))
            }
        };
        // After a failure, the next try starts at the same place and covers what this one left.
        file.write_all_at(block, current.bytes)?;
        current.bytes += block.len() as u64;
        if output.unsynced.last().is_none_or(|last| last.as_ptr() != Arc::as_ptr(&current.path)) {
            output.unsynced.push(Arc::downgrade(&current.path));
        }
        if current.bytes >= SEGMENT_BYTES {
            output.seal();
        }
        Ok(())
    }

    /// Ends the current segment, so that it can be shipped.
    pub(super) fn seal(&self) {
        self.output.lock().seal();
    }

    pub(super) fn sealed(&self) -> usize {
        self.output.lock().sealed.len()
    }

    pub(super) fn take_sealed(&self) -> Option<Segment> {
        self.output.lock().sealed.pop_front()
    }

    pub(super) fn delete(&self, segment: &Segment) {
        // A file that stays is only shipped again, to no effect, by whoever adopts the folder.
        if let Err(cause) = fs::remove_file(&*segment.path) {
            tracing::warn!("cannot remove {}: {cause}", segment.path.display());
        }
        self.buffer.lock().backlog -= segment.bytes;
    }

    /// Puts what has been written on the disk, without holding up writers.
    pub(super) fn sync(&self) {
        let unsynced = mem::take(&mut self.output.lock().unsynced);
        let mut paths: Vec<PathBuf> =
            unsynced.iter().filter_map(|path| Some(path.upgrade()?.to_path_buf())).collect();
        if !paths.is_empty() {
            paths.push(self.folder.clone());
        }
        for path in paths {
            match File::open(&path).and_then(|file| file.sync_data()) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    tracing::error!("cannot sync {}: {cause}", path.display());
                }
                _ => {}
            }
        }
    }
}

impl Buffer {
    fn room(&self, options: &JournalOptions) -> Result<(), Full> {
        match &self.refusal {
            Some(refusal) => Err(refusal.clone()),
            None if self.backlog >= options.max_backlog_bytes => Err(Full::Backlog),
            None => Ok(()),
        }
    }

    fn append(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> u64 {
        let before = self.block.len();
        encode(&mut self.block);
        self.backlog += (self.block.len() - before) as u64;
        self.entries += 1;
        self.entries
    }
}

impl Output {
    fn seal(&mut self) {
        self.file = None;
        self.sealed.extend(self.current.take());
    }
}
