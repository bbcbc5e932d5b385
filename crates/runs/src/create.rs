//! `POST /v1/runs`: a new run, or the earlier one that has the same idempotency key.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use toolyard_gateway::{Access, RunTerms};
use toolyard_policy::{KeyHash, Subject};
use toolyard_store::StoredRun;
use toolyard_wire::{Json, Kind, Object};

use crate::agent::Brief;
use crate::control::Viewer;
use crate::request::Request;
use crate::service::Slot;
use crate::summary::{Driver, Kept, Story, Summary, later, unix_time};
use crate::{Error, ErrorKind, Runs};

const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);
const MOST_ANCESTORS: usize = 16;

#[derive(Default)]
pub struct Submission {
    pub body: Object,
    pub idempotency_key: Option<String>,
    /// `X-Hermes-Session-Key`. Transcripts under different ones are kept apart.
    pub session_key: Option<String>,
}

pub struct Created {
    pub reply: Object,
    pub is_external: bool,
    pub is_replay: bool,
}

/// An idempotency key as it is stored, and the digest of its request.
struct Claim {
    key: String,
    digest: String,
}

impl Runs {
    pub async fn create(self: &Arc<Runs>, access: Access, submission: Submission) -> Result<Created, Error> {
        // In a task, so that a client who hangs up cannot leave a stored run that nobody drives.
        let runs = self.clone();
        let creating = self.tasks.spawn(async move { runs.create_whole(access, submission).await });
        creating.await.unwrap_or_else(|_| Err(draining()))
    }

    async fn create_whole(self: Arc<Runs>, access: Access, submission: Submission) -> Result<Created, Error> {
        let owner = Viewer::of(&access)?.owner;
        let mut request = Request::read(&submission.body)?;
        check_child(&access, &request)?;
        let (tenant, store) = (access.tenant().id(), self.gateway.store());
        let claim = self.claim(&access, &submission)?;
        let mut _turn = None;
        if let Some(claim) = &claim {
            let at = self.hasher.hash_one((tenant, &owner, &claim.key)) as usize % self.turns.len();
            _turn = Some(self.turns[at].lock().await);
            if let Some(earlier) = store.idempotent_run(tenant.as_str(), &owner, &claim.key).await? {
                return self.replay(&access, &earlier, claim);
            }
        }
        if self.draining.is_cancelled() {
            return Err(draining());
        }
        let mut story = first_story(&access, &request);
        story.digest = claim.as_ref().map(|claim| claim.digest.clone());
        let brief = match request.work.take() {
            Some(work) => {
                let session = [Some(owner.as_str()), submission.session_key.as_deref()];
                Some(Brief::new(&access, work, session, &mut story.summary)?)
            }
            None => None,
        };
        let slot = self.admit(&access, story.summary.driver)?;

        let (now, parent) = (Timestamp::now(), access.run());
        let lifetime = request.lifetime.or((brief.is_none() && parent.is_none()).then_some(DEFAULT_LIFETIME));
        let own_expiry = lifetime.map(|lifetime| later(now, lifetime));
        let person = match &access.caller().subject {
            Subject::Person(person) => Some(person.record().clone()),
            _ => None,
        };
        let bounds = [parent.and_then(|parent| parent.expires()), person.as_ref().map(|it| it.expires)];
        let expires = own_expiry.into_iter().chain(bounds.into_iter().flatten()).min();
        (story.summary.created_at, story.summary.updated_at) = (unix_time(now), unix_time(now));
        story.summary.expires_at = expires.map(unix_time);
        let token = brief.is_none().then(|| self.gateway.mint_run_token(tenant, &story.summary.run_id));
        let kept = token.as_ref().map(|token| Kept {
            token_hash: KeyHash::of(token),
            token: claim.as_ref().map(|_| token.clone()),
            meta: request.meta.clone().unwrap_or_default().to_json().text().to_owned(),
            grant: request.grant.clone(),
            end_user: access.caller().end_user.clone(),
            person,
            expires,
        });

        let log = self.new_log(access.tenant(), owner.clone(), story.clone());
        let mut row = StoredRun::default();
        (row.tenant, row.id, row.owner) = (tenant.to_string(), log.id.to_string(), owner);
        (row.created, row.expires, row.home) = (now, log.row_expiry(&story), Some(log.home.clone()));
        row.idempotency = claim.as_ref().map(|claim| claim.key.clone());
        row.body = Json::of(&story).text().to_owned();
        row.secrets = kept.as_ref().map(|kept| Json::of(kept).text().into());
        // Another instance may have been quicker.
        if let Some((earlier, claim)) = store.create_run(row).await?.zip(claim) {
            return self.replay(&access, &earlier, &claim);
        }

        let mut terms = RunTerms::new(log.id.clone(), log.clone());
        (terms.meta, terms.grant) = (request.meta.unwrap_or_default(), request.grant);
        (terms.token, terms.expires) = (kept.map(|kept| kept.token_hash), expires);
        terms.max_calls = request.max_calls;
        self.saver.hold(&log);
        self.drive(access.open_run(terms), log, brief, slot);
        Ok(Created::new(&story.summary, token, false))
    }

