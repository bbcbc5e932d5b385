//! Keeps one account's token fresh, with one refresh at a time among all replicas.
//!
//! Within a process the callers queue. Between processes, whoever first writes a claim into the account's
//! document refreshes, and the others read the outcome from there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use toolyard_auth::oauth::{Challenge, Provider, Tokens};
use toolyard_policy::TenantId;
use toolyard_store::{Batch, ErrorKind, Store};
use toolyard_upstream::TokenSource;
use toolyard_wire::Secret;

use super::{ACCOUNT, Account, Bindings};
use crate::Tenant;

/// Longer than the issuer may take. A replica that dies holds up the others for this long.
const CLAIM: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);
/// How long the issuer is left alone after a refresh failed, or did not help.
pub(super) const REST: Duration = Duration::from_secs(5);
/// For how many seconds new tokens wait for a database that has just gone away.
const SAVE_TRIES: usize = 3600;
const TOKENS_REMEMBERED: usize = 4;

/// One edition of an account, as of its last refresh.
pub(crate) struct Keeper {
    account: watch::Sender<Arc<Account>>,
    tenant: TenantId,
    store: Store,
    bindings: Bindings,
    catalogues_changed: watch::Sender<()>,
    turn: Arc<tokio::sync::Mutex<()>>,
    setback: Mutex<Option<Setback>>,
    /// A request that was sent with one of these may still fail, and quote it.
    earlier_tokens: Mutex<VecDeque<Secret>>,
}

#[derive(Clone)]
struct Setback {
    since: Instant,
    /// `None` where the refresh worked, and the server refused the new token too.
    cause: Option<String>,
}

/// A keeper under its server's present settings.
#[derive(Clone)]
pub(super) struct Refresher {
    pub(super) keeper: Arc<Keeper>,
    pub(super) provider: Provider,
}

impl Keeper {
    pub(crate) fn new(tenant: &Tenant, account: Arc<Account>) -> Arc<Keeper> {
        Arc::new(Keeper {
            account: watch::Sender::new(account),
            tenant: tenant.id().clone(),
            store: tenant.common.store.clone(),
            bindings: tenant.client_bindings(),
            catalogues_changed: tenant.changed.clone(),
            turn: Arc::default(),
            setback: Mutex::default(),
            earlier_tokens: Mutex::default(),
        })
    }

    pub(crate) fn account(&self) -> Arc<Account> {
        self.account.borrow().clone()
    }

    pub(crate) fn edition(&self) -> String {
        self.account.borrow().edition.clone()
    }

    /// Takes up a later state of its own edition. False for another edition.
    pub(crate) fn adopt(&self, account: &Arc<Account>) -> bool {
        let mut is_own = false;
        self.account.send_if_modified(|own| {
            is_own = own.edition == account.edition;
            let is_later = is_own && (account.refreshes, account.version) > (own.refreshes, own.version);
            if is_later {
                let earlier = std::mem::replace(own, account.clone());
                self.note_change(&earlier, account);
            }
            is_later
        });
        is_own
    }

    fn note_change(&self, earlier: &Account, now: &Account) {
        if earlier.refreshes != now.refreshes {
            let mut tokens = self.earlier_tokens.lock();
            tokens.truncate(TOKENS_REMEMBERED - 1);
            tokens.push_front(earlier.token());
        }
        if earlier.refused != now.refused {
            self.catalogues_changed.send_replace(());
        }
    }

    fn setback(&self) -> Option<Setback> {
        self.setback.lock().clone().filter(|setback| setback.since.elapsed() < REST)
    }

    /// Why the last refresh failed, if that was a moment ago.
    pub(super) fn failure(&self) -> Option<String> {
        self.setback()?.cause
    }

