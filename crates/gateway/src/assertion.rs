//! Signed statements of who makes a call, and the keys that sign them.
//!
//! The first keys are derived from the store's own secret, so every process has them without a write. A rotation
//! stores their successors, encrypted. The next key is published before it signs, so that neither a verifier's
//! cache nor a process that lags behind makes a rotation fail a call.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolyard_auth::{SigningKey, random_id};
use toolyard_config::Assertion;
use toolyard_policy::TenantId;
use toolyard_store::{Batch, Document, Position, Store};
use toolyard_wire::{Json, Object, meta};

use crate::approval::Person;
use crate::call::CallKind;
use crate::{Access, Gateway, Server, canonical};

/// The kind and the id of the default tenant's document that holds the keys.
pub const SIGNING_KEYS: &str = "signing_keys";

const META_KEY: &str = "dev.toolyard/assertion";
const DEFAULT_ISSUER: &str = "toolyard";
/// For clocks that differ, and processes that hear of a rotation late.
const MARGIN: Duration = Duration::from_mins(5);
const MOST_RETIRED: usize = 32;

pub(crate) struct SigningKeys {
    current: SigningKey,
    next: SigningKey,
    retired: Vec<Retired>,
    /// Of their document, once there is one.
    version: Option<Position>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Retired {
    public: Value,
    until: Timestamp,
}

impl SigningKeys {
    pub(crate) fn first(store: &Store) -> SigningKeys {
        let [current, next] =
            ["assertion 1", "assertion 2"].map(|label| SigningKey::derived(&store.sealing_key(), label));
        SigningKeys { current, next, retired: Vec::new(), version: None }
    }

    fn read(document: &Document) -> Option<SigningKeys> {
        let (current, next) = document.secrets.as_ref()?.expose().split_once(' ')?;
        Some(SigningKeys {
            current: SigningKey::import(current)?,
            next: SigningKey::import(next)?,
            retired: document.decode().ok()?,
            version: Some(document.version),
        })
    }

    fn still_published(&self) -> impl Iterator<Item = &Retired> {
        let now = Timestamp::now();
        self.retired.iter().filter(move |key| key.until > now)
    }
}

impl Gateway {
    /// The JWK set: the key that signs, the next one, and those whose assertions may still be alive.
    pub fn public_keys(&self) -> Json {
        let keys = self.common.signing_keys.load();
        let retired = keys.still_published().map(|key| Json::of(&key.public));
        let all: Vec<_> = [keys.current.public(), keys.next.public()].into_iter().chain(retired).collect();
        Object::new().with("keys", Json::array_of(&all)).into()
    }

    /// The write that makes the next key sign, and that key's id. It fails if another rotation gets in first.
    pub fn key_rotation(&self) -> Result<(Batch, String), toolyard_store::Error> {
        let keys = self.common.signing_keys.load();
        let until = Timestamp::now().checked_add(Assertion::LONGEST_TTL + MARGIN).unwrap_or(Timestamp::MAX);
        let outgoing = Retired { public: keys.current.public().decode().unwrap_or_default(), until };
        let retired: Vec<_> =
            [&outgoing].into_iter().chain(keys.still_published()).take(MOST_RETIRED).collect();
        let mut document = Document::new(TenantId::default().as_str(), SIGNING_KEYS, SIGNING_KEYS, &retired)?;
        let (current, next) = (keys.next.export(), SigningKey::random().export());
        document.secrets = Some(format!("{} {}", current.expose(), next.expose()).into());
        document.version = keys.version.unwrap_or_default();
        let write = if keys.version.is_some() { Batch::update } else { Batch::create };
        Ok((write(Batch::new(), document), keys.next.id().to_owned()))
    }

    /// Takes up what a rotation, in any process, has stored.
    pub fn adopt_signing_keys(&self, document: &Document) {
        match SigningKeys::read(document) {
            Some(keys) => self.common.signing_keys.store(Arc::new(keys)),
            None => {
                tracing::error!("this version cannot read the stored signing keys, so the earlier ones sign")
            }
        }
    }
}

/// Adds an assertion to one request. `params` are as the server will get them.
pub(crate) fn attach(
    wanted: &Assertion,
    access: &Access,
    server: &Server,
    kind: CallKind,
    params: &mut Object,
) {
    let (common, caller) = (&access.tenant.common, Person::of(access));
    let now = Timestamp::now().as_second().unsigned_abs();
    let team = access.standing(access.tenant.state().policy()).ok().and_then(|standing| {
        let name = params.str("name").or_else(|| params.str("uri")).unwrap_or_default();
        standing.acting_on(server.id(), &name).team().cloned()
    });
    let mut claims = Object::new()
        .with("iss", common.settings().public_url.as_deref().unwrap_or(DEFAULT_ISSUER))
        .with("aud", wanted.audience.as_str())
        .with("iat", now)
        .with("exp", now + wanted.ttl.as_secs())
        .with("jti", format!("{:032x}", random_id()))
        .with("tenant", access.caller.tenant.as_str())
        .with("key", caller.key.as_str())
        .with("key_alias", Json::of(&caller.key_alias))
        .with("user", Json::of(&caller.user))
        .with("team", Json::of(&team))
        .with("end_user", Json::of(&access.caller.end_user))
        .with("run", Json::of(&access.run().map(|run| run.id())))
        .with("server", server.name())
        .with("method", kind.method())
        .with("arguments_sha256", hex::encode(canonical::digest(params.present("arguments"))));
    let subject = match kind {
        CallKind::Tool => Some(("tool", "name")),
        CallKind::Prompt => Some(("prompt", "name")),
        CallKind::Resource => Some(("uri", "uri")),
        CallKind::PromptCompletion | CallKind::TemplateCompletion => None,
    };
    if let Some((claim, member)) = subject {
        claims.set(claim, Json::of(&params.str(member)));
    }
    let token = common.signing_keys.load().current.sign(&claims.into());
    meta::edit(params, |meta| meta.set(META_KEY, token));
}
