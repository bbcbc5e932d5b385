//! An OpenID provider that signs whatever a test wants signed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use crate::mock::{HttpReply, Mock, Received};

pub struct IdentityProvider {
    mock: Mock,
    state: Arc<Mutex<State>>,
}

#[derive(Clone)]
pub struct SigningKey {
    id: String,
    pair: Arc<EcdsaKeyPair>,
}

struct State {
    issuer: String,
    /// The first one signs.
    keys: Vec<SigningKey>,
    is_down: bool,
    /// By code: the PKCE challenge, and the ID token.
    codes: HashMap<String, (String, String)>,
    user_info: Value,
}

impl SigningKey {
    pub fn new(id: &str) -> SigningKey {
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).expect("a key");
        let pair = EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &SystemRandom::new()).expect("a key");
        SigningKey { id: id.to_owned(), pair: Arc::new(pair) }
    }

    pub fn public(&self) -> Value {
        let (x, y) = self.pair.public_key().as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.id, "x": BASE64.encode(x), "y": BASE64.encode(y)})
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_under(&json!({"alg": "ES256", "typ": "at+jwt", "kid": self.id}), claims)
    }

    pub fn sign_under(&self, header: &Value, claims: &Value) -> String {
        let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        let signature = self.pair.sign(&SystemRandom::new(), signed.as_bytes()).expect("a signature");
        format!("{signed}.{}", BASE64.encode(signature))
    }
}

impl IdentityProvider {
    pub const AUDIENCE: &str = "toolyard";

    pub fn start() -> IdentityProvider {
        let mock = Mock::legacy();
        let (issuer, keys) = (format!("{}/realm", mock.origin()), vec![SigningKey::new("first")]);
        let state = State { issuer, keys, is_down: false, codes: HashMap::new(), user_info: Value::Null };
        let state = Arc::new(Mutex::new(state));
        let answering = state.clone();
        mock.intercept(move |request| Some(answering.lock().answer(request)));
        IdentityProvider { mock, state }
    }

    pub fn issuer(&self) -> String {
        self.state.lock().issuer.clone()
    }

    /// The `jwt` section that leads here.
    pub fn settings(&self) -> Value {
        json!({"issuer": self.issuer(), "audience": IdentityProvider::AUDIENCE})
    }

    /// In seconds, as claims give it.
    pub fn now() -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970").as_secs()
    }

    /// Those of a good token for `ann`, with `changes`. A null removes a claim.
    pub fn claims(&self, changes: Value) -> Value {
        let expires = IdentityProvider::now() + 3600;
        let mut claims =
            json!({"iss": self.issuer(), "aud": IdentityProvider::AUDIENCE, "sub": "ann", "exp": expires});
        let members = claims.as_object_mut().expect("an object");
        members.extend(changes.as_object().cloned().unwrap_or_default());
        members.retain(|_, value| !value.is_null());
        claims
    }

    pub fn token(&self, changes: Value) -> String {
        self.key().sign(&self.claims(changes))
    }

    pub fn key(&self) -> SigningKey {
        self.state.lock().keys[0].clone()
    }

    /// Replaces the key set. The first key signs.
    pub fn publish(&self, keys: &[&SigningKey]) {
        self.state.lock().keys = keys.iter().copied().cloned().collect();
    }

    pub fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }

    pub fn set_user_info(&self, info: Value) {
        self.state.lock().user_info = info;
    }

    /// Those whose path holds `part`, such as `/keys`.
    pub fn requests(&self, part: &str) -> Vec<Received> {
        self.mock.received().into_iter().filter(|request| request.path.contains(part)).collect()
    }

    /// Signs somebody in at an authorization URL, and returns the URL to which their browser goes next.
    pub fn sign_in(&self, url: &str, changes: Value) -> String {
        let asked = pairs(url.split_once('?').expect("a query").1);
        assert_eq!((&*asked["response_type"], &*asked["code_challenge_method"]), ("code", "S256"));
        let mut claims = json!({"aud": asked["client_id"], "nonce": asked["nonce"]});
        claims.as_object_mut().expect("an object").extend(changes.as_object().cloned().unwrap_or_default());
        let (code, token) = (format!("code-{}", asked["state"]), self.token(claims));
        self.state.lock().codes.insert(code.clone(), (asked["code_challenge"].clone(), token));
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs([("code", &code), ("state", &asked["state"]), ("iss", &self.issuer())]);
        let redirect = &asked["redirect_uri"];
        format!("{redirect}{}{}", if redirect.contains('?') { '&' } else { '?' }, query.finish())
    }
}

impl State {
    fn answer(&mut self, request: &Received) -> HttpReply {
        let issuer = &self.issuer;
        let document = match request.path.as_str() {
            _ if self.is_down => return HttpReply::status(503),
            "/realm/.well-known/openid-configuration" => json!({
                "issuer": issuer,
                "jwks_uri": format!("{issuer}/keys"),
                "authorization_endpoint": format!("{issuer}/authorize"),
                "token_endpoint": format!("{issuer}/token"),
                "userinfo_endpoint": format!("{issuer}/me"),
                "authorization_response_iss_parameter_supported": true,
            }),
            "/realm/keys" => json!({"keys": self.keys.iter().map(SigningKey::public).collect::<Value>()}),
            "/realm/me" if !self.user_info.is_null() => self.user_info.clone(),
            "/realm/token" => {
                let form = pairs(request.message.raw());
                let challenge = BASE64.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
                match self.codes.remove(&form["code"]).filter(|(expected, _)| *expected == challenge) {
                    Some((_, token)) => {
                        json!({"access_token": "opaque", "token_type": "Bearer", "id_token": token})
                    }
                    None => return HttpReply::json(400, json!({"error": "invalid_grant"})),
                }
            }
            _ => return HttpReply::status(404),
        };
        HttpReply::json(200, document)
    }
}

fn pairs(query: &str) -> HashMap<String, String> {
    form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}
