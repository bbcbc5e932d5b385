//! Lets people in by the tokens of their tenant's identity provider.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use toolyard_auth::{BadToken, Issuer, Token};
use toolyard_config::Jwt;
use toolyard_policy::{Person, PersonRecord, Subject, TenantId};

use crate::{Access, Door, Gateway, Tenant, Turned};

/// The tenants that accept each issuer and audience. Reading takes no lock.
#[derive(Default)]
pub(crate) struct Audiences(ArcSwap<imbl::HashMap<(String, String), imbl::OrdSet<TenantId>>>);

impl Audiences {
    pub(crate) fn update(&self, tenant: &TenantId, old: Option<&Arc<Issuer>>, new: Option<&Arc<Issuer>>) {
        if old.map(Arc::as_ptr) == new.map(Arc::as_ptr) {
            return;
        }
        self.0.rcu(|all| {
            let mut all = imbl::HashMap::clone(all);
            for pair in old.into_iter().flat_map(|old| pairs(old.settings())) {
                let others = all.remove(&pair).map(|tenants| tenants.without(tenant));
                all.extend(others.filter(|others| !others.is_empty()).map(|others| (pair, others)));
            }
            for pair in new.into_iter().flat_map(|new| pairs(new.settings())) {
                all.entry(pair).or_default().insert(tenant.clone());
            }
            all
        });
    }

    fn holders(&self, pair: &(String, String)) -> imbl::OrdSet<TenantId> {
        self.0.load().get(pair).cloned().unwrap_or_default()
    }
}

fn pairs(settings: &Jwt) -> impl Iterator<Item = (String, String)> {
    settings.audiences.iter().map(|audience| (settings.issuer.clone(), audience.clone()))
}

impl Gateway {
    /// What to wait for before [`Gateway::admit`], if `key` is a token whose issuer's keys must be fetched first.
    pub fn fetch_keys_for(&self, key: &str, under: Option<&str>) -> Option<BoxFuture<'static, ()>> {
        let token = Token::read(key)?;
        self.addressee(&token, under).ok()?.1.fetch_keys_for(&token)
    }

    /// Lets in a person who signed in earlier. The record must be one that the gateway itself has kept.
    pub fn admit_person(
        &self,
        tenant: &TenantId,
        record: &PersonRecord,
        door: Door,
    ) -> Result<Access, Turned> {
        let tenant = self.tenant(tenant).ok_or(BadToken::Stranger)?;
        let person = tenant.state().issuer().ok_or(BadToken::Stranger)?.person(record.clone());
        let_in(tenant, person, door)
    }

    /// Another tenant that has this issuer with one of these audiences.
    pub fn rival_for(&self, tenant: &TenantId, settings: &Jwt) -> Option<TenantId> {
        pairs(settings).flat_map(|pair| self.common.audiences.holders(&pair)).find(|holder| holder != tenant)
    }

    /// Whether `text` says that it is a token for some tenant. It is not verified.
    pub fn is_addressed_by(&self, text: &str) -> bool {
        let is_accepted = |token: &Token<'_>, audience: &String| {
            !self.common.audiences.holders(&(token.issuer().into(), audience.clone())).is_empty()
        };
        Token::read(text).is_some_and(|token| token.audiences().iter().any(|it| is_accepted(&token, it)))
    }

    pub(crate) fn admit_token(&self, text: &str, under: Option<&str>, door: Door) -> Result<Access, Turned> {
        let token = Token::read(text).ok_or(BadToken::Stranger)?;
        let (tenant, issuer) = self.addressee(&token, under)?;
        let access = let_in(tenant, issuer.verify(&token)?, door)?;
        Ok(Access { token: Some(text.into()), ..access })
    }

    /// A pair that two tenants have, as when a file takes a stored tenant's, leads to neither.
    fn addressee(
        &self,
        token: &Token<'_>,
        under: Option<&str>,
    ) -> Result<(Arc<Tenant>, Arc<Issuer>), BadToken> {
        let holders =
            |audience: &String| self.common.audiences.holders(&(token.issuer().into(), audience.clone()));
        let mut ids: Vec<_> =
            token.audiences().iter().map(holders).filter(|ids| ids.len() == 1).flatten().collect();
        ids.retain(|id| under.is_none_or(|under| under == id.as_str()));
        ids.sort();
        ids.dedup();
        let id = match &ids[..] {
            [] => return Err(BadToken::Stranger),
            [id] => id,
            several => several.iter().find(|id| id.is_default()).ok_or(BadToken::Ambiguous)?,
        };
        let tenant = self.tenant(id).ok_or(BadToken::Stranger)?;
        let issuer = tenant.state().issuer().cloned().ok_or(BadToken::Stranger)?;
        Ok((tenant, issuer))
    }
}

impl Access {
    /// This access under the token of `other`, if that is another token of the same person.
    pub(crate) fn refreshed_by(&self, other: &Access) -> Option<Access> {
        let (Subject::Person(own), Subject::Person(others)) = (&self.caller.subject, &other.caller.subject)
        else {
            return None;
        };
        (own == others && own.record() != others.record()).then(|| {
            let mut refreshed = Access { token: other.token.clone(), ..self.clone() };
            refreshed.caller.subject = other.caller.subject.clone();
            refreshed
        })
    }
}

fn let_in(tenant: Arc<Tenant>, person: Arc<Person>, door: Door) -> Result<Access, Turned> {
    if tenant.state().is_suspended() {
        return Err(Turned::Suspended);
    }
    Ok(Access::new(tenant, Subject::Person(person), door))
}
