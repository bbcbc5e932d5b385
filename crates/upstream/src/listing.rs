//! A server's lists, and putting one together from its pages.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use toolyard_wire::{Json, Object};

use crate::Error;
use crate::supervisor::later;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    ResourceTemplates,
}

impl ListKind {
    #[doc(hidden)]
    pub const ALL: [ListKind; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::ResourceTemplates];

    pub fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self.index()]
    }

    /// The member of the result that holds the items.
    #[doc(hidden)]
    pub fn member(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self.index()]
    }

    /// The member that identifies an item.
    #[doc(hidden)]
    pub fn key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self.index()]
    }

    /// Its place in [`ListKind::ALL`].
    #[doc(hidden)]
    pub fn index(self) -> usize {
        self as usize
    }

    pub(crate) fn capability(self) -> &'static str {
        ["tools", "prompts", "resources", "resources"][self.index()]
    }
}

/// All pages of one list.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// Objects, as the server sent them. Of two with one key, the first is kept.
    pub items: Vec<Json>,
    /// Equal for equal items.
    #[doc(hidden)]
    pub digest: [u8; 32],
    /// From the server's `ttlMs`.
    pub expires: Option<Instant>,
    /// The server said that the list is the same for every caller.
    pub public: bool,
    /// The server has more pages than the limits let be read.
    pub cut_short: bool,
}

impl Listing {
    #[doc(hidden)]
    pub fn new(items: Vec<Json>) -> Listing {
        let digest = items.iter().fold(Sha256::new(), |hash, item| hash.chain_update(item.as_bytes()));
        Listing { digest: digest.finalize().into(), items, expires: None, public: false, cut_short: false }
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Instant::now())
    }
}

pub(crate) struct Pages {
    kind: ListKind,
    items: Vec<Json>,
    keys: HashSet<String>,
    cursors: HashSet<Json>,
    expires: Option<Instant>,
    public: bool,
    pub(crate) bytes: usize,
    /// Items that lack their key.
    pub(crate) skipped: usize,
    pub(crate) cut_short: bool,
}

impl Pages {
    pub(crate) fn new(kind: ListKind) -> Pages {
        Pages {
            kind,
            items: Vec::new(),
            keys: HashSet::new(),
            cursors: HashSet::new(),
            expires: None,
            public: true,
            bytes: 0,
            skipped: 0,
            cut_short: false,
        }
    }

    /// Takes one result, and returns the cursor of the next page unless that would repeat one.
    pub(crate) fn add(&mut self, page: &Object) -> Result<Option<Json>, Error> {
        self.bytes += page.size_hint();
        for item in self.items_of(page)? {
            match item.member(self.kind.key()).as_ref().and_then(Json::as_str) {
                Some(key) if self.keys.insert(key.to_string()) => self.items.push(item),
                Some(_) => {}
                None => self.skipped += 1,
            }
        }
        if let Some(ttl) = page.get("ttlMs").and_then(Json::as_f64) {
            let expires = later(Instant::now(), Duration::from_millis(ttl as u64));
            self.expires = Some(self.expires.map_or(expires, |earlier| earlier.min(expires)));
        }
        self.public &= page.str("cacheScope").as_deref() == Some("public");
        let cursor = page.get("nextCursor").filter(|cursor| cursor.as_str().is_some());
        Ok(cursor.filter(|&cursor| self.cursors.insert(cursor.clone())).cloned())
    }

    fn items_of(&self, page: &Object) -> Result<Vec<Json>, Error> {
        let member = self.kind.member();
        match page.present(member) {
            // Go writes an empty list as null, Lua as an empty object.
            None => Ok(Vec::new()),
            Some(items) if *items == Json::EMPTY_OBJECT => Ok(Vec::new()),
            Some(items) => items
                .as_array()
                .ok_or_else(|| Error::nonsense(format_args!("`{member}` is {}, not an array", items.kind()))),
        }
    }

    pub(crate) fn finish(self) -> Listing {
        Listing {
            expires: self.expires,
            public: self.public,
            cut_short: self.cut_short,
            ..Listing::new(self.items)
        }
    }
}
