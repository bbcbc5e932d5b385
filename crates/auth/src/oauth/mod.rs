//! toolyard as an OAuth client of a server's issuer. Nothing here stores anything.

mod challenge;
mod discovery;
mod login;
mod token;
mod web;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

pub use challenge::Challenge;
pub use discovery::Issuer;
pub use login::{Pending, client_metadata};
pub use token::{Client, Terms, Tokens};
use toolyard_config::{OAuth, Server};
use toolyard_upstream::{HttpConfig, ServerConfig, Transport};
pub use web::is_loopback;

/// One server's way to tokens. Cheap to clone.
#[derive(Clone, Hash)]
pub struct Provider {
    settings: Arc<OAuth>,
    server: Arc<ServerConfig>,
}

/// The text names cause and remedy, and holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    /// The issuer's code, where it turned the request down for good.
    refusal: Option<String>,
}

impl Provider {
    /// `None` for a server that gets no token by OAuth, or cannot run.
    pub fn of(server: &Server) -> Option<Provider> {
        Some(Provider { settings: server.oauth()?.clone(), server: server.connection.as_ref().ok()?.clone() })
    }

    pub fn settings(&self) -> &OAuth {
        &self.settings
    }

    /// Changes whenever the settings do.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }

    fn http(&self) -> Result<&HttpConfig, Error> {
        match &self.server.transport {
            Transport::Http(http) => Ok(http),
            _ => Err(Error::new("only a server with a `url` can use OAuth")),
        }
    }
}

impl Error {
    /// It may quote a server or an issuer, and be shown in a terminal.
    fn new(message: impl Into<String>) -> Error {
        Error { message: message.into().replace(char::is_control, " "), refusal: None }
    }

    /// Such as `invalid_grant`. `None` where trying again may help.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }
}
