//! Users' own API keys and variables.
//!
//! Their OAuth tokens stay behind: refreshing one here could spend it under a LiteLLM that still runs.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use serde_json::Value;
use toolyard_auth::oauth::Tokens;
use toolyard_config::Server;
use toolyard_gateway::{ACCOUNT, Account, Owner};

use super::Translation;
use super::decrypt::Opened;
use super::source::{Row, USER_CREDENTIALS, USER_VARIABLES};
use crate::Object;

const UNSENDABLE: &str = "its value cannot be sent; its user stores it again";

impl Translation<'_> {
    pub(super) fn add_accounts(&mut self) {
        let stored = self.objects.iter().filter_map(|(object, _)| match object {
            Object::Server(server) => server.config(&self.config.settings).ok(),
            _ => None,
        });
        let in_file = self.config.tenants.iter().take(1).flat_map(|tenant| tenant.servers.iter().cloned());
        let servers: HashMap<_, _> = stored.chain(in_file).map(|it| (it.rules.id.to_string(), it)).collect();
        for (id, row) in
            [USER_CREDENTIALS, USER_VARIABLES].into_iter().flat_map(|table| self.source.rows(table))
        {
            let [user, server] = ["user_id", "server_id"].map(|column| row.text(column).unwrap_or_default());
            let account = servers.get(server).ok_or("its server is not imported").and_then(|server| {
                let account = self.account(row, server, Owner::User(user.into()))?;
                account.fits(server).then_some(account).ok_or("its server takes no such credential")
            });
            match account {
                Ok(account) => {
                    let changed = row.time("updated_at").ok().flatten().unwrap_or_default();
                    self.objects.push((Object::Account(account.imported(id, changed).into()), None));
                }
                Err(why) => self.report.leave_out(ACCOUNT, &format!("{user} on {server}"), why),
            }
        }
    }

    fn account(&self, row: &Row, server: &Server, owner: Owner) -> Result<Account, &'static str> {
        let sealed = row.text("values_b64").or(row.text("credential_b64")).unwrap_or_default();
        let plain = match self.source.decrypter.open(sealed) {
            Opened::Decrypted(plain) => Some(plain),
            // Early versions only encoded it.
            _ => BASE64_URL_SAFE.decode(sealed).ok().and_then(|bytes| String::from_utf8(bytes).ok()),
        };
        let plain = plain.ok_or("it does not decrypt; its user stores it again")?;
        if row.text("values_b64").is_some() {
            let mut values: BTreeMap<String, String> =
                serde_json::from_str(&plain).map_err(|_| UNSENDABLE)?;
            values.retain(|_, value| Tokens::fits_a_header(value));
            return Ok(Account::of_variables(server, owner, values));
        }
        if serde_json::from_str::<Value>(&plain).is_ok_and(|payload| payload["type"] == "oauth2") {
            return Err("OAuth tokens are not carried; its user signs in again");
        }
        Tokens::fits_a_header(plain.trim())
            .then(|| Account::of_api_key(server, owner, plain.trim()))
            .ok_or(UNSENDABLE)
    }
}
