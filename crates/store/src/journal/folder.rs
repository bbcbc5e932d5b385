//! Each process keeps its journal in a folder that it has locked. The kernel drops the lock when the
//! process dies, and that is how the others know to adopt the folder.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::files;
use crate::store::Store;

const LOCK: &str = "lock";

pub(super) struct Folder {
    parent: PathBuf,
    /// Stands for the database, so that no journal is shipped to a stranger's.
    prefix: String,
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub(super) fn create(parent: &Path, store: &Store) -> io::Result<Folder> {
        let prefix = hex::encode(&store.0.keys.derive("journal")[..6]);
        let path = parent.join(format!("{prefix}-{}", Uuid::new_v4().simple()));
        files::create_folder(parent)?;
        let _turn = take_turn(parent)?;
        files::create_folder(&path)?;
        let lock = files::create_new(&path.join(LOCK))?;
        lock.lock()?;
        Ok(Folder { parent: parent.to_owned(), prefix, path, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Takes over the folder of a dead process that used the same database, if there is one.
    pub(super) fn adopt(&self) -> io::Result<Option<Folder>> {
        let _turn = take_turn(&self.parent)?;
        for entry in fs::read_dir(&self.parent)? {
            let entry = entry?;
            let path = entry.path();
            if path == self.path || !entry.file_name().to_string_lossy().starts_with(&self.prefix) {
                continue;
            }
            if let Ok(lock) = files::open_or_create(&path.join(LOCK))
                && lock.try_lock().is_ok()
            {
                return Ok(Some(Folder {
                    parent: self.parent.clone(),
                    prefix: self.prefix.clone(),
                    path,
                    _lock: lock,
                }));
            }
        }
        Ok(None)
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        let _turn = take_turn(&self.parent)?;
        fs::remove_dir_all(&self.path)
    }
}

/// Keeps others from seeing a folder that is half made or half removed, and so unlocked.
fn take_turn(parent: &Path) -> io::Result<File> {
    let turn = files::open_or_create(&parent.join(LOCK))?;
    turn.lock()?;
    Ok(turn)
}
