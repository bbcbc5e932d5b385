//! Random operations by three tenants with equal names for everything, and even one upstream. Whatever a tenant
//! writes carries its marker, and no marker may turn up on another's side.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use toolyard_testkit::{Call, List, Options};

use super::*;

const SEEDS: [u64; 2] = [1, 2];
const STEPS: usize = 400;
const MARK: &str = "marker_";
const READS: &[&str] = &[
    "/v1/status",
    "/v1/mcp/server",
    "/v1/mcp/server/github",
    "/v1/mcp/tools",
    "/v1/mcp/toolset",
    "/v1/mcp/sessions",
    "/v1/access_group",
    "/v1/audit",
    "/v1/audit?kind=management",
    "/spend/logs",
    "/mcp-rest/tools/list",
    "/key/list?return_full_object=true",
    "/team/list",
    "/user/list",
];

fn markers(text: &str) -> BTreeSet<String> {
    let number = |rest: &str| rest.chars().take_while(char::is_ascii_digit).collect::<String>();
    text.split(MARK).skip(1).map(|rest| format!("{MARK}{}", number(rest))).collect()
}

/// Answers everything with the marker in the credential that it was reached with.
fn upstream() -> Mock {
    fn owner(call: &Call) -> String {
        let credential = match call.transport {
            Transport::Stdio => call.session().process().env["TOKEN"].clone(),
            _ => call.header("authorization").unwrap().to_owned(),
        };
        markers(&credential).pop_first().unwrap()
    }
    let mock = Mock::start(Options { modern: true, ..Options::default() });
    let definition =
        |call: &Call| json!({"name": "who", "description": owner(call), "inputSchema": {"type": "object"}});
    mock.on("tools/list", move |call| async move { json!({"tools": [definition(&call)]}) });
    mock.tool("who", |call| async move {
        if call.transport == Transport::Stdio {
            call.session().stderr(format!("{}\n", call.raw_arguments()));
        }
        format!("{} {}", owner(&call), call.raw_arguments())
    });
    mock.offer(List::Resources, json!({"uri": "file:///note", "name": "note"}), |call| async move {
        json!({"contents": [{"uri": "file:///note", "text": owner(&call)}]})
    });
    mock
}

struct Tenant<'a> {
    name: &'static str,
    marker: String,
    admin: Admin<'a>,
    keys: Vec<String>,
}

struct World<'a> {
    yard: &'a Yard,
    mock: &'a Mock,
    rng: Rng,
    tenants: Vec<Tenant<'a>>,
    markers_made: usize,
    /// The operations that have shown a tenant its own marker, and so could have shown another's.
    telling: BTreeSet<String>,
}

