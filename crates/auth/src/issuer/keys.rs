//! An issuer's public keys, and when they are fetched.
//!
//! Nothing is fetched until a token needs it. Anybody can send a token, so the fetches that tokens cause are
//! rationed, and one runs at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use toolyard_policy::{KeyHash, Person};

use super::web::{Metadata, Web};
use super::{BadToken, Token, crypto};

/// Beyond the regular ones, a fetch is allowed this often, and [`BURST`] of them can be saved up.
const RATION: Duration = Duration::from_secs(10);
const BURST: u32 = 4;
/// How long past their refresh the keys serve while the issuer does not answer.
const LONGEST_OUTAGE: Duration = Duration::from_hours(24);
const MOST_KEYS: usize = 64;
/// For `nbf`, in seconds. An expiry gets none.
const CLOCK_SKEW: u64 = 60;

pub(super) struct KeySource {
    web: Web,
    refresh: Duration,
    state: Mutex<State>,
    metadata: tokio::sync::Mutex<Option<(Discovered, Instant)>>,
}

type Discovered = Result<Arc<Metadata>, String>;

struct State {
    /// With the time at which the issuer last confirmed them.
    keys: Option<(Arc<KeySet>, Instant)>,
    fault: Option<String>,
    fetching: Option<Shared<BoxFuture<'static, ()>>>,
    /// When the rationed fetches so far will have been earned.
    earned: Instant,
}

pub(super) struct KeySet {
    keys: Vec<Key>,
    /// It goes with the set, so that a withdrawn key takes its tokens along.
    pub(super) verified: Mutex<HashMap<KeyHash, Arc<Person>>>,
}

#[derive(Clone)]
struct Key {
    published: Value,
    decoding: DecodingKey,
}

impl KeySource {
    pub(super) fn new(web: Web, refresh: Duration, earlier: Option<&KeySource>) -> Arc<KeySource> {
        crypto::install();
        let kept = earlier.filter(|earlier| earlier.web == web).and_then(|it| it.state.lock().keys.clone());
        let keys = kept.map(|(set, confirmed)| (KeySet::new(set.keys.clone()), confirmed));
        let state = State { keys, fault: None, fetching: None, earned: Instant::now() };
        Arc::new(KeySource { web, refresh, state: Mutex::new(state), metadata: Default::default() })
    }

    pub(super) fn web(&self) -> &Web {
        &self.web
    }

    pub(super) fn fault(&self) -> Option<String> {
        self.state.lock().fault.clone()
    }

    /// For signing in, which anybody can begin. A failure is remembered too, but briefly.
    pub(super) async fn metadata(&self) -> Discovered {
        let mut known = self.metadata.lock().await;
        if let Some((found, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return found.clone();
        }
        // Stands if the browser hangs up halfway.
        *known = Some((Err("it has not answered yet".to_owned()), Instant::now() + Duration::from_secs(1)));
        let found = self.web.metadata().await.map(Arc::new);
        let kept_for = if found.is_ok() { self.refresh } else { RATION.min(self.refresh) };
        *known = Some((found.clone(), Instant::now() + kept_for));
        found
    }

    pub(super) fn current(&self) -> Option<Arc<KeySet>> {
        let (keys, confirmed) = self.state.lock().keys.clone()?;
        (confirmed.elapsed() < self.refresh + LONGEST_OUTAGE).then_some(keys)
    }

    /// A token waits only if its key is unknown, or the keys are long out of date and the issuer was last well.
    pub(super) fn fetch_for(self: &Arc<KeySource>, header: &Header) -> Option<BoxFuture<'static, ()>> {
        let is_known = self.current().is_some_and(|keys| keys.fitting(header).next().is_some());
        let mut state = self.state.lock();
        let age = state.keys.as_ref().map_or(Duration::ZERO, |(_, confirmed)| confirmed.elapsed());
        if is_known && age < self.refresh {
            return None;
        }
        let is_regular = age >= self.refresh && state.fault.is_none();
        if state.fetching.is_none() && (is_regular || state.take_ration()) {
            state.fetching = Some(tokio::spawn(self.clone().fetch()).map(drop).boxed().shared());
        }
        let waits = !is_known || (is_regular && age >= self.refresh * 2);
        state.fetching.clone().filter(|_| waits).map(FutureExt::boxed)
    }

