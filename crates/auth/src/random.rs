//! Values that nobody can guess.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::{SecureRandom, SystemRandom};
use toolyard_wire::Secret;

/// A new key, in LiteLLM's form: `sk-` and 16 random bytes.
pub fn mint_key() -> Secret {
    format!("sk-{}", URL_SAFE_NO_PAD.encode(random_bytes::<16>())).into()
}

pub fn random_id() -> u128 {
    u128::from_le_bytes(random_bytes())
}

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}
