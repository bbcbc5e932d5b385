//! `/key/…`

use std::borrow::Cow;
use std::sync::Arc;

use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use toolyard_admin::{Error, ErrorKind, Issued, Result, Secrecy, View, notes};
use toolyard_policy::{KeyHash, Principal, PrincipalId};

use super::principal::{apply, duration};
use super::request::{Body, Call};
use super::{Routes, merged, ok};
use crate::reply::Response;

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "/key/generate", generate);
    routes.add(Method::POST, "/key/update", update);
    routes.add(Method::GET, "/key/info", info);
    routes.add(Method::GET, "/key/list", list);
    routes.add(Method::POST, "/key/delete", delete);
    routes.add(Method::POST, "/key/block", |call| set_blocked(call, true));
    routes.add(Method::POST, "/key/unblock", |call| set_blocked(call, false));
    routes.add(Method::POST, "/key/regenerate", regenerate);
    routes.add(Method::POST, "/key/{key}/regenerate", regenerate);
}

async fn generate(call: Call) -> Result<Response> {
    let secrecy = secrecy(&call.body, "key")?;
    let issued = call.admin().issue_key(&call.access, &secrecy, &|key| apply(&call.body, key)).await?;
    ok(issued_row(&call, &issued))
}

async fn regenerate(call: Call) -> Result<Response> {
    let token = match call.query("key").or(Some(&*call.param).filter(|param| !param.is_empty())) {
        Some(token) => token.to_owned(),
        None => call.body.require("key")?,
    };
    let mut secrecy = secrecy(&call.body, "new_key")?;
    secrecy.grace = duration(&call.body, "grace_period")?;
    let id = by_token(&token);
    let issued =
        call.admin().regenerate_key(&call.access, &id, &secrecy, &|key| apply(&call.body, key)).await?;
    ok(issued_row(&call, &issued))
}

async fn update(call: Call) -> Result<Response> {
    let token = call.body.get::<String>("key")?;
    let id = match (&token, call.body.get::<String>("key_alias")?) {
        (Some(token), _) => by_token(token),
        (None, Some(alias)) => call.view().await?.key_by_alias(&alias)?,
        (None, None) => return Err(Error::malformed("`key` or `key_alias` is required")),
    };
    let key = call.admin().update_principal(&call.access, &id, &|key| apply(&call.body, key)).await?;
    ok(merged(json!({"key": token.unwrap_or_else(|| id.to_string())}), call.row(&key)))
}

async fn set_blocked(call: Call, blocked: bool) -> Result<Response> {
    let token: String = call.body.require("key")?;
    if !token.starts_with("sk-") && token.parse::<KeyHash>().is_err() {
        return Err(Error::invalid("Invalid key format: send the key, which starts with `sk-`, or its hash"));
    }
    ok(call.row(&*call.set_blocked(&by_token(&token), blocked).await?))
}

async fn delete(call: Call) -> Result<Response> {
    let listed = |name| call.body.get::<Vec<String>>(name).map(|list| list.filter(|list| !list.is_empty()));
    let (sent, ids): (_, Result<Vec<_>>) = match (listed("keys")?, listed("key_aliases")?) {
        (Some(tokens), _) => (json!(tokens), Ok(tokens.iter().map(|token| by_token(token)).collect())),
        (None, Some(aliases)) => {
            let view = call.view().await?;
            (json!(aliases), aliases.iter().map(|alias| view.key_by_alias(alias)).collect())
        }
        (None, None) => return Err(Error::malformed("`keys` or `key_aliases` is required")),
    };
    call.admin().delete_principals(&call.access, &ids?).await?;
    ok(json!({"deleted_keys": sent}))
}

async fn info(call: Call) -> Result<Response> {
    let view = call.view().await?;
    let own = view.standing()?.key().map(|key| key.id.to_string());
    let token = call.query("key").or(own.as_deref());
    let token =
        token.ok_or_else(|| Error::new(ErrorKind::NotFound, "The master key has no row; give `key`"))?;
    let id = by_token(token);
    let mut info = match view.principal(&id) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            with_status(&call, &view.deleted_key(&id).await?, true)
        }
        found => with_status(&call, &*found?, false),
    };
    info.as_object_mut().map(|info| info.shift_remove("token"));
    ok(json!({"key": token, "info": info}))
}

async fn list(call: Call) -> Result<Response> {
    let (view, page) = (call.view().await?, call.page("size", 10)?);
    let status = call.query("status");
    if status.is_some_and(|status| !["active", "expired", "revoked", "deleted"].contains(&status)) {
        return Err(Error::invalid("`status` must be active, expired, revoked or deleted"));
    }
    refuse_others(&call, &view)?;
    let deleted = if status == Some("deleted") { Some(view.deleted_keys().await?) } else { None };
    let mut keys =
        deleted.as_ref().map_or_else(|| view.principals("key"), |keys| Ok(keys.iter().collect()))?;
    let hash = call.query("key_hash").map(by_token);
    keys.retain(|key| {
        call.selects("user_id", key.user.as_deref())
            && call.selects("team_id", key.team.as_deref())
            && call.selects("organization_id", key.organization.as_deref())
            && call.selects("key_alias", key.alias.as_deref())
            && call.selects("status", Some(status_of(key, deleted.is_some())))
            && hash.as_ref().is_none_or(|hash| *hash == key.id)
    });
    sort(&call, &mut keys)?;
    let show = |key: &&Arc<Principal>| match call.flag("return_full_object") {
        true => with_status(&call, key, deleted.is_some()),
        false => key.id.to_string().into(),
    };
    ok(json!({
        "keys": page.of(&keys).iter().map(show).collect::<Value>(),
        "total_count": keys.len(),
        "current_page": page.number,
        "total_pages": page.count(keys.len()),
    }))
}

