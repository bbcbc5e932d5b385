//! `/v1/accounts`, and LiteLLM's routes for a user's own credentials.

use std::time::Duration;

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use toolyard_admin::{AccountView, CLIENT_DOCUMENT_PATH, Error, Login, Result, Tokens};
use toolyard_gateway::{AccountKind, Owner};

use super::request::Call;
use super::{Routes, ok};
use crate::reply::{self, Rejection, Response};

const KEY: &str = "/v1/mcp/server/{id}/user-credential";
const TOKENS: &str = "/v1/mcp/server/{id}/oauth-user-credential";
const VARIABLES: &str = "/v1/mcp/server/{id}/user-env-vars";

pub(super) fn register(routes: &mut Routes<'_>) {
    routes.add(Method::GET, "/v1/accounts", list);
    routes.add(Method::POST, "/v1/accounts", finish);
    routes.add(Method::GET, "/v1/accounts/{server}", show);
    routes.add(Method::DELETE, "/v1/accounts/{server}", disconnect);
    routes.add(Method::POST, "/v1/accounts/{server}/login", begin);

    routes.add(Method::GET, "/v1/mcp/user-credentials", credentials);
    routes.add(Method::POST, KEY, store_key);
    routes.add(Method::DELETE, KEY, |call| forget(call, AccountKind::ApiKey));
    routes.add(Method::POST, TOKENS, store_tokens);
    routes.add(Method::DELETE, TOKENS, |call| forget(call, AccountKind::OAuth));
    routes.add(Method::GET, "/v1/mcp/server/{id}/oauth-user-credential/status", |call| {
        status(call, AccountKind::OAuth)
    });
    routes.add(Method::GET, VARIABLES, |call| status(call, AccountKind::Variables));
    routes.add(Method::POST, VARIABLES, store_variables);
    routes.add(Method::DELETE, VARIABLES, |call| forget(call, AccountKind::Variables));

    routes.table.add_public(CLIENT_DOCUMENT_PATH, |app| async move {
        let missing =
            || Rejection::detail(StatusCode::NOT_FOUND, "This document needs an HTTPS `public_url`");
        Ok(reply::json(StatusCode::OK, &app.admin.client_document().ok_or_else(missing)?))
    });
}

async fn list(call: Call) -> Result<Response> {
    let view = call.view().await?;
    ok(json!({"data": if call.flag("all") { view.all_accounts()? } else { view.accounts()? }}))
}

async fn show(call: Call) -> Result<Response> {
    ok(json!(call.view().await?.account(&call.param)?))
}

async fn begin(call: Call) -> Result<Response> {
    let login = Login {
        for_tenant: call.body.get("for_tenant")?.unwrap_or_default(),
        redirect_uri: call.body.get("redirect_uri")?,
    };
    ok(json!(call.admin().begin_connection(&call.access, &call.param, login).await?))
}

async fn finish(call: Call) -> Result<Response> {
    let callback: String = call.body.require("callback")?;
    let is_url = callback.trim().starts_with("http") || callback.trim().starts_with(['/', '?']);
    let query = callback.split_once('?').filter(|_| is_url).map_or(&*callback, |(_, query)| query);
    let query = query.trim().split('#').next().unwrap_or_default();
    ok(json!(call.admin().finish_connection(&call.access, query).await?))
}

async fn disconnect(call: Call) -> Result<Response> {
    let owner = call.query("owner").map(str::parse::<Owner>).transpose().map_err(Error::malformed)?;
    call.admin().disconnect(&call.access, &call.param, owner.as_ref(), None).await?;
    ok(json!({"server": call.param, "disconnected": true}))
}

async fn credentials(call: Call) -> Result<Response> {
    let accounts = call.view().await?.accounts()?;
    let describe = |account: &AccountView| {
        let kinds = [(AccountKind::OAuth, "oauth2"), (AccountKind::ApiKey, "byok")];
        let (_, name) = kinds.into_iter().find(|(kind, _)| account.stored.contains(kind))?;
        Some(json!({
            "server_id": account.server_id,
            "server_name": account.server_name,
            "alias": account.server_name,
            "credential_type": name,
            "has_credential": true,
            "expires_at": account.expires_at,
            "connected_at": account.connected_at,
        }))
    };
    ok(accounts.iter().filter_map(describe).collect::<Value>())
}

async fn store_key(call: Call) -> Result<Response> {
    let key: String = call.body.require("credential")?;
    if call.body.get::<bool>("save")? == Some(false) {
        return status(call, AccountKind::ApiKey).await;
    }
    as_litellm(&call.admin().store_api_key(&call.access, &call.param, &key).await?, AccountKind::ApiKey)
}

async fn store_tokens(call: Call) -> Result<Response> {
    let tokens = Tokens {
        access: call.body.require::<String>("access_token")?.into(),
        refresh: call.body.get::<String>("refresh_token")?.filter(|token| !token.is_empty()).map(Into::into),
        lifetime: call
            .body
            .get::<i64>("expires_in")?
            .map(|seconds| Duration::from_secs(seconds.max(0).unsigned_abs())),
    };
    let scopes: Vec<String> = call.body.get("scopes")?.unwrap_or_default();
    as_litellm(
        &call.admin().store_tokens(&call.access, &call.param, &tokens, &scopes).await?,
        AccountKind::OAuth,
    )
}

async fn store_variables(call: Call) -> Result<Response> {
    let values = call.body.require("values")?;
    as_litellm(
        &call.admin().store_variables(&call.access, &call.param, &values).await?,
        AccountKind::Variables,
    )
}

async fn forget(call: Call, kind: AccountKind) -> Result<Response> {
    call.admin().disconnect(&call.access, &call.param, None, Some(kind)).await?;
    status(call, kind).await
}

async fn status(call: Call, kind: AccountKind) -> Result<Response> {
    as_litellm(&call.view().await?.account(&call.param)?, kind)
}

fn as_litellm(account: &AccountView, kind: AccountKind) -> Result<Response> {
    let has_credential = account.stored.contains(&kind);
    ok(match kind {
        AccountKind::ApiKey => json!({"server_id": account.server_id, "has_credential": has_credential}),
        AccountKind::OAuth => json!({
            "server_id": account.server_id,
            "has_credential": has_credential,
            "expires_at": account.expires_at,
            "is_expired": account.expires_at.is_some_and(|end| end <= Timestamp::now()),
            "connected_at": account.connected_at,
        }),
        AccountKind::Variables => json!({
            "server_id": account.server_id,
            "server_name": account.server_name,
            "alias": account.server_name,
            "required": account.variables,
            "missing_count": account.variables.iter().filter(|variable| !variable.is_set).count(),
            "setup_url": null,
        }),
    })
}
