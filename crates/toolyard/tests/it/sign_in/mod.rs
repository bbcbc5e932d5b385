//! People who sign in at their tenant's identity provider.

mod accounts;
mod browser;
mod console;
mod discovery;
mod keys;
mod rights;
mod sessions;
mod tenants;
mod tokens;

use toolyard_testkit::{
    Door, Http, HttpResponse, IdentityProvider, Mock, SigningKey, Transport, Value, Yard, eventually, json,
};

use crate::support::*;

struct Site {
    yard: Yard,
    provider: IdentityProvider,
    mock: Mock,
}

impl Site {
    /// The servers `up` and `other` have the tools `echo` and `push`. Everybody who signs in gets `up`.
    async fn start(jwt: Value) -> Site {
        Site::start_with(jwt, json!({})).await
    }

    async fn start_with(jwt: Value, server: Value) -> Site {
        let (provider, mock) = (IdentityProvider::start(), Mock::legacy());
        mock.echo("echo").echo("push");
        let yard = serve(config(&provider, &mock, jwt, server)).await;
        Site { yard, provider, mock }
    }

    async fn reload(&self, jwt: Value) {
        self.yard.rewrite_config(patient(config(&self.provider, &self.mock, jwt, json!({}))));
        self.yard.post("/v1/reload", json!({})).await.expect(200);
    }

    async fn tools(&self, claims: Value) -> Vec<String> {
        let listed = list(&self.yard, "/mcp", &self.provider.token(claims)).await.expect(200).reply();
        let names = listed.result()["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str());
        names.map(|name| name.unwrap().to_owned()).collect()
    }

    async fn status(&self, token: &str) -> u16 {
        list(&self.yard, "/mcp", token).await.status
    }
}

fn config(provider: &IdentityProvider, mock: &Mock, jwt: Value, server: Value) -> Value {
    let servers =
        json!({"up": mock.entry_with(Transport::Http, server), "other": mock.entry(Transport::Http)});
    json!({"mcp_servers": servers, "jwt": merged(granting(provider, "up"), jwt)})
}

fn granting(provider: &IdentityProvider, server: &str) -> Value {
    merged(provider.settings(), json!({"object_permission": {"mcp_servers": [server]}}))
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn rpc(yard: &Yard, path: &str, token: &str, method: &str, params: Value) -> Http {
    Http::post(yard.url(path), json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
        .key(token)
}

async fn list(yard: &Yard, path: &str, token: &str) -> HttpResponse {
    rpc(yard, path, token, "tools/list", json!({})).send().await
}

async fn call(yard: &Yard, token: &str, tool: &str) -> HttpResponse {
    rpc(yard, "/mcp", token, "tools/call", json!({"name": tool, "arguments": {}})).send().await
}
