//! Whose account a caller uses.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolyard_policy::{Denial, KeyHash};

use crate::Access;

/// Written as `tenant`, `user:ID` or `key:HASH`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Owner {
    /// The master key, an admin key without a user, and a caller who needs no key.
    Tenant,
    User(Arc<str>),
    /// Any other key without a user.
    Key(KeyHash),
}

impl Access {
    /// The end user plays no part, since any caller can name any. A run uses the accounts of whoever started it.
    pub fn owner(&self) -> Result<Owner, Denial> {
        let (state, mut caller) = (self.tenant.state(), self.caller.clone());
        (caller.run, caller.end_user) = (None, None);
        let standing = state.policy().standing(&caller, Timestamp::now())?;
        let Some(key) = standing.key() else { return Ok(Owner::Tenant) };
        Ok(match (key.user.as_deref(), key.id.key()) {
            (Some(user), _) => Owner::User(user.into()),
            _ if standing.is_admin() => Owner::Tenant,
            (None, hash) => Owner::Key(hash.ok_or(Denial::KeyRequired)?.to_owned()),
        })
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Owner::Tenant => f.write_str("tenant"),
            Owner::User(user) => write!(f, "user:{user}"),
            Owner::Key(hash) => write!(f, "key:{hash}"),
        }
    }
}

impl FromStr for Owner {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Owner, &'static str> {
        let owner = match text.split_once(':') {
            Some(("user", user)) => Some(Owner::User(user.into())),
            Some(("key", hash)) => hash.parse().ok().map(Owner::Key),
            _ => (text == "tenant").then_some(Owner::Tenant),
        };
        owner.ok_or("An owner is `tenant`, `user:ID` or `key:HASH`")
    }
}

impl From<Owner> for String {
    fn from(owner: Owner) -> String {
        owner.to_string()
    }
}

impl TryFrom<String> for Owner {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Owner, &'static str> {
        text.parse()
    }
}
