//! What sets keys apart from other principals: they have secrets.

use std::sync::Arc;
use std::time::Duration;

use toolyard_auth::mint_key;
use toolyard_gateway::Access;
use toolyard_policy::{KeyHash, Limits, PreviousKey, Principal, PrincipalId, Subject};
use toolyard_store::Document;
use toolyard_wire::Secret;

use super::{Edit, check_id, missing};
use crate::notes::annotate;
use crate::object::Address;
use crate::plan::Plan;
use crate::{Admin, Error, ErrorKind, Result, View};

const SHORTEST_KEY: usize = 16;
const LONGEST_KEY: usize = 512;

/// The kind of the documents that remember deleted keys, and for how long they do.
pub(crate) const DELETED_KEY: &str = "deleted_key";
const MEMORY: Duration = Duration::from_hours(90 * 24);
/// They count towards no quota, so they have bounds of their own.
const LARGEST_REMEMBERED: usize = 64 << 10;
const MOST_LISTED: u32 = 1000;

/// A new key. Nothing can give its secret again.
pub struct Issued {
    pub secret: Secret,
    pub key: Arc<Principal>,
}

/// How a key gets its secret.
#[derive(Default)]
pub struct Secrecy {
    /// Unset, it is random.
    pub chosen: Option<Secret>,
    /// For how long the secret that it replaces is still accepted.
    pub grace: Option<Duration>,
}

impl Admin {
    /// Unless the caller is an admin, the key starts with the caller's own user, team, organization and role.
    pub async fn issue_key(&self, access: &Access, secrecy: &Secrecy, edit: Edit<'_>) -> Result<Issued> {
        self.change(access, "key.create", |plan| plan.issue(secrecy, edit)).await
    }

    /// Gives a key a new secret. Its settings and its spend carry over.
    pub async fn regenerate_key(
        &self,
        access: &Access,
        id: &PrincipalId,
        secrecy: &Secrecy,
        edit: Edit<'_>,
    ) -> Result<Issued> {
        let regenerate = |plan: &mut Plan<'_>| {
            let old = plan.view.managed(id)?;
            let hash = id.key().ok_or_else(|| missing(id))?;
            // Use is counted by hash: a new secret starts its rates afresh, and misses spend not yet shared.
            if old.limits != Limits::default() {
                plan.view.require_admin("regenerate a key that has a budget or a limit of its own")?;
            }
            let mut new = plan.edited(&old, edit)?;
            plan.view.may_change(&old, &new)?;
            let grace = secrecy.grace.filter(|grace| !grace.is_zero());
            let expires = grace.and_then(|grace| plan.stamp.at.checked_add(grace).ok());
            new.previous_key = expires.map(|expires| Box::new(PreviousKey { hash, expires }));
            let issued = plan.hand_over(new, secrecy)?;
            plan.remove(&old)?;
            plan.set_spend(&issued.key, access.tenant().spent(&old));
            Ok(issued)
        };
        let issued = self.change(access, "key.regenerate", regenerate).await?;
        if let Err(cause) = self.gateway().read_spend().await {
            tracing::warn!("a regenerated key's spend will count only once the database is back: {cause}");
        }
        Ok(issued)
    }
}