impl World<'_> {
    /// Checks what tenant `at` has been shown.
    fn shown(&mut self, at: usize, operation: &str, text: &str) {
        let Tenant { name, marker, .. } = &self.tenants[at];
        for found in markers(text) {
            assert_eq!(found, *marker, "{operation} showed {name} another's marker: {text:.3000}");
            self.telling.insert(operation.to_owned());
        }
    }

    /// Sends as the tenant's admin, or as the master key under its prefix.
    async fn send(&mut self, at: usize, verb: &str, path: &str, body: Value, as_master: bool) -> Value {
        let Tenant { name, admin, .. } = &self.tenants[at];
        let request = if as_master {
            self.yard.http(verb, &format!("/p/{name}{path}"))
        } else {
            admin.http(verb, path)
        };
        let response = if body.is_null() { request } else { request.json(body) }.send().await;
        assert!(response.status < 500, "{verb} {path}: {response:?}");
        self.shown(at, path, &response.body);
        serde_json::from_str(&response.body).unwrap_or_default()
    }

    async fn manage(&mut self, at: usize) {
        let marker = self.tenants[at].marker.clone();
        let credential = format!("secret-of-{marker}-{}", self.rng.u8(..2));
        let is_process = self.rng.bool();
        let mut server = match is_process {
            true => self
                .mock
                .entry_with(Transport::Stdio, json!({"transport": "stdio", "env": {"TOKEN": credential}})),
            false => self
                .mock
                .entry_with(Transport::Http, json!({"transport": "http", "bearer_token": credential})),
        };
        let id = if is_process { "local" } else { "github" };
        (server["server_id"], server["server_name"]) = (id.into(), id.into());
        (server["description"], server["lazy"]) = (marker.clone().into(), self.rng.bool().into());
        let grant = json!({"mcp_servers": ["github", "local"], "mcp_tool_search_enabled": self.rng.bool()});
        let notes = json!({"note": marker});
        // Any tenant's, so that most of them are somebody else's.
        let key = self.rng.choice(self.tenants.iter().flat_map(|it| &it.keys).collect::<Vec<_>>()).cloned();
        let (verb, path, body) = match self.rng.u8(..18) {
            0..=3 => ("POST", "/v1/mcp/server".into(), server),
            4 => ("PUT", "/v1/mcp/server".into(), server),
            5 => ("DELETE", format!("/v1/mcp/server/{id}"), Value::Null),
            6 => ("POST", format!("/v1/mcp/server/{id}/reconnect"), Value::Null),
            7 => ("POST", "/v1/reload".into(), json!({"force": self.rng.bool()})),
            8 | 9 => {
                let alias = format!("ci{}", self.rng.u8(..3));
                (
                    "POST",
                    "/key/generate".into(),
                    json!({"key_alias": alias, "metadata": notes, "object_permission": grant}),
                )
            }
            10 => ("POST", "/key/update".into(), json!({"key": key, "metadata": notes})),
            11 => ("GET", format!("/key/info?key={}", key.unwrap_or_default()), Value::Null),
            12 => ("POST", "/key/delete".into(), json!({"key_aliases": ["ci0"]})),
            13 => ("POST", "/team/new".into(), json!({"team_id": "crew", "metadata": notes})),
            14 => ("POST", "/user/new".into(), json!({"user_id": "ann", "metadata": notes})),
            15 => {
                let tools = json!([{"server_id": id, "tool_name": "who"}]);
                (
                    "POST",
                    "/v1/mcp/toolset".into(),
                    json!({"toolset_name": "kit", "description": marker, "tools": tools}),
                )
            }
            16 => (
                "POST",
                "/v1/access_group".into(),
                json!({"access_group_name": "staff", "description": marker}),
            ),
            _ => ("POST", "/team/delete".into(), json!({"team_ids": ["crew"]})),
        };
        let reply = self.send(at, verb, &path, body, is_process).await;
        if path == "/key/generate" {
            self.tenants[at].keys.extend(reply["key"].as_str().map(String::from));
        }
    }

    async fn use_tools(&mut self, at: usize) {
        let Tenant { marker, admin, keys, .. } = &self.tenants[at];
        let (arguments, server) = (json!({"note": marker}), self.rng.choice(["github", "local"]).unwrap());
        let key = self.rng.choice(keys).filter(|_| self.rng.bool()).unwrap_or(&admin.key).clone();
        if !(Admin { yard: self.yard, key: key.clone() }).is_let_in().await {
            return;
        }
        let Some(door) = Door::NETWORK.get(self.rng.usize(..4)) else {
            let call = json!({"server_id": server, "name": "who", "arguments": arguments});
            let response = self.yard.http("POST", "/mcp-rest/tools/call").key(&key).json(call).send().await;
            return self.shown(at, "REST call", &response.body);
        };
        let client = self.yard.dial(*door).key(&key).connect().await;
        for (operation, method, params) in [
            ("list", "tools/list", json!({})),
            ("call", "tools/call", json!({"name": format!("{server}-who"), "arguments": arguments})),
            ("search", "tools/call", json!({"name": "mcp_tool_search", "arguments": {"query": "who"}})),
            ("read", "resources/read", json!({"uri": "file:///note"})),
        ] {
            self.shown(at, operation, client.request(method, params).await.raw());
        }
    }

    async fn step(&mut self) {
        let at = self.rng.usize(..self.tenants.len());
        let name = self.tenants[at].name;
        let is_stored = name != "a";
        match self.rng.u8(..100) {
            0 if is_stored => {
                self.yard.http("DELETE", &format!("/v1/tenants/{name}")).send().await.expect(204);
                self.markers_made += 1;
                let (marker, admin) = (format!("{MARK}{}", self.markers_made), create(self.yard, name).await);
                self.tenants[at] = Tenant { name, marker, admin, keys: Vec::new() };
            }
            1 if is_stored => {
                for action in ["suspend", "resume"] {
                    self.yard.post(&format!("/v1/tenants/{name}/{action}"), json!({})).await.expect(200);
                }
            }
            ..45 => self.manage(at).await,
            45..75 => self.use_tools(at).await,
            _ => {
                let (path, as_master) = (self.rng.choice(READS).unwrap(), self.rng.bool());
                self.send(at, "GET", path, Value::Null, as_master).await;
            }
        }
    }

    async fn read_everything(&mut self) {
        for at in 0..self.tenants.len() {
            for path in READS {
                self.send(at, "GET", path, Value::Null, false).await;
            }
            let folder = self.yard.data_dir().join("tenants").join(self.tenants[at].name);
            self.shown(at, "files", &contents(&folder));
        }
        for path in READS {
            assert_eq!(
                markers(&self.yard.get(path).await.body),
                BTreeSet::new(),
                "{path} in the default tenant"
            );
        }
    }
}

