//! An OAuth authorization server for the mocks. It is strict: each code and refresh token works once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::Http;
use crate::mock::{HttpReply, Mock, Received};

type Form = HashMap<String, String>;

/// Whoever opens an authorization URL is approved at once, as its `login_hint` or else as `someone`. An access
/// token reads `at-PERSON-NUMBER-…`.
pub struct Authority {
    mock: Mock,
    ledger: Arc<Mutex<Ledger>>,
}

#[derive(Default)]
pub struct Ledger {
    /// In seconds; without one, an hour.
    pub lifetime: Option<u64>,
    /// The token endpoint answers 503.
    pub is_down: bool,
    /// A protected mock's tool `write` needs it.
    pub write_scope: Option<String>,
    /// Replaces members of the metadata.
    pub metadata: serde_json::Map<String, Value>,
    /// The access tokens that work, with their scopes.
    pub access_tokens: HashMap<String, String>,
    /// The refresh tokens that work, with their person and scopes.
    pub refresh_tokens: HashMap<String, (String, String)>,
    pub registrations: Vec<Value>,
    /// The form of each request to the token endpoint.
    pub token_requests: Vec<HashMap<String, String>>,
    pub revoked: HashSet<String>,
    codes: HashMap<String, Form>,
    issued: usize,
}

impl Authority {
    pub fn start() -> Authority {
        let (mock, ledger) = (Mock::legacy(), Arc::<Mutex<Ledger>>::default());
        let (origin, own) = (mock.origin(), ledger.clone());
        mock.intercept(move |request| Some(own.lock().answer(&origin, request)));
        Authority { mock, ledger }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.mock.origin())
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    /// How often the token endpoint was asked for this grant.
    pub fn count(&self, grant_type: &str) -> usize {
        self.ledger().token_requests.iter().filter(|form| form["grant_type"] == grant_type).count()
    }

    /// Makes `server` name this authority, and refuse requests without one of its tokens.
    pub fn protect(&self, server: &Mock) {
        let (ledger, issuer, origin) = (self.ledger.clone(), self.url(""), server.origin());
        server.intercept(move |request| {
            if request.path == "/metadata" {
                return Some(HttpReply::json(
                    200,
                    json!({"resource": origin, "authorization_servers": [issuer]}),
                ));
            }
            let (ledger, sent) = (ledger.lock(), request.header("authorization").unwrap_or_default());
            let refuse = |status, challenge: String| {
                Some(
                    HttpReply::json(status, json!({"sent": sent.replace("Bearer ", "")}))
                        .header("www-authenticate", challenge),
                )
            };
            let Some(scopes) = ledger.access_tokens.get(sent.trim_start_matches("Bearer ")) else {
                return refuse(401, format!(r#"Bearer scope="read", resource_metadata="{origin}/metadata""#));
            };
            let needed = ledger.write_scope.as_ref().filter(|_| request.message["params"]["name"] == "write");
            let lacking = needed.filter(|scope| !scopes.contains(*scope))?;
            refuse(403, format!(r#"Bearer error="insufficient_scope", scope="{lacking}""#))
        });
    }

    /// Opens an authorization URL as `person`, and gives the address that the browser is sent on to.
    pub async fn approve(&self, url: &str, person: &str) -> String {
        let response = Http::get(format!("{url}&login_hint={person}")).send().await.expect(302);
        response.header("location").expect("a redirect has a location").to_owned()
    }
}

impl Ledger {
    fn answer(&mut self, origin: &str, request: &Received) -> HttpReply {
        let form = |text: &str| form_urlencoded::parse(text.as_bytes()).into_owned().collect::<Form>();
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        match path {
            "/.well-known/oauth-authorization-server" => {
                let mut metadata = json!({
                    "issuer": origin,
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "registration_endpoint": format!("{origin}/register"),
                    "revocation_endpoint": format!("{origin}/revoke"),
                    "code_challenge_methods_supported": ["S256"],
                    "token_endpoint_auth_methods_supported": ["none", "client_secret_post"],
                    "authorization_response_iss_parameter_supported": true,
                });
                self.metadata.iter().for_each(|(name, value)| metadata[name] = value.clone());
                HttpReply::json(200, metadata)
            }
            "/register" => {
                self.registrations.push(Value::clone(&request.message));
                HttpReply::json(201, json!({"client_id": format!("client-{}", self.registrations.len())}))
            }
            "/authorize" => {
                let (asked, code) = (form(query), self.next("code", "for"));
                let mut back = form_urlencoded::Serializer::new(String::new());
                back.extend_pairs([("code", &*code), ("state", &*asked["state"]), ("iss", origin)]);
                let location = format!("{}?{}", asked["redirect_uri"], back.finish());
                self.codes.insert(code, asked);
                HttpReply::status(302).header("location", location)
            }
            "/token" => self.token(form(request.raw())),
            "/revoke" => {
                self.revoked.extend(form(request.raw()).remove("token"));
                HttpReply::status(200)
            }
            _ => HttpReply::status(404),
        }
    }

    fn token(&mut self, form: Form) -> HttpReply {
        self.token_requests.push(form.clone());
        if self.is_down {
            return HttpReply::status(503);
        }
        let field = |form: &Form, name: &str| form.get(name).cloned().unwrap_or_default();
        let granted = match &*form["grant_type"] {
            "authorization_code" => self.codes.remove(&form["code"]).and_then(|asked| {
                let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(field(&form, "code_verifier")));
                let agrees = ["redirect_uri", "resource", "client_id"]
                    .iter()
                    .all(|it| asked.get(*it) == form.get(*it));
                let person = asked.get("login_hint").map_or("someone", String::as_str).to_owned();
                (agrees && asked["code_challenge"] == challenge).then(|| (person, field(&asked, "scope")))
            }),
            "refresh_token" => self.refresh_tokens.remove(&form["refresh_token"]),
            _ if field(&form, "client_secret") != "the-client-secret" => None,
            _ => {
                Some((form.get("subject_token").unwrap_or(&form["client_id"]).clone(), field(&form, "scope")))
            }
        };
        let Some((person, scopes)) = granted else {
            return HttpReply::json(
                400,
                json!({"error": "invalid_grant", "error_description": format!("{form:?}")}),
            );
        };
        let (access, refresh) = (self.next("at", &person), self.next("rt", &person));
        self.access_tokens.insert(access.clone(), scopes.clone());
        self.refresh_tokens.insert(refresh.clone(), (person, scopes));
        let expires_in = self.lifetime.unwrap_or(3600);
        HttpReply::json(
            200,
            json!({"access_token": access, "token_type": "Bearer", "refresh_token": refresh, "expires_in": expires_in}),
        )
    }

    fn next(&mut self, kind: &str, person: &str) -> String {
        self.issued += 1;
        format!("{kind}-{person}-{}-hush", self.issued)
    }
}
