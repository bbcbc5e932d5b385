//! State that a client carries for us, and can neither read nor change.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};

use crate::random::random_bytes;

/// The first byte of a token, so that a later format or key can be told from this one.
const FORMAT: u8 = 1;
const SALT_LEN: usize = 16;

/// Seals and opens tokens under one key.
pub struct Sealer(Prk);

impl Sealer {
    pub fn new(key: &[u8; 32]) -> Sealer {
        Sealer(Salt::new(HKDF_SHA256, b"toolyard token").extract(key))
    }

    /// A URL-safe token that opens only with the same `context`: its purpose, and whatever it is bound to.
    pub fn seal(&self, context: &[&[u8]], contents: &[u8]) -> String {
        let salt = random_bytes::<SALT_LEN>();
        let mut sealed = contents.to_vec();
        let (key, nonce) = self.one_time_key(&salt);
        key.seal_in_place_append_tag(nonce, joined(context), &mut sealed).expect("a token is under 256 GiB");
        URL_SAFE_NO_PAD.encode([&[FORMAT][..], &salt, &sealed].concat())
    }

    pub fn open(&self, context: &[&[u8]], token: &str) -> Option<Vec<u8>> {
        let token = URL_SAFE_NO_PAD.decode(token).ok()?;
        let (salt, sealed) = token.strip_prefix(&[FORMAT])?.split_at_checked(SALT_LEN)?;
        let (key, nonce) = self.one_time_key(salt);
        key.open_in_place(nonce, joined(context), &mut sealed.to_vec()).ok().map(|contents| contents.to_vec())
    }

    /// A key for each token, so that no number of tokens makes a repeated nonce likely.
    fn one_time_key(&self, salt: &[u8]) -> (LessSafeKey, Nonce) {
        let info = [salt];
        let key = self.0.expand(&info, &CHACHA20_POLY1305).expect("one key is within HKDF's length");
        (LessSafeKey::new(key.into()), Nonce::assume_unique_for_key([0; NONCE_LEN]))
    }
}

/// Each part after its length, so that no two lists read the same.
fn joined(context: &[&[u8]]) -> Aad<Vec<u8>> {
    Aad::from(context.iter().flat_map(|part| [&(part.len() as u64).to_le_bytes(), *part].concat()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_opens_only_whole_and_in_its_own_context() {
        let sealer = Sealer::new(&[1; 32]);
        let token = sealer.seal(&[b"ab", b"c"], b"state");
        assert_eq!(sealer.open(&[b"ab", b"c"], &token).as_deref(), Some(&b"state"[..]));
        assert_eq!(sealer.open(&[b"a", b"bc"], &token), None);
        assert_eq!(Sealer::new(&[2; 32]).open(&[b"ab", b"c"], &token), None);
        for at in 0..token.len() {
            assert_eq!(sealer.open(&[b"ab", b"c"], &token[..at]), None);
            let other = if &token[at..=at] == "A" { "B" } else { "A" };
            assert_eq!(sealer.open(&[b"ab", b"c"], &[&token[..at], other, &token[at + 1..]].concat()), None);
        }
    }
}
