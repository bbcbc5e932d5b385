//! Trying a tool from the console, as oneself or as another key.

use std::sync::Arc;

use serde_json::json;
use toolyard_gateway::{Access, Call, CallError, Door, Entry, MASTER_KEY_NAME, Reply, list};
use toolyard_policy::{PrincipalId, Scope, ServerId, Subject};
use toolyard_upstream::ListKind;
use toolyard_wire::Json;

use crate::error::require_admin;
use crate::{Admin, Error, ErrorKind, Result};

impl Admin {
    /// Calls the tool that `server` offers under the full name `tool`, on the one path of a call.
    ///
    /// With `as_key`, an alias or a hash, the call is that key's: its grant decides, and it pays. Only an admin may,
    /// and only with a tool that the admin could call too, so nobody reaches more this way. The record names both.
    pub async fn try_tool(
        &self,
        access: &Access,
        as_key: Option<&str>,
        server: &ServerId,
        tool: &str,
        arguments: Json,
    ) -> Result<Result<Reply, CallError>> {
        let mut call = Call::tool(tool, Some(arguments));
        let mut caller = access.clone();
        caller.narrow(Scope::Server(server.clone()));
        if let Some(word) = as_key {
            require_admin(access, "act as another key")?;
            let key = key_named(access, word)?;
            let own = list(&Arc::new(caller), ListKind::Tools).await?;
            if !own.entries().any(|entry: Entry<'_>| entry.name() == tool) {
                let why = "You may act as another key only with a tool that your own is offered now";
                return Err(Error::new(ErrorKind::Forbidden, why));
            }
            caller = access.as_if(key.key().map_or(Subject::Open, Subject::Key));
            caller.door = Door::Console;
            caller.narrow(Scope::Server(server.clone()));
            let state = access.tenant().full_state();
            let is_personal = state.server_by_id(server).is_some_and(|it| it.config().takes_accounts());
            if is_personal && caller.owner()? != access.owner()? {
                let why = "Each user has their own account at this server, and only they may use it. Call as yourself";
                return Err(Error::new(ErrorKind::Forbidden, why));
            }
            call.metadata = Some(self.note_acting(access, &key)?);
        }
        caller.standing(caller.tenant().state().policy())?.route("POST", "/mcp")?;
        Ok(toolyard_gateway::call(&Arc::new(caller), call).await)
    }

    /// Records that `access` acts as `key`, and returns who that is, for the record of the call.
    fn note_acting(&self, access: &Access, key: &PrincipalId) -> Result<Json> {
        let state = access.tenant().state();
        let standing = access.standing(state.policy())?;
        let (own, alias) = standing
            .key()
            .map_or((MASTER_KEY_NAME.to_owned(), None), |it| (it.id.to_string(), it.alias.clone()));
        self.note(access, "key.act_as", &key.to_string());
        Ok(json!({"acted_by": own, "acted_by_alias": alias}).into())
    }
}

fn key_named(access: &Access, word: &str) -> Result<PrincipalId> {
    let state = access.tenant().state();
    let by_hash = || state.policy().principal(&PrincipalId::Key(word.parse().ok()?));
    let key = state.policy().key_by_alias(word).or_else(by_hash);
    key.map(|key| key.id.clone())
        .ok_or_else(|| Error::invalid("No key has that name or hash. Choose one from the list"))
}