/// Asking for the keys of a user or a team that the caller may not read is refused, and not merely empty.
fn refuse_others(call: &Call, view: &View<'_>) -> Result<()> {
    let user = call
        .query("user_id")
        .filter(|_| call.query("team_id").is_none())
        .map(|id| PrincipalId::User(id.into()));
    let owners = user.into_iter().chain(call.query("team_id").map(|id| PrincipalId::Team(id.into())));
    let mut refusals = owners.filter_map(|owner| view.principal(&owner).err());
    refusals.find(|error| error.kind() == ErrorKind::Forbidden).map_or(Ok(()), Err)
}

/// The notes that keys are sorted by. Every key's are read for each page, so the rest is passed over.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Sortable<'a> {
    #[serde(borrow)]
    created_at: Cow<'a, str>,
    #[serde(borrow)]
    updated_at: Cow<'a, str>,
    #[serde(borrow)]
    key_name: Cow<'a, str>,
}

impl Sortable<'_> {
    fn of(key: &Principal) -> Sortable<'_> {
        serde_json::from_str(key.details.text()).unwrap_or_default()
    }
}

fn sort(call: &Call, keys: &mut [&Arc<Principal>]) -> Result<()> {
    let text = |text: Option<&str>| (0, text.unwrap_or_default().to_owned());
    // The bits of a number that is not negative sort as the number does.
    let amount = |amount: f64| (amount.to_bits(), String::new());
    match call.query("sort_by").unwrap_or("created_at") {
        "created_at" => keys.sort_by_cached_key(|&key| Sortable::of(key).created_at),
        "updated_at" => keys.sort_by_cached_key(|&key| Sortable::of(key).updated_at),
        "key_name" => keys.sort_by_cached_key(|&key| Sortable::of(key).key_name),
        "token" => keys.sort_by_key(|key| key.id.clone()),
        "key_alias" => keys.sort_by_cached_key(|key| text(key.alias.as_deref())),
        "user_id" => keys.sort_by_cached_key(|key| text(key.user.as_deref())),
        "team_id" => keys.sort_by_cached_key(|key| text(key.team.as_deref())),
        "expires" => keys.sort_by_key(|key| key.expires.unwrap_or(Timestamp::MAX)),
        "spend" => keys.sort_by_cached_key(|key| amount(call.access.tenant().spent(key))),
        "max_budget" => keys.sort_by_cached_key(|key| amount(key.limits.budget.unwrap_or(f64::INFINITY))),
        _ => {
            return Err(Error::invalid(
                "`sort_by` must be created_at, updated_at, key_name, token, key_alias, user_id, team_id, expires, \
                 spend or max_budget",
            ));
        }
    }
    match call.query("sort_order").unwrap_or("desc").to_ascii_lowercase().as_str() {
        "asc" => {}
        "desc" => keys.reverse(),
        _ => return Err(Error::invalid("`sort_order` must be asc or desc")),
    }
    Ok(())
}

/// From a key's secret or its hash.
pub(super) fn by_token(token: &str) -> PrincipalId {
    PrincipalId::Key(token.parse().unwrap_or_else(|_| KeyHash::of(token)))
}

pub(super) fn secrecy(body: &Body, name: &str) -> Result<Secrecy> {
    let mut secrecy = Secrecy::default();
    body.set_text(name, &mut secrecy.chosen)?;
    Ok(secrecy)
}

pub(super) fn issued_row(call: &Call, Issued { secret, key, .. }: &Issued) -> Value {
    let duration = call.body.0.get("duration");
    merged(
        json!({"key": secret.expose(), "token_id": key.id.to_string(), "duration": duration}),
        call.row(key),
    )
}

fn with_status(call: &Call, key: &Principal, is_deleted: bool) -> Value {
    let kept = notes(&key.details);
    let deletion = json!({"deleted_at": kept.get("deleted_at"), "deleted_by": kept.get("deleted_by")});
    merged(
        merged(call.row(key), json!({"status": status_of(key, is_deleted)})),
        is_deleted.then_some(deletion),
    )
}

fn status_of(key: &Principal, is_deleted: bool) -> &'static str {
    match key {
        _ if is_deleted => "deleted",
        key if key.blocked => "revoked",
        key if key.is_expired(Timestamp::now()) => "expired",
        _ => "active",
    }
}

impl Call {
    pub(super) async fn set_blocked(&self, id: &PrincipalId, blocked: bool) -> Result<Arc<Principal>> {
        let edit = |principal: &mut Principal| {
            principal.blocked = blocked;
            Ok(())
        };
        self.admin().update_principal(&self.access, id, &edit).await
    }
}
