//! The way in for `fuzz/`.

use super::segment;
use crate::records::codec::{self, Entry};

/// Reads `bytes` as entries, and as the damage around a sound block, which must still be found.
pub fn fuzz_journal(bytes: &[u8]) {
    for entry in codec::entries(bytes) {
        if let Entry::Begin(_, beginning) = entry {
            beginning.texts().for_each(drop);
            assert_eq!(codec::entries(beginning.bytes).count(), 1);
        }
    }
    let mut block = [&[0; segment::HEADER][..], b"sound"].concat();
    segment::stamp(&mut block);
    let damaged = [bytes, &block, bytes].concat();
    let (found, _) = segment::blocks(&damaged);
    // Unlike damage, a fuzzer can work out the checksum of a block that overlaps this one.
    let is_overlapped = || {
        let end = |entries: &[u8]| entries.as_ptr_range().end.addr() - damaged.as_ptr().addr();
        found.iter().any(|entries| {
            end(entries) > bytes.len() && end(entries) - entries.len() < bytes.len() + segment::HEADER
        })
    };
    assert!(found.contains(&&b"sound"[..]) || is_overlapped());
}
