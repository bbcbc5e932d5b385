//! The names and URIs under which a server's things are offered.
//!
//! Every form here depends only on the server and the thing itself, so names are the same after a restart,
//! whatever starts first.

use sha2::{Digest, Sha256};
use toolyard_config::{Naming, NamingStyle};

/// An underscore and eight hex digits.
const HASH_LENGTH: usize = 9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Namer {
    prefix: String,
    /// What the prefix would be if the operator had not chosen one. Names fall back on it when they collide.
    default_prefix: String,
    /// Whether a name whose characters had to be replaced goes without a hash, as in Hermes.
    hermes: bool,
    max_length: usize,
    authority: String,
}

impl Namer {
    pub(crate) fn new(server: &toolyard_config::Server, naming: &Naming) -> Namer {
        let hermes = matches!(naming.style, NamingStyle::Hermes);
        let joined = |word: &str| match &naming.style {
            _ if word.is_empty() => String::new(),
            NamingStyle::Dash(separator) => format!("{}{separator}", plain(word, false)),
            _ => format!("mcp__{}__", plain(word, true)),
        };
        let handle = server.rules.handle();
        let authority = match plain(handle, false) {
            same if same == handle => same,
            changed => format!("{changed}_{}", short_hash(handle)),
        };
        Namer {
            prefix: joined(server.prefix.as_deref().unwrap_or(handle)),
            default_prefix: joined(handle),
            hermes,
            max_length: naming.max_length.max(HASH_LENGTH + 1),
            authority,
        }
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether spare names are plain ones, which another server could give as well.
    pub(crate) fn has_chosen_prefix(&self) -> bool {
        self.prefix != self.default_prefix
    }

    /// The name that a tool or prompt gets, unless another claims it too.
    pub(crate) fn name(&self, own: &str) -> String {
        self.compose(&self.prefix, own)
    }

    /// A name that nothing else will claim.
    pub(crate) fn spare_name(&self, own: &str) -> String {
        if self.has_chosen_prefix() && plain(own, self.hermes) == own {
            return self.compose(&self.default_prefix, own);
        }
        let name = format!("{}{}", self.default_prefix, plain(own, self.hermes));
        self.shorten(&name, &format!("{}/{own}", self.authority))
    }

    fn compose(&self, prefix: &str, own: &str) -> String {
        let name = format!("{prefix}{}", plain(own, self.hermes));
        let altered = name[prefix.len()..] != *own;
        if self.hermes && name.len() > self.max_length {
            self.shorten(&name, &name)
        } else if name.len() > self.max_length || name.is_empty() || (altered && !self.hermes) {
            self.shorten(&name, &format!("{prefix}{own}"))
        } else {
            name
        }
    }

    fn shorten(&self, name: &str, distinct: &str) -> String {
        format!("{}_{}", self.stem(name), short_hash(distinct))
    }

    /// As much of `text` as is left in a shortened name.
    fn stem<'a>(&self, text: &'a str) -> &'a str {
        &text[..text.floor_char_boundary(self.max_length - HASH_LENGTH)]
    }

    /// Each of this server's names begins with one of these.
    pub(crate) fn stems(&self) -> impl Iterator<Item = &str> {
        let (stem, spare) = (self.stem(&self.prefix), self.stem(&self.default_prefix));
        [stem].into_iter().chain((spare != stem).then_some(spare))
    }

    /// The beginnings of `name` that could be a server's stem.
    pub(crate) fn possible_stems(name: &str, max_length: usize) -> impl Iterator<Item = &str> {
        let longest = max_length.max(HASH_LENGTH + 1) - HASH_LENGTH;
        let ends_a_prefix = move |end: &usize| {
            *end == 0 || *end == longest || !name.as_bytes()[*end - 1].is_ascii_alphanumeric()
        };
        (0..=name.len().min(longest)).filter(ends_a_prefix).filter_map(|end| name.get(..end))
    }

    /// The server's own name behind an offered one, where that can be told without its catalogue.
    pub(crate) fn guess<'a>(&self, name: &'a str) -> Option<&'a str> {
        let hashed = name.len().checked_sub(HASH_LENGTH).and_then(|at| name.get(at..)?.strip_prefix('_'));
        if hashed.is_some_and(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit())) {
            return None;
        }
        let own = name.strip_prefix(&self.default_prefix).or_else(|| name.strip_prefix(&self.prefix))?;
        (!self.hermes || !own.contains('_')).then_some(own)
    }

    /// The URI under which a resource is offered when another server claims its own too.
    pub(crate) fn spare_uri(&self, own: &str) -> String {
        match own.strip_prefix("ui://") {
            // Hosts know an app's page by its scheme.
            Some(rest) => format!("ui://toolyard/{}/{rest}", self.authority),
            None => format!("toolyard://{}/{own}", self.authority),
        }
    }

    /// Undoes [`Namer::spare_uri`], if `uri` is one of this server's.
    pub(crate) fn own_uri(&self, uri: &str) -> Option<String> {
        let after = |scheme| uri.strip_prefix(scheme)?.strip_prefix(&self.authority)?.strip_prefix('/');
        after("toolyard://")
            .map(str::to_owned)
            .or_else(|| after("ui://toolyard/").map(|rest| format!("ui://{rest}")))
    }
}

/// Replaces the characters that model providers refuse in a tool's name.
fn plain(text: &str, hermes: bool) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || (c == '-' && !hermes) { c } else { '_' }).collect()
}

fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..4])
}
