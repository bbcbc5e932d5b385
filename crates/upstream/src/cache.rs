//! Keeps a lazy server's catalogue between runs, so that it can be listed without being started.

use std::fs::{self, DirBuilder, OpenOptions};
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sha2::{Digest, Sha256};
use toolyard_wire::{ClientCapabilities, Json, Object, Revision};

use crate::supervisor::later;
use crate::{ListKind, Listing, Protocol, ServerConfig, ServerInfo};

/// Storage for catalogues. A key is a hex digest of the server's address, credential, era and capabilities.
///
/// Losing an entry costs one eager start, so failures are not reported.
pub trait SchemaCache: Send + Sync {
    fn load(&self, key: &str) -> Option<Vec<u8>>;
    fn save(&self, key: &str, bytes: &[u8]);
}

/// A [`SchemaCache`] of private files in one folder. Past 1,024 files or 256 MiB, the oldest go.
#[derive(Clone, Debug)]
pub struct FolderCache {
    dir: PathBuf,
}

impl FolderCache {
    const MAX_FILES: usize = 1024;
    const MAX_BYTES: u64 = 256 << 20;

    pub fn new(dir: PathBuf) -> FolderCache {
        FolderCache { dir }
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        is_key(key).then(|| self.dir.join(format!("{key}.json")))
    }

    fn write(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.path(key).ok_or(io::ErrorKind::InvalidInput)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let draft = path.with_extension(format!("{:x}", fastrand::u64(..)));
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?.write_all(bytes)?;
        fs::rename(draft, path)?;
        self.prune()
    }

    fn prune(&self) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let (path, file) = (entry.path(), entry.metadata().ok()?);
            is_key(path.file_stem()?.to_str()?).then_some((file.modified().ok()?, file.len(), path))
        };
        let mut files: Vec<_> = fs::read_dir(&self.dir)?.flatten().filter_map(describe).collect();
        files.sort();
        let mut bytes = 0;
        for (newer, (_, size, path)) in files.into_iter().rev().enumerate() {
            bytes += size;
            if newer >= Self::MAX_FILES || bytes > Self::MAX_BYTES {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn is_key(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl SchemaCache for FolderCache {
    fn load(&self, key: &str) -> Option<Vec<u8>> {
        fs::read(self.path(key)?).ok()
    }

    fn save(&self, key: &str, bytes: &[u8]) {
        if let Err(error) = self.write(key, bytes) {
            tracing::warn!("cannot write the schema cache in {}: {error}", self.dir.display());
        }
    }
}

/// `Hash` may feed other bytes after a compiler upgrade, which only causes a miss.
pub(crate) fn key(config: &ServerConfig, protocol: Protocol, capabilities: ClientCapabilities) -> String {
    struct Feed(Sha256);
    impl Hasher for Feed {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        fn finish(&self) -> u64 {
            self.0.clone().finalize().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
        }
    }
    let mut feed = Feed(Sha256::new());
    (&config.transport, protocol, capabilities).hash(&mut feed);
    hex::encode(feed.0.finalize())
}

/// What one entry holds.
pub(crate) struct Entry {
    pub(crate) info: Arc<ServerInfo>,
    pub(crate) listings: [Option<Arc<Listing>>; 4],
}

impl Entry {
    pub(crate) fn encode(&self) -> Json {
        let info = &self.info;
        let mut entry = Object::new()
            .with("revision", info.revision.as_str())
            .with("capabilities", info.capabilities.clone())
            .with("serverInfo", info.server_info.clone().unwrap_or(Json::NULL))
            .with("instructions", Json::of(&info.instructions))
            .with("stateful", info.stateful);
        for (kind, listing) in ListKind::ALL.into_iter().zip(&self.listings) {
            let Some(listing) = listing else { continue };
            let left = listing.expires.map(|expires| expires.saturating_duration_since(Instant::now()));
            let expires = left.map(|left| (unix_time() + left).as_millis() as u64);
            let saved = Object::new().with("items", Json::array_of(&listing.items));
            entry.set(
                kind.member(),
                saved.with("expiresMs", Json::of(&expires)).with("public", listing.public),
            );
        }
        entry.into()
    }

    /// `None` if the entry is damaged, or its tools have expired.
    pub(crate) fn decode(bytes: Vec<u8>, max_depth: usize) -> Option<Entry> {
        let entry = Json::parse_within(bytes.into(), max_depth).ok()?.as_object()?;
        let info = Arc::new(ServerInfo {
            revision: Revision::parse(&entry.str("revision")?)?,
            capabilities: entry.object("capabilities")?,
            server_info: entry.present("serverInfo").cloned(),
            instructions: entry.str("instructions").map(String::from),
            stateful: entry.get("stateful")?.as_bool()?,
        });
        let listings = ListKind::ALL.map(|kind| {
            let saved = entry.object(kind.member())?;
            let mut listing = Listing::new(saved.array("items")?);
            listing.public = saved.get("public")?.as_bool()?;
            if let Some(expires) = saved.present("expiresMs") {
                let left = Duration::from_millis(expires.decode().ok()?).checked_sub(unix_time())?;
                listing.expires = Some(later(Instant::now(), left));
            }
            Some(Arc::new(listing))
        });
        listings[ListKind::Tools.index()].is_some().then_some(Entry { info, listings })
    }
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
