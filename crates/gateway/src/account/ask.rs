//! Asking a caller to connect an account, with a link that works for that person alone.
//!
//! The link lets nobody in. It only says whose it is, and the console checks that against its own sign-in.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use toolyard_policy::ServerId;
use toolyard_wire::{Json, Object};

use super::Owner;
use crate::{Access, Gateway, Server, Trouble};

/// The console's page that a link leads to.
pub(crate) const CONNECT_PATH: &str = "/ui/connect";
/// Where issuers send the browser back to.
pub const CALLBACK_PATH: &str = "/ui/connect/callback";
/// What a server offers to a caller who has not connected. Like any of its names, it leads to the link.
pub(crate) const CONNECT_TOOL: &str = "connect_account";

const PURPOSE: &[u8] = b"connect";
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Its text completes "Server NAME: …".
#[derive(Clone, Debug)]
pub struct Ask {
    pub need: Need,
    pub(crate) server: Arc<str>,
    /// Absent where the gateway serves no HTTP and has no `public_url`.
    pub url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    SignIn,
    SignInAgain,
    MoreAccess,
    ApiKey,
    Variables(Vec<String>),
}

impl Ask {
    /// For programs, with Hermes's `needs_reauth`.
    pub fn to_json(&self) -> Object {
        let needs_reauth = matches!(self.need, Need::SignIn | Need::SignInAgain | Need::MoreAccess);
        let facts = Object::new().with("needs_reauth", needs_reauth).with("server", &*self.server);
        facts.with("connect_url", Json::of(&self.url))
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Need::SignIn => f.write_str("it needs your own account, which is not connected"),
            Need::SignInAgain => f.write_str("your account needs a new sign-in"),
            Need::MoreAccess => f.write_str("it needs more access than your account has given"),
            Need::ApiKey => f.write_str("it needs your own API key"),
            Need::Variables(names) => write!(f, "it needs your own {}", names.join(", ")),
        }
    }
}

impl fmt::Display for Ask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ask { need, server, url } = self;
        match url {
            Some(url) => write!(f, "{need}; open {url} or ")?,
            None => write!(f, "{need}; while `toolyard serve` runs with the same config file, ")?,
        }
        write!(f, "run `toolyard server login {server}`, and then try again")
    }
}

impl Server {
    pub(super) fn ask(&self, access: &Access, need: Need) -> Trouble {
        let (common, tenant) = (&access.tenant.common, access.tenant.id());
        let url = common.own_url().zip(access.owner().ok()).map(|(base, owner)| {
            let expires = Timestamp::now().as_second() + LIFETIME.as_secs() as i64;
            let contents = Json::of(&(self.id(), owner, expires));
            let link = common.sealer.seal(&[PURPOSE, tenant.as_str().as_bytes()], contents.as_bytes());
            let tenant = if tenant.is_default() { String::new() } else { format!("&tenant={tenant}") };
            format!("{base}{CONNECT_PATH}?link={link}{tenant}")
        });
        Trouble::Account(Arc::new(Ask { need, server: self.handle.clone(), url }))
    }
}

impl Access {
    /// The server and the owner that a link was made for. `None` if it has expired, or is another tenant's.
    pub fn read_link(&self, link: &str) -> Option<(ServerId, Owner)> {
        let contents =
            self.tenant.common.sealer.open(&[PURPOSE, self.tenant.id().as_str().as_bytes()], link)?;
        let (server, owner, expires): (_, _, i64) = serde_json::from_slice(&contents).ok()?;
        (Timestamp::now().as_second() < expires).then_some((server, owner))
    }
}

impl Gateway {
    /// Where people reach the gateway: `public_url`, or else the address that it listens on.
    pub fn own_url(&self) -> Option<String> {
        self.common.own_url()
    }

    pub fn listens_at(&self, url: &str) {
        self.common.listener_url.get_or_init(|| url.to_owned());
    }
}
