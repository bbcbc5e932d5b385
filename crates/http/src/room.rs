//! Bounds the memory that large request bodies take together. Each tenant has room of its own, and so have those
//! who have shown no key, so that none can crowd out another.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use toolyard_policy::TenantId;

/// This much of each body needs no room, so usual requests pass however many large ones there are.
const UNCOUNTED: usize = 64 << 10;

/// The bytes in use, by tenant.
#[derive(Clone, Default)]
pub(crate) struct Room(Arc<Mutex<HashMap<Option<TenantId>, usize>>>);

/// A body. It gives its room back when the last part of it is dropped.
pub(crate) struct Buffer {
    room: Room,
    tenant: Option<TenantId>,
    bytes: Vec<u8>,
}

impl Room {
    pub(crate) fn buffer(&self, tenant: Option<TenantId>) -> Buffer {
        Buffer { room: self.clone(), tenant, bytes: Vec::new() }
    }
}

impl Buffer {
    /// `None` if the tenant's bodies would then take more than `most`.
    pub(crate) fn extended(mut self, chunk: &[u8], most: usize) -> Option<Buffer> {
        let more = counted(self.bytes.len() + chunk.len()) - counted(self.bytes.len());
        if more > 0 {
            let mut room = self.room.0.lock();
            let used = room.get(&self.tenant).unwrap_or(&0) + more;
            if used > most {
                return None;
            }
            room.insert(self.tenant.clone(), used);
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
            let rest = room.remove(&self.tenant).unwrap_or(own) - own;
            room.extend((rest > 0).then(|| (self.tenant.take(), rest)));
        }
    }
}

fn counted(length: usize) -> usize {
    length.saturating_sub(UNCOUNTED)
}
