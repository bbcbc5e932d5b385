//! The data key, which never changes, and its wrapping under the operator's secret, which may.

use std::num::NonZeroU32;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use ring::{hmac, pbkdf2};
use toolyard_wire::Secret;

use crate::db::Sql;
use crate::error::{Error, ErrorKind, Result};
use crate::schema;

const SETTING: &str = "data key";
const SALT_LEN: usize = 16;
const ROUNDS: NonZeroU32 = NonZeroU32::new(20_000).expect("not zero");

pub(crate) struct Keys {
    data: [u8; 32],
    documents: LessSafeKey,
}

impl Keys {
    pub(crate) fn load_or_create(sql: &mut dyn Sql, secret: &Secret) -> Result<Keys> {
        let Some(stored) = schema::setting(sql, SETTING)? else {
            let keys = Keys::new(random()?)?;
            keys.wrap(sql, secret)?;
            return Ok(keys);
        };
        let (salt, wrapped) = stored.split_at(SALT_LEN.min(stored.len()));
        let data = open(&wrapping_key(secret, salt)?, SETTING, wrapped).and_then(|data| data.try_into().ok());
        Keys::new(data.ok_or_else(|| {
            Error::new(
                ErrorKind::WrongSecret,
                "the database was encrypted under another secret; set TOOLYARD_SECRET_KEY to the one in use \
                 before (the earlier LITELLM_SALT_KEY or master key, if it was never set)",
            )
        })?)
    }

    fn new(data: [u8; 32]) -> Result<Keys> {
        Ok(Keys { data, documents: cipher(&derive(&data, "documents"))? })
    }

    /// Stores the data key so that `secret`, and no earlier one, unwraps it.
    pub(crate) fn wrap(&self, sql: &mut dyn Sql, secret: &Secret) -> Result<()> {
        if secret.expose().is_empty() {
            return Err(Error::invalid("the secret that encrypts the database is empty"));
        }
        let salt: [u8; SALT_LEN] = random()?;
        let wrapped = seal(&wrapping_key(secret, &salt)?, SETTING, &self.data)?;
        schema::set_setting(sql, SETTING, &[&salt[..], &wrapped].concat())
    }

    pub(crate) fn derive(&self, purpose: &str) -> [u8; 32] {
        derive(&self.data, purpose)
    }

    /// `owner` is a document's tenant, kind and id: the result is useless in any other row.
    pub(crate) fn encrypt(&self, owner: [&str; 3], secrets: &Secret) -> Result<Vec<u8>> {
        seal(&self.documents, &owner.join("\0"), secrets.expose().as_bytes())
    }

    pub(crate) fn decrypt(&self, owner: [&str; 3], sealed: &[u8]) -> Option<Secret> {
        String::from_utf8(open(&self.documents, &owner.join("\0"), sealed)?).ok().map(Secret::from)
    }
}

fn derive(data: &[u8; 32], purpose: &str) -> [u8; 32] {
    let mut key = [0; 32];
    key.copy_from_slice(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, data), purpose.as_bytes()).as_ref());
    key
}

fn wrapping_key(secret: &Secret, salt: &[u8]) -> Result<LessSafeKey> {
    let mut key = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, secret.expose().as_bytes(), &mut key);
    cipher(&key)
}

fn cipher(key: &[u8; 32]) -> Result<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, key).map(LessSafeKey::new).map_err(|_| Error::internal("unusable AES key"))
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::internal("the system gave no random bytes"))?;
    Ok(bytes)
}

fn seal(key: &LessSafeKey, context: &str, plain: &[u8]) -> Result<Vec<u8>> {
    let nonce: [u8; NONCE_LEN] = random()?;
    let mut sealed = plain.to_vec();
    key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut sealed)
        .map_err(|_| Error::invalid("the secrets are too large to encrypt"))?;
    Ok([&nonce[..], &sealed].concat())
}

fn open(key: &LessSafeKey, context: &str, sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, sealed) = sealed.split_first_chunk()?;
    let mut plain = sealed.to_vec();
    let nonce = Nonce::assume_unique_for_key(*nonce);
    let length = key.open_in_place(nonce, Aad::from(context), &mut plain).ok()?.len();
    plain.truncate(length);
    Some(plain)
}
