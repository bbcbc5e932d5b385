//! Bounds the memory that large request bodies take together. Each tenant has room of its own, and so have those
//! who have shown no key, so that none can crowd out another. One key gets a part of its tenant's.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use toolyard_policy::{Subject, TenantId};

/// This much of each body needs no room, so usual requests pass however many large ones there are.
const UNCOUNTED: usize = 64 << 10;
/// It takes this many keys to fill a tenant's room.
const KEYS_TO_FILL: usize = 4;

/// As far as the sender has proved it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    pub(crate) tenant: Option<TenantId>,
    pub(crate) key: Option<Subject>,
}

/// The bytes in use, by tenant and by key.
#[derive(Clone, Default)]
pub(crate) struct Room(Arc<Mutex<HashMap<Owner, usize>>>);

/// A body. It gives its room back when the last part of it is dropped.
pub(crate) struct Buffer {
    room: Room,
    /// Whom it counts against, and the most that each may have.
    owners: Vec<(Owner, usize)>,
    bytes: Vec<u8>,
}

impl Room {
    /// A tenant has `memory`, and a key always enough for one body of the `largest` size.
    pub(crate) fn buffer(&self, owner: Owner, memory: usize, largest: usize) -> Buffer {
        let mut owners = vec![(Owner { key: None, ..owner.clone() }, memory)];
        owners.extend(owner.key.is_some().then(|| (owner, largest.max(memory / KEYS_TO_FILL))));
        Buffer { room: self.clone(), owners, bytes: Vec::new() }
    }
}

impl Buffer {
    /// `None` if there is no room for that.
    pub(crate) fn extended(mut self, chunk: &[u8]) -> Option<Buffer> {
        let more = counted(self.bytes.len() + chunk.len()) - counted(self.bytes.len());
        if more > 0 {
            let mut room = self.room.0.lock();
            if self.owners.iter().any(|(owner, most)| room.get(owner).unwrap_or(&0) + more > *most) {
                return None;
            }
            self.owners.iter().for_each(|(owner, _)| *room.entry(owner.clone()).or_default() += more);
        }
        self.bytes.extend_from_slice(chunk);
        Some(self)
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let own = counted(self.bytes.len());
        if own > 0 {
            let mut room = self.room.0.lock();
            for (owner, _) in self.owners.drain(..) {
                let rest = room.remove(&owner).unwrap_or(own) - own;
                room.extend((rest > 0).then_some((owner, rest)));
            }
        }
    }
}

fn counted(length: usize) -> usize {
    length.saturating_sub(UNCOUNTED)
}