    fn admit(&self, access: &Access, driver: Driver) -> Result<Slot, Error> {
        let state = access.tenant().state();
        let (most, setting) = match (driver, state.runs().max_concurrent) {
            (Driver::External, _) => (state.quotas().external_runs, "quotas.external_runs"),
            (_, Some(most)) if most < state.quotas().runs => (most, "runs.max_concurrent"),
            _ => (state.quotas().runs, "quotas.runs"),
        };
        self.take_slot(access.tenant().id(), driver, most, setting)
    }

    fn claim(&self, access: &Access, submission: &Submission) -> Result<Option<Claim>, Error> {
        let Some(key) = &submission.idempotency_key else { return Ok(None) };
        if !(1..=255).contains(&key.len()) || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            let why = "`Idempotency-Key` must be 1 to 255 visible ASCII characters";
            return Err(Error::new(ErrorKind::Invalid, "invalid_idempotency_key", why));
        }
        // Keyed, so that `mcp_meta` cannot be guessed from the database.
        let mut digest = Sha256::new_with_prefix(self.gateway.store().sealing_key());
        digest.update(Json::of(&(&submission.session_key, &access.caller().end_user)).as_bytes());
        digest_sorted(&submission.body.to_json(), &mut digest);
        let parent = access.run().map_or("", |run| run.id());
        Ok(Some(Claim { key: format!("{parent} {key}"), digest: hex::encode(digest.finalize()) }))
    }

    fn replay(&self, access: &Access, earlier: &StoredRun, claim: &Claim) -> Result<Created, Error> {
        let story = Story::of(earlier)?;
        if story.digest.as_ref() != Some(&claim.digest) {
            let why = "This `Idempotency-Key` was used with another body. Use a new key for a new run";
            return Err(Error::new(ErrorKind::Conflict, "idempotency_key_conflict", why));
        }
        let live = self.saver.find(access.tenant().id(), &earlier.id);
        let summary = live.map_or(story.summary, |log| log.summary());
        Ok(Created::new(&summary, Kept::of(earlier).and_then(|kept| kept.token), true))
    }
}

impl Created {
    fn new(summary: &Summary, token: Option<String>, is_replay: bool) -> Created {
        let is_external = summary.driver == Driver::External;
        let status = if is_replay || is_external { Json::of(&summary.status) } else { "started".into() };
        let mut reply = Object::new().with("run_id", &*summary.run_id).with("status", status);
        reply.set("replayed", is_replay);
        if is_external {
            reply.set("token", Json::of(&token));
            reply.set("expires_at", Json::of(&summary.expires_at));
        }
        Created { reply, is_external, is_replay }
    }
}

fn draining() -> Error {
    Error::new(ErrorKind::Unavailable, "gateway_draining", "The gateway is stopping. Try again shortly")
}

fn check_child(access: &Access, request: &Request) -> Result<(), Error> {
    let Some(parent) = access.run() else { return Ok(()) };
    if request.work.is_some() {
        let why = "A run's token only starts child runs. Send `\"driver\": \"external\"`, or use a key";
        return Err(Error::new(ErrorKind::Forbidden, "run_token_not_allowed", why));
    }
    if request.meta.is_some() {
        return Err(Error::invalid("mcp_meta", "of a child run is its parent's. Leave it out"));
    }
    if parent.lineage().count() > MOST_ANCESTORS {
        let why = format!("Runs nest {MOST_ANCESTORS} deep at most. Start this one with a token further up");
        return Err(Error::new(ErrorKind::Invalid, "run_too_deep", why));
    }
    Ok(())
}

fn first_story(access: &Access, request: &Request) -> Story {
    let run_id = format!("run_{:032x}", toolyard_auth::random_id());
    let ancestors: Vec<_> =
        access.run().iter().flat_map(|run| run.lineage()).map(|run| run.id().clone()).collect();
    let summary = Summary {
        driver: if request.work.is_some() { Driver::Agent } else { Driver::External },
        session_id: request.session_id.clone().unwrap_or_else(|| run_id.clone()),
        run_id: run_id.into(),
        model: request.model.clone(),
        parent_run_id: ancestors.first().cloned(),
        max_calls: request.max_calls,
        ..Summary::default()
    };
    Story { summary, ancestors, ..Story::default() }
}

/// Neither spacing nor the order of keys counts, and every digit of a number does.
fn digest_sorted(value: &Json, digest: &mut Sha256) {
    match value.kind() {
        Kind::Object => {
            let object = value.as_object().unwrap_or_default();
            let mut members: Vec<_> = object.iter().collect();
            members.sort_by(|(a, _), (b, _)| a.cmp(b));
            digest.update("{");
            for (key, member) in members {
                digest.update(Json::from(&*key).as_bytes());
                digest_sorted(member, digest);
            }
        }
        Kind::Array => {
            digest.update("[");
            value.as_array().unwrap_or_default().iter().for_each(|item| digest_sorted(item, digest));
        }
        Kind::String => digest.update(Json::from(&*value.as_str().unwrap_or_default()).as_bytes()),
        _ => digest.update(value.as_bytes()),
    }
    digest.update(";");
}
