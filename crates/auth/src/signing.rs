//! Signatures that others check: on JWTs, and on webhooks.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::signature::{Ed25519KeyPair, KeyPair};
use ring::{digest, hmac};
use toolyard_wire::{Json, Object, Secret};

use crate::random::random_bytes;

/// An Ed25519 key that signs JWTs.
pub struct SigningKey {
    seed: [u8; 32],
    pair: Ed25519KeyPair,
    id: String,
    /// The first part of each of its tokens.
    header: String,
}

impl SigningKey {
    pub fn random() -> SigningKey {
        SigningKey::from_seed(random_bytes())
    }

    /// The same key for the same `secret` and `label`. It reveals nothing of `secret`.
    pub fn derived(secret: &[u8; 32], label: &str) -> SigningKey {
        let mut seed = [0; 32];
        seed.copy_from_slice(mac(secret, label.as_bytes()).as_ref());
        SigningKey::from_seed(seed)
    }

    /// Reads what [`SigningKey::export`] wrote.
    pub fn import(text: &str) -> Option<SigningKey> {
        URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok().map(SigningKey::from_seed)
    }

    pub fn export(&self) -> Secret {
        URL_SAFE_NO_PAD.encode(self.seed).into()
    }

    fn from_seed(seed: [u8; 32]) -> SigningKey {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed");
        let thumbprint = digest::digest(&digest::SHA256, public_members(&pair).to_json().as_bytes());
        let id = URL_SAFE_NO_PAD.encode(thumbprint);
        let header = Object::new().with("alg", "EdDSA").with("typ", "JWT").with("kid", id.as_str());
        SigningKey { seed, pair, id, header: URL_SAFE_NO_PAD.encode(header.to_json().as_bytes()) }
    }

    /// Its RFC 7638 thumbprint.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The public half, as a JWK.
    pub fn public(&self) -> Json {
        public_members(&self.pair).with("kid", self.id()).with("alg", "EdDSA").with("use", "sig").into()
    }

    pub fn sign(&self, claims: &Json) -> String {
        let signed = format!("{}.{}", self.header, URL_SAFE_NO_PAD.encode(claims.as_bytes()));
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.pair.sign(signed.as_bytes())))
    }
}

/// In the order that a thumbprint needs.
fn public_members(pair: &Ed25519KeyPair) -> Object {
    Object::new()
        .with("crv", "Ed25519")
        .with("kty", "OKP")
        .with("x", URL_SAFE_NO_PAD.encode(pair.public_key()))
}

/// The `webhook-signature` header of Standard Webhooks. A secret is its own bytes, unless it is `whsec_` and base64.
pub fn webhook_signature(secret: &Secret, id: &str, timestamp: i64, body: &str) -> String {
    let decoded = secret.expose().strip_prefix("whsec_").and_then(|key| STANDARD.decode(key).ok());
    let key = decoded.as_deref().unwrap_or(secret.expose().as_bytes());
    format!("v1,{}", STANDARD.encode(mac(key, format!("{id}.{timestamp}.{body}").as_bytes())))
}

fn mac(key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)
}
