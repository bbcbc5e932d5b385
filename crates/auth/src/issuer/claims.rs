//! What the verified claims of a token say about a person.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use jsonwebtoken::Header;
use serde_json::{Map, Value};
use toolyard_config::Jwt;
use toolyard_policy::{KeyHash, MASTER_USER, PersonRecord};

use super::BadToken;

const LONGEST_NAME: usize = 256;

pub(super) struct Claims(pub(super) Map<String, Value>);

impl Claims {
    /// By its whole name, such as Auth0's `https://example.com/roles`, or else by a path, such as Keycloak's
    /// `realm_access.roles`.
    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        fn within<'a>(members: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
            members.get(name).or_else(|| {
                let inner = |dot: usize| within(members.get(&name[..dot])?.as_object()?, &name[dot + 1..]);
                name.match_indices('.').find_map(|(dot, _)| inner(dot))
            })
        }
        within(&self.0, name)
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// A list's texts, or one text whole: a group's name may hold spaces and commas.
    pub(super) fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let items = match self.get(name) {
            Some(Value::Array(items)) => items.as_slice(),
            single => single.map(std::slice::from_ref).unwrap_or_default(),
        };
        items.iter().filter_map(Value::as_str)
    }

    /// Cognito writes it as text.
    pub(super) fn email_is_verified(&self) -> Option<bool> {
        self.get("email_verified").map(|verified| *verified == true || *verified == "true")
    }

    pub(super) fn expiry(&self) -> Option<Timestamp> {
        let seconds = self.get("exp")?.as_f64()?;
        Some(Timestamp::from_second(seconds as i64).unwrap_or(Timestamp::MAX))
    }

    /// Refuses what says that it is something else, as the ID, refresh and logout tokens of Keycloak and Cognito
    /// do, and a token that is bound to a proof which we do not check.
    pub(super) fn require_access_token(&self, header: &Header) -> Result<(), BadToken> {
        let kind = header.typ.as_deref().unwrap_or("jwt").to_ascii_lowercase();
        let is_access = (matches!(kind.trim_start_matches("application/"), "jwt" | "jose")
            || kind.ends_with("at+jwt"))
            && !matches!(self.text("typ"), Some("ID" | "Refresh" | "Offline" | "Logout"))
            && self.text("token_use") != Some("id")
            && !["cnf", "events"].iter().any(|name| self.0.contains_key(*name));
        is_access.then_some(()).ok_or(BadToken::Kind)
    }

    /// Entra and Okta write `scp`, as one text and as a list.
    pub(super) fn require_scopes(&self, settings: &Jwt) -> Result<(), BadToken> {
        let held = || self.values("scope").chain(self.values("scp")).flat_map(str::split_whitespace);
        match settings.required_scopes.iter().all(|required| held().any(|scope| scope == required)) {
            true => Ok(()),
            false => Err(BadToken::Scope(settings.scopes.join(" "))),
        }
    }

    /// The person is no admin.
    pub(super) fn person(
        &self,
        settings: &Jwt,
        user_claim: &str,
        terms: KeyHash,
        expires: Timestamp,
    ) -> Result<PersonRecord, BadToken> {
        let user = match self.get(user_claim) {
            Some(Value::Number(number)) => Some(number.to_string()),
            other => other.and_then(Value::as_str).map(String::from),
        };
        let user = user.filter(|user| is_name(user) && user != MASTER_USER);
        let user = user.ok_or_else(|| BadToken::Claim(user_claim.to_owned()))?;
        // Many providers let people type in any address.
        let is_doubted = self.email_is_verified() == Some(false);
        if is_doubted && self.text("email") == Some(&user) && user_claim != "sub" {
            return Err(BadToken::Unverified);
        }
        let names = ["email", "preferred_username", "upn"].into_iter().filter_map(|claim| self.text(claim));
        let name =
            names.filter(|name| is_name(name)).find(|name| !is_doubted || self.text("email") != Some(name));
        let (name, teams) = (name.map(String::from), self.teams(settings)?);
        Ok(PersonRecord { terms, user: user.into(), name, teams, admin: false, expires })
    }

    /// In the order of their ids, so that the provider's order does not decide which team pays.
    fn teams(&self, settings: &Jwt) -> Result<Vec<Arc<str>>, BadToken> {
        let Some(claim) = &settings.teams_claim else { return Ok(Vec::new()) };
        // Entra leaves out the groups of somebody who has too many. Those teams might have held them back.
        if self.get(claim).is_none()
            && self.0.get("_claim_names").is_some_and(|left| left.get(claim).is_some())
        {
            return Err(BadToken::Claim(claim.clone()));
        }
        let ids = self.values(claim).filter_map(|value| match &settings.teams {
            Some(teams) => teams.get(value).map(String::as_str),
            None => Some(value),
        });
        Ok(ids.collect::<BTreeSet<_>>().into_iter().map(Arc::from).collect())
    }
}

fn is_name(text: &str) -> bool {
    (1..=LONGEST_NAME).contains(&text.len()) && text.trim() == text && !text.contains(char::is_control)
}
