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
    assert!(segment::blocks(&damaged).0.contains(&&b"sound"[..]));
}
