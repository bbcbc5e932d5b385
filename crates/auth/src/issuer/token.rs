//! A JWT that has not been verified. What it says only serves to choose who verifies it.

use jsonwebtoken::{AlgorithmFamily, Header};
use serde::Deserialize;

use super::BadToken;

/// Entra's tokens, with their 200 groups, take about 12 KiB.
const LONGEST: usize = 32 << 10;
const MOST_AUDIENCES: usize = 32;

pub struct Token<'a> {
    text: &'a str,
    issuer: String,
    audiences: Vec<String>,
}

#[derive(Deserialize)]
struct Addressed {
    iss: String,
    aud: Audience,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Many(Vec<String>),
}

impl<'a> Token<'a> {
    /// Whether `text` has the outline of a JWT, whose header starts with `{`. It costs a key one comparison.
    pub fn resembles(text: &str) -> bool {
        text.starts_with('e') && text.bytes().filter(|byte| *byte == b'.').count() == 2
    }

    /// `None` unless `text` is a JWT that names its issuer and audience.
    pub fn read(text: &'a str) -> Option<Token<'a>> {
        if text.len() > LONGEST || !Token::resembles(text) {
            return None;
        }
        let Addressed { iss, aud } = jsonwebtoken::dangerous::insecure_decode_claims(text).ok()?;
        let audiences = match aud {
            Audience::One(audience) => vec![audience],
            Audience::Many(audiences) => audiences,
        };
        (audiences.len() <= MOST_AUDIENCES).then_some(Token { text, issuer: iss, audiences })
    }

    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    pub fn audiences(&self) -> &[String] {
        &self.audiences
    }

    pub(super) fn text(&self) -> &'a str {
        self.text
    }

    /// Refuses `none`, and shared secrets, for which a public key could be passed off.
    pub(super) fn header(&self) -> Result<Header, BadToken> {
        let header = jsonwebtoken::decode_header(self.text).ok();
        header.filter(|header| header.alg.family() != AlgorithmFamily::Hmac).ok_or(BadToken::Algorithm)
    }
}
