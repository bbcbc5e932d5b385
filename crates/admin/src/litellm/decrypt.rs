//! Opens the values that LiteLLM encrypts: NaCl secret boxes, and AES-256-GCM behind a prefix.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use crypto_secretbox::aead::Aead;
use crypto_secretbox::{KeyInit, XSalsa20Poly1305};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::{digest, hmac};
use toolyard_wire::Secret;

const GCM_PREFIX: &str = "v2:gcm:";
const FIPS_LABEL: &[u8] = b"litellm-at-rest:aes-256-gcm:";
const BOX_NONCE: usize = 24;
const BOX_TAG: usize = 16;

/// Both ciphers are authenticated, so every key can simply be tried.
pub(super) struct Decrypter {
    keys: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Opened {
    Decrypted(String),
    /// It is no ciphertext, and LiteLLM uses such a value as it is.
    Plain,
    WrongKey,
}

impl Decrypter {
    pub(super) fn new(secrets: &[Secret]) -> Decrypter {
        let derive = |secret: &[u8]| {
            // In FIPS mode: one block of NIST SP 800-108's counter mode, with no context, for 256 bits.
            let block = [&1_u32.to_be_bytes()[..], FIPS_LABEL, &[0], &256_u32.to_be_bytes()].concat();
            let fips = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), &block);
            [digest::digest(&digest::SHA256, secret).as_ref().to_vec(), fips.as_ref().to_vec()]
        };
        Decrypter { keys: secrets.iter().flat_map(|secret| derive(secret.expose().as_bytes())).collect() }
    }

    pub(super) fn open(&self, value: &str) -> Opened {
        // Early versions wrote the standard alphabet.
        let decode = |text: &str| BASE64_URL_SAFE.decode(text.replace('+', "-").replace('/', "_")).ok();
        let plain = match value.strip_prefix(GCM_PREFIX) {
            Some(rest) => {
                decode(rest).and_then(|sealed| self.keys.iter().find_map(|key| open_gcm(key, &sealed)))
            }
            None => match decode(value).filter(|sealed| sealed.len() >= BOX_NONCE + BOX_TAG) {
                Some(sealed) => self.keys.iter().find_map(|key| open_box(key, &sealed)),
                None => return Opened::Plain,
            },
        };
        plain.and_then(|plain| String::from_utf8(plain).ok()).map_or(Opened::WrongKey, Opened::Decrypted)
    }
}

fn open_gcm(key: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, sealed) = sealed.split_first_chunk()?;
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).ok()?);
    key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut sealed.to_vec())
        .ok()
        .map(|plain| plain.to_vec())
}

fn open_box(key: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, sealed) = sealed.split_first_chunk::<BOX_NONCE>()?;
    XSalsa20Poly1305::new_from_slice(key).ok()?.decrypt(&(*nonce).into(), sealed).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `tök€n`, under `sk-salt-0123456789abcdef`. LiteLLM 1.114 wrote all but the last, which OpenSSL's KBKDF keyed.
    const SEALED: [&str; 4] = [
        "8uzUp_POpzFU3u7UN9TdZQ0RlW0DmbBbWy9mr9ymBCh6K7r-YDbJv4x3HvefWGx0",
        "jyNg+/uZcd3u/q/kT2BkSMIYtOdGCffap/v2zjM0KpN30NGQeQKtfcoi2yZR8Zum",
        "v2:gcm:vvi5_2-2HwV7ErfHb-UT9CoFzSduJB6qIR9-Ss6hwofTtExn",
        "v2:gcm:ssGS0hoknxCnFXeC9vnt-Rv-vDIsrCP4bejcvvSHROyVy7AS",
    ];

    #[test]
    fn each_form_opens_under_its_own_secret_alone() {
        let right = Decrypter::new(&["another".into(), "sk-salt-0123456789abcdef".into()]);
        for sealed in SEALED {
            assert_eq!(right.open(sealed), Opened::Decrypted("tök€n".into()), "{sealed}");
            assert_eq!(Decrypter::new(&["another".into()]).open(sealed), Opened::WrongKey);
        }
        assert_eq!(right.open("v2:gcm:AAAA"), Opened::WrongKey);
        assert_eq!(right.open("user:password"), Opened::Plain);
    }
}