    /// Applies `change` to the stored account, and stores the result if it returns true. Returns whether it did.
    async fn amend(&self, change: impl Fn(&mut Account) -> bool) -> Result<bool, Unsaved> {
        loop {
            let document = self.store.get(self.tenant.as_str(), ACCOUNT, &self.account().id()).await?;
            let stored = document.and_then(|document| Account::read(&document).ok()).map(Arc::new);
            let mut account =
                Account::clone(&*stored.filter(|stored| self.adopt(stored)).ok_or(Unsaved::Gone)?);
            if !change(&mut account) {
                return Ok(false);
            }
            match self.store.write(Batch::new().update(account.document(&self.tenant)?)).await {
                Ok(version) => return Ok(self.adopt(&Arc::new(Account { version, ..account }))),
                Err(error) if matches!(error.kind(), ErrorKind::Stale | ErrorKind::NotFound) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Unsaved {
    #[error("the account was disconnected or replaced")]
    Gone,
    #[error("{0}")]
    Store(#[from] toolyard_store::Error),
}

impl Refresher {
    /// The token that follows the one of `stale`. The work goes on if the caller leaves, since the issuer may
    /// already have spent the refresh token.
    async fn successor(&self, stale: u64) -> Result<Secret, String> {
        let (mut changes, own) = (self.keeper.account.subscribe(), self.clone());
        let work = async move {
            let turn = own.keeper.turn.clone().lock_owned().await;
            let refresh = async move { (own.refresh(stale).await, turn).0 };
            tokio::spawn(refresh).await.unwrap_or_else(|_| Err("the gateway is stopping".to_owned()))
        };
        let renewed = async { changes.wait_for(|account| account.refreshes != stale).await.is_ok() };
        tokio::select! {
            done = work => done?,
            true = renewed => {}
        }
        let account = self.keeper.account();
        if account.refused {
            Err("the issuer asks for a new sign-in".to_owned())
        } else {
            Ok(account.token())
        }
    }

    async fn refresh(&self, stale: u64) -> Result<(), String> {
        let keeper = &self.keeper;
        let is_due = |account: &Account| account.refreshes == stale && !account.refused;
        if let Some(cause) = keeper.failure().filter(|_| is_due(&keeper.account())) {
            return Err(cause);
        }
        let claim = |account: &mut Account| {
            let now = Timestamp::now();
            let is_free = account.claimed_until.is_none_or(|until| until <= now);
            account.claimed_until = now.checked_add(CLAIM).ok();
            // One that this process refreshed and could not save is behind.
            is_free && account.refreshes <= stale && is_due(&keeper.account())
        };
        let outcome = loop {
            if !is_due(&keeper.account()) {
                return Ok(());
            }
            match keeper.amend(claim).await {
                Ok(true) => break self.refresh_under_claim().await,
                Ok(false) => tokio::time::sleep(POLL).await,
                Err(cause) => break Err(cause.to_string()),
            }
        };
        outcome.map_err(|cause| {
            let cause = format!("the account's token cannot be refreshed: {cause}");
            *keeper.setback.lock() = Some(Setback { since: Instant::now(), cause: Some(cause.clone()) });
            cause
        })
    }

    async fn refresh_under_claim(&self) -> Result<(), String> {
        let before = self.keeper.account();
        let asked = tokio::time::timeout(CLAIM - REST, self.ask_issuer(&before)).await;
        let outcome = asked.unwrap_or_else(|_| Err("the issuer did not answer in time".to_owned()));
        let mut after = Account { claimed_until: None, ..Account::clone(&before) };
        match &outcome {
            Ok(Some(tokens)) => {
                after.take(tokens);
                after.refreshes += 1;
            }
            Ok(None) => after.refused = true,
            Err(_) => {}
        }
        let store = |stored: &mut Account| {
            // Good tokens overrule a replica that took over a lapsed claim, and was refused.
            let is_ours = stored.claimed_until == before.claimed_until || stored.refreshes < after.refreshes;
            let wanted_scopes = std::mem::take(&mut stored.wanted_scopes);
            *stored = Account { version: stored.version, wanted_scopes, ..after.clone() };
            is_ours
        };
        for _ in 0..SAVE_TRIES {
            match self.keeper.amend(store).await {
                Err(Unsaved::Store(_)) if matches!(outcome, Ok(Some(_))) => {
                    self.keeper.adopt(&Arc::new(after.clone()));
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Err(cause) => return outcome.and(Err(cause.to_string())),
                Ok(_) => break,
            }
        }
        outcome.map(drop)
    }

    /// `None` if only a new sign-in helps.
    async fn ask_issuer(&self, account: &Account) -> Result<Option<Tokens>, String> {
        let Some(token) = account.secrets.refresh_token.as_deref() else { return Ok(None) };
        let terms = match account.secrets.terms.clone() {
            Some(terms) => terms,
            None if self.provider.settings().client_id.is_none() => return Ok(None),
            None => self.keeper.bindings.own_terms(&self.provider).await?.0,
        };
        let error = match self.provider.refresh(&terms, &token.into()).await {
            Ok(tokens) => return Ok(Some(tokens)),
            Err(error) => error,
        };
        tracing::warn!(
            "an account of tenant {} for {} was not refreshed: {error}",
            self.keeper.tenant,
            account.server_id
        );
        match error.refusal() {
            // The operator's mistake, which must not sign everybody out.
            Some("invalid_client") if self.provider.is_configured(&terms.client) => Err(error.to_string()),
            Some(_) => Ok(None),
            None => Err(error.to_string()),
        }
    }
}

impl TokenSource for Refresher {
    fn token(self: Arc<Self>) -> BoxFuture<'static, Result<Secret, String>> {
        Box::pin(async move {
            let account = self.keeper.account();
            if account.needs_sign_in() {
                return Err("the account needs a new sign-in".to_owned());
            }
            if account.has_expired() {
                return self.successor(account.refreshes).await;
            }
            let is_due = account.refresh_at.is_some_and(|at| at <= Timestamp::now());
            if is_due
                && account.secrets.refresh_token.is_some()
                && let Ok(turn) = self.keeper.turn.clone().try_lock_owned()
            {
                let stale = account.refreshes;
                tokio::spawn(async move { drop((self.refresh(stale).await, turn)) });
            }
            Ok(account.token())
        })
    }

    fn renew(self: Arc<Self>, rejected: Secret) -> BoxFuture<'static, Option<Secret>> {
        Box::pin(async move {
            let account = self.keeper.account();
            if account.token() != rejected {
                return Some(account.token());
            }
            if account.secrets.refresh_token.is_none() || self.keeper.setback().is_some() {
                return None;
            }
            self.successor(account.refreshes).await.ok()
        })
    }

    /// Scopes that were asked for and not given are not asked for again, which ends a loop of sign-ins.
    fn refused(self: Arc<Self>, status: u16, challenge: String) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let challenge = Challenge::parse(&challenge);
            let note = |account: &mut Account| {
                let lacking = challenge.scopes.iter().filter(|scope| !account.scopes.contains(scope));
                let wanted =
                    Challenge::union(account.wanted_scopes.iter().chain(lacking).map(String::as_str));
                std::mem::replace(&mut account.wanted_scopes, wanted) != account.wanted_scopes
            };
            if status == 401 {
                *self.keeper.setback.lock() = Some(Setback { since: Instant::now(), cause: None });
            } else if challenge.lacks_scope && note(&mut Account::clone(&self.keeper.account())) {
                let _ = self.keeper.amend(note).await;
            }
        })
    }

    fn secrets(&self) -> Vec<Secret> {
        let token = self.keeper.account().token();
        self.keeper.earlier_tokens.lock().iter().cloned().chain([token]).collect()
    }
}
