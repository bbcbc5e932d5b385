//! Whether a key can call a tool now, and why.

use std::net::IpAddr;
use std::sync::Arc;

use toolyard_gateway::{Access, Explanation, MASTER_KEY_NAME};
use toolyard_policy::{KeyHash, Subject};
use toolyard_wire::{Json, Kind};

use crate::{Admin, Error, Result};

const LONGEST_NAME: usize = 1024;

/// The call to explain.
pub struct Inquiry {
    /// A key's alias, its hash or itself. `None` stands for the asker's own.
    pub(crate) key: Option<String>,
    /// As `/mcp` names it.
    pub(crate) tool: String,
    pub arguments: Option<Json>,
    pub end_user: Option<String>,
    /// Where the call comes from, if not from where the asker is.
    pub address: Option<IpAddr>,
}

impl Inquiry {
    pub fn new(key: Option<&str>, tool: &str) -> Inquiry {
        let key = key.map(str::to_owned);
        Inquiry { key, tool: tool.to_owned(), arguments: None, end_user: None, address: None }
    }
}

impl Admin {
    /// Reads what calls read, so it works while the database is away. Whoever is no admin may only ask about
    /// their own key, and learns nothing of what that cannot reach.
    pub fn explain(&self, access: &Access, inquiry: &Inquiry) -> Result<Explanation> {
        if inquiry.tool.is_empty() || inquiry.tool.len() > LONGEST_NAME {
            return Err(Error::malformed("`tool` must be a tool's name, as clients see it"));
        }
        if inquiry.arguments.as_ref().is_some_and(|arguments| arguments.kind() != Kind::Object) {
            return Err(Error::malformed("`arguments` must be a JSON object"));
        }
        let state = access.tenant().state();
        let is_reader = access.standing(state.policy())?.role().reads_everything();
        let subject = match inquiry.key.as_deref() {
            None => access.caller().subject.clone(),
            Some(word) => match state.policy().key_by_alias(word).and_then(|key| key.id.key()) {
                Some(hash) => Subject::Key(hash),
                None if word == MASTER_KEY_NAME => Subject::Master,
                None => Subject::Key(word.parse().unwrap_or_else(|_| KeyHash::of(word))),
            },
        };
        if !is_reader && subject != access.caller().subject {
            return Err(Error::only("an admin may ask about another key"));
        }
        let mut supposed = access.as_if(subject);
        if let Some(end_user) = &inquiry.end_user {
            supposed.set_end_user(end_user);
        }
        if let Some(address) = inquiry.address {
            if !is_reader {
                return Err(Error::only("an admin may ask about another address"));
            }
            let settings = self.gateway.settings();
            supposed.set_address(address, settings.internal_networks.iter().any(|it| it.contains(&address)));
        }
        Ok(toolyard_gateway::explain(
            &Arc::new(supposed),
            &inquiry.tool,
            inquiry.arguments.as_ref(),
            is_reader,
        ))
    }
}
