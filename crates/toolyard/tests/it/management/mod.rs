//! The management API, and the shorthand that its tests share.

/// Runs each `async fn(Site)` against one process on SQLite, and against two on PostgreSQL.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::management::Site::sqlite().await).await;
            })*
        }

        mod on_postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL: cargo xtask test-full"]
            async fn $test() {
                super::$test(crate::management::Site::postgres().await).await;
            })*
        }
    };
}

mod constraints;
mod every_route;
mod files;
mod lifecycle;
mod pins;
mod principals;
mod replicas;
mod rights;
mod servers;
mod tenants;

use toolyard_policy::KeyHash;
use toolyard_testkit::{Http, HttpResponse, List, MASTER_KEY, Mock, Reply, Value, Yard, eventually, json};

use crate::postgres::Database;
use crate::support::launch;

/// Gateways on one database. Dereferences to the first, which takes the edits.
struct Site {
    yards: Vec<Yard>,
    database: Option<Database>,
}

/// The management API and the tool routes of one gateway, under one key.
#[derive(Clone)]
struct Api {
    url: String,
    key: String,
}

/// The mocks are on loopback, which a tenant's admin may not otherwise point a server at.
fn trusting_loopback() -> Value {
    json!({"allow_networks": ["127.0.0.0/8"]})
}

impl Site {
    async fn sqlite() -> Site {
        Site { yards: vec![launch().config(trusting_loopback()).serve().await], database: None }
    }

    async fn postgres() -> Site {
        let database = Database::create().await;
        let start = || launch().config(trusting_loopback()).database_url(&database.url).serve();
        let (first, second) = tokio::join!(start(), start());
        Site { yards: vec![first, second], database: Some(database) }
    }

    fn master(&self) -> Api {
        master(&self.yards[0])
    }

    /// The same key on every gateway.
    fn everywhere(&self, api: &Api) -> Vec<Api> {
        self.yards.iter().map(|yard| master(yard).with(&api.key)).collect()
    }

    /// The rows of one of LiteLLM's tables, as JSON. SQLite has no such views.
    async fn table(&self, name: &str, condition: &str) -> Option<Vec<Value>> {
        let url = &self.database.as_ref()?.url;
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let query = format!(r#"SELECT to_jsonb(t)::text FROM "LiteLLM_{name}" t WHERE {condition}"#);
        let rows = client.query(&query, &[]).await.unwrap();
        Some(rows.iter().map(|row| serde_json::from_str(row.get(0)).unwrap()).collect())
    }
}

fn master(yard: &Yard) -> Api {
    Api { url: yard.url(""), key: MASTER_KEY.to_owned() }
}

impl Api {
    fn with(&self, key: &str) -> Api {
        Api { url: self.url.clone(), key: key.to_owned() }
    }

    fn under(&self, tenant: &str) -> Api {
        Api { url: format!("{}/p/{tenant}", self.url), key: self.key.clone() }
    }

    fn hash(&self) -> String {
        KeyHash::of(&self.key).to_string()
    }

    fn request(&self, verb: &str, path: &str) -> Http {
        Http::new(verb, format!("{}{path}", self.url)).key(&self.key)
    }

    async fn send(&self, verb: &str, path: &str, body: Value) -> HttpResponse {
        self.request(verb, path).json(body).send().await
    }

    async fn get(&self, path: &str) -> HttpResponse {
        self.request("GET", path).send().await
    }

    async fn delete(&self, path: &str) -> HttpResponse {
        self.request("DELETE", path).send().await
    }

    async fn post(&self, path: &str, body: Value) -> HttpResponse {
        self.send("POST", path, body).await
    }

    /// A GET that must succeed.
    async fn read(&self, path: &str) -> Value {
        self.get(path).await.expect(200).json()
    }

    /// A POST that must succeed.
    async fn ok(&self, path: &str, body: Value) -> Value {
        self.post(path, body).await.expect(200).json()
    }

    /// Returns the server's id.
    async fn register(&self, alias: &str, mock: &Mock, more: Value) -> String {
        let body =
            with(json!({"server_name": alias, "alias": alias, "transport": "http", "url": mock.url()}), more);
        text(&self.post("/v1/mcp/server", body).await.expect(201).json()["server_id"])
    }

    async fn edit(&self, server: &str, fields: Value) -> HttpResponse {
        self.send("PUT", "/v1/mcp/server", with(json!({"server_id": server}), fields)).await
    }

    async fn key(&self, fields: Value) -> Api {
        self.with(&text(&self.ok("/key/generate", fields).await["key"]))
    }

