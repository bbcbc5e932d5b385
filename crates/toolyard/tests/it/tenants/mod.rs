//! Tenants whose names for everything are equal, and who must never touch each other.

mod borders;
mod claims;
mod connections;
mod quotas;
mod random;
mod sharing;
mod sources;
mod stored;
mod wall;

use std::collections::BTreeMap;
use std::path::Path;

use toolyard_testkit::{
    Client, Door, Http, Launch, Mock, Peer, Transport, Value, Yard, eventually, json, process, until,
};

use crate::support::launch;

/// Where the files define their tenants.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Declared,
    ProfilesDir,
    HermesHome,
}

const SOURCES: [Source; 3] = [Source::Declared, Source::ProfilesDir, Source::HermesHome];

/// A gateway's files. Each tenant has an admin key, and a `TOKEN` among its variables.
struct Plan {
    source: Source,
    top: Value,
    /// Each tenant's settings and token.
    tenants: BTreeMap<&'static str, (Value, Option<String>)>,
}

impl Plan {
    fn new(source: Source) -> Plan {
        // Shown only if the test fails.
        println!("trying {source:?}");
        Plan { source, top: json!({}), tenants: BTreeMap::new() }
    }

    /// Tenants `a` and `b`, each with a server `github`.
    fn pair(source: Source, a: Value, b: Value) -> Plan {
        Plan::new(source).with("a", a).with("b", b)
    }

    fn with(mut self, tenant: &'static str, github: Value) -> Plan {
        self.tenants.insert(tenant, (json!({"mcp_servers": {"github": github}}), Some(token(tenant))));
        self
    }

    fn settings(&mut self, tenant: &str) -> &mut Value {
        &mut self.tenants.get_mut(tenant).unwrap().0
    }

    fn set_token(&mut self, tenant: &str, token: Option<&str>) {
        self.tenants.get_mut(tenant).unwrap().1 = token.map(String::from);
    }

    fn main_file(&self) -> &'static str {
        if self.source == Source::HermesHome { "hermes/config.yaml" } else { "toolyard.yaml" }
    }

    fn folder(&self, tenant: &str) -> String {
        match self.source {
            Source::Declared => format!("secrets/{tenant}"),
            Source::ProfilesDir => format!("profiles/{tenant}"),
            Source::HermesHome => format!("hermes/profiles/{tenant}"),
        }
    }

    fn write(&self, launch: &Launch) {
        let mut top = self.top.clone();
        for (name, (settings, token)) in &self.tenants {
            let (folder, mut settings) = (self.folder(name), settings.clone());
            let token = token.as_ref().map(|token| format!("TOKEN={token}\n")).unwrap_or_default();
            launch.write(&format!("{folder}/.env"), format!("{token}API_SERVER_KEY={}\n", admin_key(name)));
            if self.source == Source::Declared {
                settings["env_file"] = format!("{folder}/.env").into();
                settings["keys"]["admin"] = json!({"key": "${API_SERVER_KEY}", "role": "proxy_admin"});
                top["tenants"][name] = settings;
            } else {
                launch.write(&format!("{folder}/config.yaml"), settings);
            }
        }
        match self.source {
            Source::Declared => {}
            Source::ProfilesDir => top["profiles_dir"] = "profiles".into(),
            Source::HermesHome if top["gateway"]["multiplex_profiles"].is_null() => {
                top["gateway"]["multiplex_profiles"] = true.into();
            }
            Source::HermesHome => {}
        }
        launch.write(self.main_file(), top);
    }

    async fn serve(&self) -> Yard {
        self.serve_in(launch()).await
    }

    async fn serve_in(&self, launch: Launch) -> Yard {
        self.write(&launch);
        let config = if self.source == Source::HermesHome { "hermes" } else { self.main_file() };
        launch.arg("--config").arg(config).serve().await
    }
}

fn admin_key(tenant: &str) -> String {
    format!("sk-admin-of-{tenant}-0123456789")
}