    async fn fetch(self: Arc<KeySource>) {
        let fetched = self.web.key_set().await.and_then(|document| read_keys(&document));
        let mut state = self.state.lock();
        state.fetching = None;
        match fetched {
            Ok(keys) => {
                let same = state.keys.take().map(|(set, _)| set).filter(|set| set.holds_just(&keys));
                state.keys = Some((same.unwrap_or_else(|| KeySet::new(keys)), Instant::now()));
                state.fault = None;
            }
            Err(cause) => {
                let fault =
                    format!("the keys of the issuer {} cannot be fetched: {cause}", self.web.issuer());
                if state.fault.as_ref() != Some(&fault) {
                    tracing::warn!("{fault}");
                }
                state.fault = Some(fault);
            }
        }
    }
}

impl State {
    fn take_ration(&mut self) -> bool {
        let now = Instant::now();
        let earned = self.earned.max(now) + RATION;
        let is_allowed = earned <= now + RATION * BURST;
        if is_allowed {
            self.earned = earned;
        }
        is_allowed
    }
}

/// Keys for encryption, shared secrets and kinds that we do not know are passed over. A set with nothing else
/// withdraws every key.
fn read_keys(document: &Value) -> Result<Vec<Key>, String> {
    let read = |published: &Value| {
        let verifies = |uses: &Vec<Value>| uses.iter().any(|operation| operation == "verify");
        if published["use"].as_str().is_some_and(|purpose| purpose != "sig")
            || !published["key_ops"].as_array().is_none_or(verifies)
        {
            return None;
        }
        let decoding = DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(published.clone()).ok()?).ok()?;
        (decoding.family() != AlgorithmFamily::Hmac).then(|| Key { published: published.clone(), decoding })
    };
    let published = document["keys"].as_array().ok_or("its answer is no key set; check `jwks_url`")?;
    Ok(published.iter().filter_map(read).take(MOST_KEYS).collect())
}

impl KeySet {
    fn new(keys: Vec<Key>) -> Arc<KeySet> {
        Arc::new(KeySet { keys, verified: Mutex::default() })
    }

    fn holds_just(&self, keys: &[Key]) -> bool {
        self.keys.iter().map(|key| &key.published).eq(keys.iter().map(|key| &key.published))
    }

    /// Only the header's `kid` and `alg` count. A key or URL in it is never used.
    fn fitting<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a DecodingKey> {
        let fits = |key: &&Key| {
            header.kid.as_deref().is_none_or(|id| key.published["kid"] == id)
                && key.decoding.family() == header.alg.family()
                && key.published["alg"].as_str().is_none_or(|name| name.parse().ok() == Some(header.alg))
        };
        self.keys.iter().filter(fits).map(|key| &key.decoding)
    }

    /// The claims, if the signature, issuer, audience and times are right.
    pub(super) fn decode(
        &self,
        token: &Token<'_>,
        header: &Header,
        issuer: &str,
        audiences: &[String],
    ) -> Result<Map<String, Value>, BadToken> {
        // Each would be an extension that we must understand.
        if header.crit.is_some() {
            return Err(BadToken::Kind);
        }
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[issuer]);
        validation.set_audience(audiences);
        (validation.validate_nbf, validation.leeway) = (true, CLOCK_SKEW);
        // Without a `kid` several keys may fit, and each try costs a check.
        for key in self.fitting(header).take(4) {
            let error = match jsonwebtoken::decode(token.text(), key, &validation) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(error) => error,
            };
            return Err(match error.into_kind() {
                ErrorKind::ExpiredSignature => BadToken::Expired,
                ErrorKind::ImmatureSignature => BadToken::Early,
                ErrorKind::InvalidIssuer | ErrorKind::InvalidAudience => BadToken::Stranger,
                ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                    BadToken::Claim(name)
                }
                _ => continue,
            });
        }
        Err(BadToken::Signature)
    }
}
