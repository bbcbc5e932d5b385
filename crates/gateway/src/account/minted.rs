//! Tokens that need no person, by client credentials or token exchange. They stay in memory.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use toolyard_auth::oauth::{Provider, Terms};
use toolyard_upstream::{Bearer, TokenSource};
use toolyard_wire::Secret;

use super::Bindings;
use super::keeper::REST;
use crate::Tenant;

/// A tenant's, by their bearers' ids. Each lasts as long as a connection or a request holds it.
#[derive(Default)]
pub(crate) struct Mints(Mutex<HashMap<Arc<str>, Weak<Mint>>>);

struct Mint {
    provider: Provider,
    subject: Option<Secret>,
    bindings: Bindings,
    terms: OnceCell<(Terms, Vec<String>)>,
    turn: tokio::sync::Mutex<()>,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    /// With the time from which to get another.
    token: Option<(Secret, Option<Instant>)>,
    earlier: Option<Secret>,
    /// When the issuer last failed, and why; or when the server last refused a new token.
    setback: Option<(Instant, Option<String>)>,
}

impl Mints {
    pub(super) fn bearer(&self, tenant: &Tenant, provider: Provider, subject: Option<Secret>) -> Bearer {
        let whose = subject.as_ref().map(|token| hex::encode(Sha256::digest(token.expose())));
        let id: Arc<str> = format!("{:x}/{}", provider.fingerprint(), whose.unwrap_or_default()).into();
        let mut all = self.0.lock();
        let mint = all.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (terms, turn, stock) = Default::default();
            let mint =
                Arc::new(Mint { provider, subject, bindings: tenant.client_bindings(), terms, turn, stock });
            all.insert(id.clone(), Arc::downgrade(&mint));
            mint
        });
        Bearer::new(id, mint)
    }

    pub(crate) fn sweep(&self) {
        self.0.lock().retain(|_, mint| mint.strong_count() > 0);
    }
}

impl Mint {
    /// `None` if the issuer has to be asked.
    fn in_stock(&self, rejected: Option<&Secret>) -> Option<Result<Secret, String>> {
        let stock = self.stock.lock();
        match (&stock.token, stock.setback.as_ref().filter(|(since, _)| since.elapsed() < REST)) {
            (Some((token, due)), _)
                if Some(token) != rejected && due.is_none_or(|due| Instant::now() < due) =>
            {
                Some(Ok(token.clone()))
            }
            (_, Some((_, Some(cause)))) => Some(Err(cause.clone())),
            (_, Some(_)) if rejected.is_some() => Some(Err("the server refuses new tokens too".to_owned())),
            _ => None,
        }
    }

    async fn get(&self, rejected: Option<&Secret>) -> Result<Secret, String> {
        if let Some(known) = self.in_stock(rejected) {
            return known;
        }
        let _turn = self.turn.lock().await;
        if let Some(known) = self.in_stock(rejected) {
            return known;
        }
        let minted = match self.terms.get_or_try_init(|| self.bindings.own_terms(&self.provider)).await {
            Ok((terms, scopes)) => self
                .provider
                .mint(terms, scopes, self.subject.as_ref())
                .await
                .map_err(|error| error.to_string()),
            Err(error) => Err(error),
        };
        let mut stock = self.stock.lock();
        let tokens = minted.map_err(|error| format!("toolyard got no token for it: {error}"));
        let tokens =
            tokens.inspect_err(|cause| stock.setback = Some((Instant::now(), Some(cause.clone()))))?;
        let due = tokens.lifetime.map(|lifetime| Instant::now() + (lifetime - tokens.margin()));
        stock.earlier = stock.token.replace((tokens.access.clone(), due)).map(|(token, _)| token);
        Ok(tokens.access)
    }
}

impl TokenSource for Mint {
    fn token(self: Arc<Self>) -> BoxFuture<'static, Result<Secret, String>> {
        Box::pin(async move { self.get(None).await })
    }

    fn renew(self: Arc<Self>, rejected: Secret) -> BoxFuture<'static, Option<Secret>> {
        Box::pin(async move { self.get(Some(&rejected)).await.ok() })
    }

    fn refused(self: Arc<Self>, status: u16, _: String) -> BoxFuture<'static, ()> {
        if status == 401 {
            self.stock.lock().setback = Some((Instant::now(), None));
        }
        Box::pin(async {})
    }

    fn secrets(&self) -> Vec<Secret> {
        let stock = self.stock.lock();
        stock
            .token
            .iter()
            .map(|(token, _)| token)
            .chain(&stock.earlier)
            .chain(&self.subject)
            .cloned()
            .collect()
    }
}
