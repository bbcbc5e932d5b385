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
        let length = match framed(bytes) {
            Some((entries, sum)) => {
                if crc32fast::hash(entries) == sum {
                    blocks.push(entries);
                } else {
                    skipped += HEADER + entries.len();
                }
                HEADER + entries.len()
            }
            // Searching for the next header could find one that a caller wrote into its arguments.
            None => {
                skipped += bytes.len();
                bytes.len()
            }
        };
        bytes = &bytes[length..];
    }
    (blocks, skipped)
}

fn framed(bytes: &[u8]) -> Option<(&[u8], u32)> {
    let (length, rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    Some((rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?, u32::from_le_bytes(*sum)))
}
