//! The servers that a tenant's files define, kept apart by name.

use std::collections::HashMap;

use super::{Server, hashed_id};
use crate::Diagnostic;
use crate::read::{Field, Notes};

#[derive(Default)]
pub(crate) struct Roster {
    /// Each with a diagnostic that points at its entry.
    servers: Vec<(Server, Diagnostic)>,
    by_name: HashMap<String, usize>,
}

impl Roster {
    /// A later file's entry replaces an earlier one of the same name, as a whole.
    pub(crate) fn add(&mut self, server: Server, entry: &Field<'_>) {
        let place = entry.locate(Diagnostic::error("", ""));
        let index = *self.by_name.entry(server.rules.name.clone()).or_insert(self.servers.len());
        let Some(earlier) = self.servers.get_mut(index) else { return self.servers.push((server, place)) };
        if earlier.0 != server {
            entry.warn(format!("replaces the entry at {}", earlier.1.place()), "rename one to keep both");
        }
        *earlier = (server, place);
    }

    pub(crate) fn finish(self, notes: &Notes) -> Vec<Server> {
        let mut servers = Vec::with_capacity(self.servers.len());
        // Grants, paths and headers go by any of a server's words, some of them in any case.
        let mut owners: HashMap<String, String> = HashMap::new();
        for (mut server, place) in self.servers {
            let rules = &server.rules;
            let words = [rules.id.as_str(), &rules.name].into_iter().chain(rules.alias.as_deref());
            let words: Vec<_> = words.map(str::to_lowercase).collect();
            if let Some((word, owner)) = words.iter().find_map(|word| owners.get_key_value(word)) {
                let message = format!("`{word}` already stands for the server {owner}");
                let error =
                    Diagnostic { message, remedy: "give each its own name, alias and id".into(), ..place };
                server.connection = Err(error.to_string());
                server.rules.id = hashed_id(&format!("{}|{}", server.rules.id, server.rules.name)).into();
                server.rules.alias = None;
                server.document["server_id"] = server.rules.id.as_str().into();
                if server.enabled {
                    notes.add(error);
                }
            } else {
                owners.extend(words.into_iter().map(|word| (word, server.rules.name.clone())));
            }
            servers.push(server);
        }
        servers
    }
}
