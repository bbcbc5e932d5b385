//! Moves one journal's segments into the database.
//!
//! A call's beginning is held back until its ending turns up, so that most records cost one insert. A
//! segment is deleted only when nothing that began in it is still held back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, mem};

use super::segment;
use super::writer::{Segment, Writer};
use crate::db::Database;
use crate::error::{Error, Result};
use crate::records::codec::{self, Entry};
use crate::records::{self, Line, RecordId};
use crate::time;

#[derive(Default)]
pub(super) struct Shipper {
    /// Oldest first.
    running: Vec<Running>,
    /// Shipped, but for the running calls that began in them.
    held: Vec<Segment>,
}

struct Running {
    entry: Vec<u8>,
    /// When the shipper first saw it.
    seen: i64,
    segment: Segment,
}

impl Shipper {
    /// Stores the calls that end in this segment. After a failure, nothing has changed.
    pub(super) fn ship(&mut self, segment: &Segment, database: &Database, writer: &Writer) -> Result<()> {
        let path = &**segment.path;
        let bytes = match fs::read(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                tracing::error!("audit records are lost: somebody removed {}", path.display());
                Vec::new()
            }
            read => read.map_err(|cause| Error::file(path, cause))?,
        };
        let (blocks, skipped) = segment::blocks(&bytes);
        let carried = self.running.iter().map(|running| &running.entry[..]);
        let lines = pair(carried.chain(blocks).flat_map(codec::entries));

        // The first lines are those of `self.running`, in its order.
        let mut running = Vec::new();
        for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.ending.is_none()) {
            let (seen, segment) = match self.running.get(index) {
                Some(earlier) => (earlier.seen, earlier.segment.clone()),
                None => (time::now(), segment.clone()),
            };
            running.extend(line.beginning.map(|beginning| Running {
                entry: beginning.bytes.to_vec(),
                seen,
                segment,
            }));
        }
        let mut ended = lines;
        ended.retain(|line| line.ending.is_some());
        records::append(database, &ended)?;

        if skipped > 0 {
            tracing::warn!("skipped {skipped} bytes of {} that were cut off or damaged", path.display());
        }
        self.running = running;
        self.held.push(segment.clone());
        self.release(writer);
        Ok(())
    }

    /// Stores, without an outcome, the calls that have been held back for this long. Zero means all.
    pub(super) fn ship_running(&mut self, age: Duration, database: &Database, writer: &Writer) -> Result<()> {
        let cutoff = if age.is_zero() { i64::MAX } else { time::ago(age) };
        let due = self.running.iter().take_while(|running| running.seen <= cutoff).count();
        let entries = self.running[..due].iter().flat_map(|running| codec::entries(&running.entry));
        records::append(database, &pair(entries))?;
        self.running.drain(..due);
        self.release(writer);
        Ok(())
    }

    fn release(&mut self, writer: &Writer) {
        for segment in mem::take(&mut self.held) {
            if self.running.iter().any(|running| Arc::ptr_eq(&running.segment.path, &segment.path)) {
                self.held.push(segment);
            } else {
                writer.delete(&segment);
            }
        }
    }
}

/// Joins each beginning with its ending, in the order in which the calls began.
fn pair<'a>(entries: impl Iterator<Item = Entry<'a>>) -> Vec<Line<'a>> {
    let mut lines: Vec<Line<'a>> = Vec::new();
    let mut open: HashMap<RecordId, usize> = HashMap::new();
    for entry in entries {
        match entry {
            Entry::Begin(id, beginning) => {
                open.insert(id, lines.len());
                lines.push(Line { id, beginning: Some(beginning), ending: None });
            }
            Entry::Finish(id, ending) => match open.remove(&id) {
                Some(index) => lines[index].ending = Some(ending),
                None => lines.push(Line { id, beginning: None, ending: Some(ending) }),
            },
        }
    }
    lines
}