    async fn key_for(&self, servers: &[&str]) -> Api {
        self.key(granting(servers)).await
    }

    /// Returns the new tenant's admin.
    async fn tenant(&self, name: &str) -> Api {
        self.with(&text(
            &self.post("/v1/tenants", json!({"name": name})).await.expect(201).json()["admin_key"],
        ))
    }

    /// One JSON-RPC request to `/mcp`, with no handshake.
    async fn rpc(&self, method: &str, params: Value) -> HttpResponse {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        Http::post(format!("{}/mcp", self.url), request).header("x-litellm-api-key", &self.key).send().await
    }

    /// The prefixed names, sorted.
    async fn tools(&self) -> Vec<String> {
        column(&self.rpc("tools/list", json!({})).await.expect(200).reply().result()["tools"], "name")
    }

    async fn wait_for_tools(&self, expected: &[String]) {
        eventually(&format!("the tools {expected:?}"), async || {
            (self.tools().await == expected).then_some(())
        })
        .await;
    }

    async fn wait_for_status(&self, status: u16) {
        let listed = async || (self.rpc("tools/list", json!({})).await.status == status).then_some(());
        eventually(&format!("a listing to give {status}"), listed).await;
    }

    /// The text of a call over MCP, unless it is refused or fails.
    async fn call(&self, tool: &str, arguments: Value) -> Option<String> {
        let response = self.rpc("tools/call", json!({"name": tool, "arguments": arguments})).await;
        let reply = Some(response).filter(|response| response.status == 200)?.reply();
        reply.get("result").filter(|result| result["isError"] != true).map(|_| reply.text())
    }

    async fn rest_call(&self, server: &str, tool: &str, arguments: Value) -> HttpResponse {
        self.post("/mcp-rest/tools/call", json!({"server_id": server, "name": tool, "arguments": arguments}))
            .await
    }
}

/// A server without sessions, with the tools `add`, `multiply` and `fail`.
fn math() -> Mock {
    let mock = sessionless();
    type Operation = fn(i64, i64) -> i64;
    let tools: [(_, _, Operation); 2] =
        [("add", "Add two integers", |a, b| a + b), ("multiply", "Multiply two integers", |a, b| a * b)];
    for (name, description, operation) in tools {
        let definition = json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
        mock.offer(List::Tools, definition, move |call| async move {
            let number = |name: &str| call.arguments()[name].as_i64().unwrap();
            operation(number("a"), number("b")).to_string()
        });
    }
    mock.fixed("fail", Reply::failure("Error executing tool fail"));
    mock
}

fn sessionless() -> Mock {
    let mock = Mock::legacy();
    mock.set(|options| (options.sessions, options.get_stream) = (false, false));
    mock
}

/// The tools of [`math`] servers, sorted.
fn math_tools(aliases: &[&str]) -> Vec<String> {
    let mut names: Vec<_> = aliases
        .iter()
        .flat_map(|alias| ["add", "fail", "multiply"].map(|tool| format!("{alias}-{tool}")))
        .collect();
    names.sort();
    names
}

fn three_and_five() -> Value {
    json!({"a": 3, "b": 5})
}

fn granting(servers: &[&str]) -> Value {
    json!({"object_permission": {"mcp_servers": servers}})
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("expected a string, got {value}")).to_owned()
}

/// One text member of each row, sorted.
#[track_caller]
fn column(rows: &Value, name: &str) -> Vec<String> {
    let rows = rows.as_array().unwrap_or_else(|| panic!("expected a list, got {rows}"));
    let mut column: Vec<_> = rows.iter().map(|row| text(&row[name])).collect();
    column.sort();
    column
}

/// Asserts that `actual` has the members of `expected`, nulls included.
#[track_caller]
fn assert_has(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(name), Some(value), "`{name}` in {actual}");
    }
}

/// Asserts the status, and that the body has the shape of errors about keys, teams and users.
#[track_caller]
fn typed(response: HttpResponse, status: u16) -> String {
    let error = &response.expect(status).json()["error"];
    assert_eq!((text(&error["code"]), error["type"].is_string()), (status.to_string(), true));
    text(&error["message"])
}

/// As [`typed`], for the shape of errors about servers, toolsets and tenants.
#[track_caller]
fn sentence(response: HttpResponse, status: u16) -> String {
    text(&response.expect(status).json()["detail"]["error"])
}

/// As [`typed`], for a request that does not validate.
#[track_caller]
fn malformed(response: HttpResponse) -> String {
    text(&response.expect(422).json()["detail"][0]["msg"])
}