fn token(tenant: &str) -> String {
    format!("token-of-{tenant}")
}

/// A tenant's admin.
struct Admin<'a> {
    yard: &'a Yard,
    key: String,
}

fn admin<'a>(yard: &'a Yard, tenant: &str) -> Admin<'a> {
    Admin { yard, key: admin_key(tenant) }
}

/// Makes a tenant over the API.
async fn create<'a>(yard: &'a Yard, tenant: &str) -> Admin<'a> {
    let made = yard.post("/v1/tenants", json!({"name": tenant})).await.expect(201).json();
    Admin { yard, key: made["admin_key"].as_str().unwrap().to_owned() }
}

impl Admin<'_> {
    fn http(&self, verb: &str, path: &str) -> Http {
        self.yard.http(verb, path).key(&self.key)
    }

    async fn get(&self, path: &str) -> Value {
        self.http("GET", path).send().await.expect(200).json()
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let response = self.http("POST", path).json(body).send().await;
        assert!((200..300).contains(&response.status), "{path}: {response:?}");
        response.json()
    }

    async fn is_let_in(&self) -> bool {
        self.http("GET", "/v1/status").send().await.status == 200
    }

    async fn client(&self, door: Door) -> Client {
        self.yard.dial(door).key(&self.key).connect().await
    }

    /// The reply of `github`'s tool `who`.
    async fn who(&self) -> Who {
        Who::of(&self.client(Door::LEGACY).await.call("github-who", json!({})).await.text())
    }

    async fn status(&self) -> Value {
        let all = self.get("/v1/status").await;
        let found = all["servers"].as_array().unwrap().iter().find(|server| server["name"] == "github");
        found.unwrap_or_else(|| panic!("github is not in {all}")).clone()
    }

    async fn wait_for_status(&self, wanted: &str) -> Value {
        eventually(wanted, async || Some(self.status().await).filter(|status| status["status"] == wanted))
            .await
    }

    async fn reload(&self, force: bool) -> Value {
        self.post("/v1/reload", json!({"force": force})).await
    }
}

/// The credential and the connection that a call arrived with.
#[derive(Debug, PartialEq)]
struct Who {
    token: String,
    peer: usize,
}

impl Who {
    fn of(text: &str) -> Who {
        let (peer, token) = text.split_once(' ').unwrap();
        Who { token: token.to_owned(), peer: peer.parse().unwrap() }
    }

    fn peer(&self, mock: &Mock) -> Peer {
        mock.peers().into_iter().find(|peer| peer.id() == self.peer).unwrap()
    }
}

/// A server with the tool `who`.
fn github() -> Mock {
    let mock = Mock::legacy();
    mock.tool("who", |call| async move {
        let token = match call.transport {
            Transport::Stdio => call.session().process().env.get("TOKEN").map(String::as_str),
            _ => call.header("authorization").and_then(|value| value.strip_prefix("Bearer ")),
        };
        format!("{} {}", call.peer, token.unwrap_or_default())
    });
    mock
}

/// An entry that hands the tenant's `TOKEN` to the server.
fn entry(mock: &Mock, transport: Transport) -> Value {
    entry_with(mock, transport, json!({}))
}

fn entry_with(mock: &Mock, transport: Transport, mut settings: Value) -> Value {
    match transport {
        Transport::Stdio => settings["env"]["TOKEN"] = "${TOKEN}".into(),
        _ => settings["headers"]["Authorization"] = "Bearer ${TOKEN}".into(),
    }
    mock.entry_with(transport, settings)
}

async fn wait_for_end(peer: &Peer) {
    until("the process to end", || !process::is_running(peer.process().pid)).await;
}

/// The text of every file beneath `folder`.
fn contents(folder: &Path) -> String {
    let read = |entry: std::fs::DirEntry| match std::fs::read(entry.path()) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => contents(&entry.path()),
    };
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(read).collect()
}