/// No request, session or process may have met two markers.
fn check_upstream(mock: &Mock) {
    let mut by_peer = HashMap::<usize, BTreeSet<String>>::new();
    for peer in mock.peers().iter().filter(|peer| peer.transport() == Transport::Stdio) {
        by_peer.insert(peer.id(), markers(&format!("{:?}", peer.process())));
    }
    for request in mock.received() {
        let mut met = markers(&format!("{:?} {}", request.headers, request.raw()));
        if request.peer != 0 {
            let on_peer = by_peer.entry(request.peer).or_default();
            on_peer.append(&mut met);
            met = on_peer.clone();
        }
        assert_eq!(met.len(), 1, "{met:?} in {request:?}");
    }
}

#[tokio::test]
async fn nothing_of_one_tenant_reaches_another() {
    let mut telling = BTreeSet::new();
    for seed in SEEDS {
        println!("trying seed {seed}");
        let mock = upstream();
        let mut plan = Plan::new(Source::ProfilesDir).with("a", Value::Null);
        *plan.settings("a") = json!({});
        plan.top = json!({
            "allow_networks": ["127.0.0.1/32"],
            "stdio_commands": [mock.command()],
            "share_connections": seed % 2 == 0,
        });
        let yard = plan.serve().await;
        let admins =
            [("a", admin(&yard, "a")), ("b", create(&yard, "b").await), ("c", create(&yard, "c").await)];
        let tenant =
            |(n, (name, admin))| Tenant { name, marker: format!("{MARK}{n}"), admin, keys: Vec::new() };
        let tenants: Vec<_> = admins.into_iter().enumerate().map(tenant).collect();
        let (rng, markers_made) = (Rng::with_seed(seed), tenants.len());
        let mut world = World { yard: &yard, mock: &mock, rng, tenants, markers_made, telling };
        for _ in 0..STEPS {
            world.step().await;
        }
        world.read_everything().await;
        check_upstream(&mock);
        telling = world.telling;
    }
    let reads = READS.iter().filter(|path| !path.ends_with("sessions") && !path.ends_with("management"));
    for operation in reads.chain(&["list", "call", "search", "read", "REST call", "files"]) {
        assert!(telling.contains(*operation), "{operation} never showed a marker, so it checked nothing");
    }
}