impl Plan<'_> {
    pub(super) fn issue(&mut self, secrecy: &Secrecy, edit: Edit<'_>) -> Result<Issued> {
        let standing = self.view.standing()?;
        let blank = Principal::new(PrincipalId::Key(KeyHash::of("")));
        let maker = standing.key().filter(|_| !standing.is_admin());
        let start_as_maker = |key: &mut Principal| {
            edit(key)?;
            if let Some(maker) = maker {
                key.user = key.user.take().or_else(|| maker.user.clone());
                key.team = key.team.take().or_else(|| maker.team.clone());
                key.organization = key.organization.take().or_else(|| maker.organization.clone());
                key.role = key.role.or(maker.role);
            }
            Ok(())
        };
        // Each key has limits of its own, and only a user's or a team's bind them all.
        if maker.is_some_and(|maker| maker.user.is_none()) || standing.role().is_read_only() {
            return Err(Error::only("an admin, or a key that belongs to a user, may create keys"));
        }
        let key = self.edited(&blank, &start_as_maker)?;
        self.hand_over(key, secrecy)
    }

    /// Stores `key` under a new secret, if the caller may hold such a key.
    fn hand_over(&mut self, key: Principal, secrecy: &Secrecy) -> Result<Issued> {
        let standing = self.view.standing()?;
        standing.may_issue(&key)?;
        if let Some(maker) = standing.key().filter(|_| !standing.is_admin())
            && maker.id.key().map(Subject::Key).as_ref() != Some(&self.view.access.caller().subject)
        {
            return Err(Error::only(
                "a key's current secret may create keys, not a token or a replaced secret",
            ));
        }
        self.mint(key, secrecy.chosen.as_ref())
    }

    pub(crate) fn mint(&mut self, mut key: Principal, chosen: Option<&Secret>) -> Result<Issued> {
        let secret = chosen.cloned().unwrap_or_else(mint_key);
        let text = secret.expose();
        let is_well_formed = text.starts_with("sk-")
            && (SHORTEST_KEY..=LONGEST_KEY).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_well_formed {
            return Err(Error::invalid(format!(
                "A key must start with `sk-` and be {SHORTEST_KEY} to {LONGEST_KEY} ASCII characters, without spaces"
            )));
        }
        let hash = KeyHash::of(text);
        if self.view.admin.gateway().holder(&hash).is_some() {
            return Err(Error::taken("this key is in use already; choose another"));
        }
        key.id = PrincipalId::Key(hash);
        let shown = format!("sk-...{}", &text[text.len() - 4..]);
        annotate(&mut key.details, |notes| drop(notes.insert("key_name".into(), shown.into())));
        Ok(Issued { key: self.put_principal(key), secret })
    }

    pub(super) fn check_key(&self, old: &Principal, new: &Principal) -> Result<()> {
        if let Some(alias) = new.alias.as_deref().filter(|_| new.alias != old.alias) {
            check_id(alias)?;
            if self.policy.key_by_alias(alias).is_some() {
                return Err(Error::taken(format!(
                    "A key with the alias `{alias}` already exists; choose another"
                )));
            }
        }
        // A key whose team has since been narrowed can still be blocked.
        if new.grant != old.grant || new.team != old.team {
            self.policy.within_team(new)?;
        }
        Ok(())
    }

    pub(super) fn remember_deleted(&mut self, key: &Principal) -> Result<()> {
        let mut key = key.clone();
        annotate(&mut key.details, |notes| {
            notes.insert("deleted_at".into(), format!("{:.6}", self.stamp.at).into());
            notes.insert("deleted_by".into(), self.stamp.by.as_str().into());
        });
        let mut document =
            Document::new(self.tenant().as_str(), DELETED_KEY, &Address::of(&key.id).id, &key)?;
        document.expires = self.stamp.at.checked_add(MEMORY).ok();
        if document.body.get().len() <= LARGEST_REMEMBERED {
            self.also(|batch| batch.put(document));
        }
        Ok(())
    }
}

impl View<'_> {
    pub fn key_by_alias(&self, alias: &str) -> Result<PrincipalId> {
        self.policy()
            .key_by_alias(alias)
            .map(|key| key.id.clone())
            .ok_or_else(|| Error::not_found("key", alias))
    }

    /// A key as it was when it was deleted or regenerated, within the last 90 days.
    pub async fn deleted_key(&self, id: &PrincipalId) -> Result<Principal> {
        let (store, tenant) = (self.admin.gateway().store(), self.access.tenant().id());
        let document = store.get(tenant.as_str(), DELETED_KEY, &id.to_string()).await?;
        let key = document.and_then(|document| document.decode().ok()).ok_or_else(|| missing(id))?;
        if !self.rights()?.reads(&key) {
            return Err(Error::new(ErrorKind::Forbidden, "This is not allowed: the key was another's"));
        }
        Ok(key)
    }

    pub async fn deleted_keys(&self) -> Result<Vec<Arc<Principal>>> {
        let (store, tenant) = (self.admin.gateway().store(), self.access.tenant().id());
        let documents = store.list(tenant.as_str(), DELETED_KEY, MOST_LISTED).await?;
        let rights = self.rights()?;
        let keys = documents.iter().filter_map(|document| document.decode::<Arc<Principal>>().ok());
        Ok(keys.filter(|key| rights.reads(key) && self.policy().principal(&key.id).is_none()).collect())
    }
}
