//! A journal's files. Each is a run of blocks, one for each write:
//!
//! ```text
//! block = "tyj1", the length of the entries (8, little-endian), their CRC-32 (4), the entries
//! ```

use std::path::{Path, PathBuf};
use std::{fs, io};

const MAGIC: [u8; 4] = *b"tyj1";
pub(super) const HEADER: usize = 16;

pub(super) fn path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:016}.log"))
}

/// The segments in a folder, oldest first.
pub(super) fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort_unstable();
    Ok(paths)
}

/// Fills in the `HEADER` bytes at the front of a block.
pub(super) fn stamp(block: &mut [u8]) {
    let (header, entries) = block.split_at_mut(HEADER);
    header[..4].copy_from_slice(&MAGIC);
    header[4..12].copy_from_slice(&(entries.len() as u64).to_le_bytes());
    header[12..].copy_from_slice(&crc32fast::hash(entries).to_le_bytes());
}

/// The entries of every sound block, and how many bytes belong to none.
pub(super) fn blocks(mut bytes: &[u8]) -> (Vec<&[u8]>, usize) {
    let (mut blocks, mut skipped) = (Vec::new(), 0);
    while !bytes.is_empty() {
        if let Some(entries) = sound_block(bytes) {
            blocks.push(entries);
            bytes = &bytes[HEADER + entries.len()..];
        } else {
            // A caller cannot plant a header for this to find: a length has zero bytes, and no text does.
            let next = memchr::memmem::find(&bytes[1..], &MAGIC).map_or(bytes.len(), |at| at + 1);
            skipped += next;
            bytes = &bytes[next..];
        }
    }
    (blocks, skipped)
}

fn sound_block(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let entries = rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    (crc32fast::hash(entries) == u32::from_le_bytes(*sum)).then_some(entries)
}
