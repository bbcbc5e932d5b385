//! A copy of a SQLite database that may be in use.

use std::path::Path;

use crate::db::sqlite;
use crate::error::{Error, Result};
use crate::files;
use crate::store::{Store, blocking};

impl Store {
    /// Writes the SQLite database at `from`, as of one moment, to the new file `to`, and checks the copy. It
    /// holds up no writer, migrates nothing and needs no secret.
    pub async fn back_up(from: &Path, to: &Path) -> Result<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        blocking(move || {
            let name = to.to_str().ok_or_else(|| Error::invalid("the backup's path must be UTF-8 text"))?;
            let file = files::create_new(&to).map_err(|cause| Error::file(&to, cause))?;
            sqlite::connect(&from)?.execute("VACUUM INTO ?1", [name])?;
            file.sync_all().map_err(|cause| Error::file(&to, cause))?;
            let verdict: String =
                sqlite::connect(&to)?.query_row("PRAGMA quick_check", [], |row| row.get(0))?;
            if verdict == "ok" {
                Ok(())
            } else {
                Err(Error::internal(format!("the copy is damaged: {verdict}")))
            }
        })
        .await
    }
}
