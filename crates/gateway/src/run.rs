//! A live run, as the call path sees it: what its calls carry, how many it has left, and whether it has ended.
//!
//! Its statuses, events and agent belong to whoever opened it, who is reached through [`Overseer`].

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use toolyard_policy::{Caller, Grant, KeyHash, Subject, TenantId};
use toolyard_upstream::Redactor;
use toolyard_wire::{Json, Kind, Object, Secret, meta};

use crate::call::{Exceeded, Limit, folded};
use crate::replicas::ReplicaId;
use crate::{Access, Door, Gateway, Tenant};

/// How every run's token begins, so that other keys are not looked for among the runs.
pub const RUN_TOKEN_PREFIX: &str = "sk-run-";

pub struct Run {
    /// The key that started the first run of the family, with this run's narrowing.
    caller: Caller,
    rights: Arc<toolyard_policy::Run>,
    parent: Option<Arc<Run>>,
    token: Option<KeyHash>,
    meta: Arc<Meta>,
    calls: AtomicU64,
    max_calls: Option<u64>,
    ended: CancellationToken,
    ending: OnceLock<Ending>,
    overseer: Arc<dyn Overseer>,
}

/// What a run is opened with.
pub struct RunTerms {
    pub(crate) id: Arc<str>,
    pub(crate) overseer: Arc<dyn Overseer>,
    pub token: Option<KeyHash>,
    /// Its `mcp_meta`. A child has its parent's instead.
    pub meta: Object,
    pub grant: Option<Grant>,
    pub expires: Option<Timestamp>,
    pub max_calls: Option<u64>,
    /// Made before a restart.
    pub calls: u64,
}

/// The way from a run's calls to its owner.
pub trait Overseer: Send + Sync {
    /// Adds to the run's events. It must not block.
    fn announce(&self, event: &'static str, fields: Object);

    /// Puts a server's form to the run's owner, and gives the result of `elicitation/create`. Dropping the future
    /// withdraws the question.
    fn elicit(self: Arc<Self>, server: &str, params: Object) -> BoxFuture<'static, Object>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    Stopped,
    Expired,
    /// Its key is no longer good, or its tenant is suspended or gone.
    Revoked,
}

struct Meta {
    members: Object,
    /// Their keys, each as [`folded`] gives it.
    keys: HashSet<String>,
    redactor: OnceLock<Arc<Redactor>>,
}

/// A tenant's live runs. Whoever opens them bounds their number.
#[derive(Default)]
pub(crate) struct Runs(RwLock<Table>);

#[derive(Default)]
struct Table {
    by_id: HashMap<Arc<str>, Arc<Run>>,
    by_token: HashMap<KeyHash, Arc<Run>>,
}

impl RunTerms {
    pub fn new(id: Arc<str>, overseer: Arc<dyn Overseer>) -> RunTerms {
        let (token, meta, grant, expires, max_calls, calls) = Default::default();
        RunTerms { id, overseer, token, meta, grant, expires, max_calls, calls }
    }
}

impl Run {
    pub fn id(&self) -> &Arc<str> {
        self.rights.id()
    }

    /// This run, its parent, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = &Run> {
        std::iter::successors(Some(self), |run| run.parent.as_deref())
    }

    pub(crate) fn root(&self) -> &Run {
        self.lineage().last().unwrap_or(self)
    }

    pub(crate) fn overseer(&self) -> &Arc<dyn Overseer> {
        &self.overseer
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.rights.expires()
    }

    /// Tool calls so far, its children's included.
    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// Ends its token, children, calls and private connections. The first reason given stands.
    pub fn end(&self, ending: Ending) {
        if !self.has_ended() {
            let _ = self.ending.set(ending);
            self.ended.cancel();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Waits for the end. A run that ends with its parent does so for the parent's reason.
    pub async fn ended(&self) -> Ending {
        self.ended.cancelled().await;
        self.lineage().find_map(|run| run.ending.get().copied()).unwrap_or(Ending::Stopped)
    }

    /// `text` without the run's `mcp_meta` values, or anything that looks like a secret.
    pub fn clean(&self, text: &str) -> String {
        self.meta.redactor().clean(text).into_owned()
    }

    /// The same for every string in `value`; `None` if nothing had to go.
    pub(crate) fn scrub(&self, value: &Json) -> Option<Json> {
        self.meta.redactor().clean_json(value)
    }

    /// As [`Run::scrub`], for a question or link that must keep its meaning: only `mcp_meta` values go.
    pub(crate) fn conceal(&self, value: &Json) -> Option<Json> {
        self.secrets()?.clean_known_in_json(value)
    }

    /// What knows its `mcp_meta`, if it has any.
    pub(crate) fn secrets(&self) -> Option<&Arc<Redactor>> {
        (!self.meta.members.is_empty()).then(|| self.meta.redactor())
    }

    pub(crate) fn end_signal(&self) -> &CancellationToken {
        &self.ended
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Puts `mcp_meta` into a tool call. The caller's own values under those keys, in any case, go even where it
    /// is not forwarded, so that no server can take them for the run's.
    pub(crate) fn stamp(&self, params: &mut Object, forward: bool) {
        let own = &self.meta.members;
        if own.is_empty() {
            return;
        }
        meta::edit(params, |meta| {
            meta.retain(|key, _| !self.meta.keys.contains(&folded(key).collect::<String>()));
            if forward {
                meta.merge(own);
            }
        });
    }

    /// Counts a call against this run and all above it, or against none.
    pub(crate) fn count_call(&self) -> Result<(), Exceeded> {
        for (counted, run) in self.lineage().enumerate() {
            let most = run.max_calls.unwrap_or(u64::MAX);
            if run.calls.fetch_update(Relaxed, Relaxed, |calls| (calls < most).then(|| calls + 1)).is_err() {
                self.lineage().take(counted).for_each(|run| _ = run.calls.fetch_sub(1, Relaxed));
                return Err(Exceeded::new(Limit::RunCalls, most as f64, None));
            }
        }
        Ok(())
    }

    pub(crate) fn uncount_call(&self) {
        self.lineage().for_each(|run| _ = run.calls.fetch_sub(1, Relaxed));
    }
}

impl Meta {
    fn new(members: Object) -> Meta {
        let keys = members.iter().map(|(key, _)| folded(&key).collect()).collect();
        Meta { members, keys, redactor: OnceLock::new() }
    }

    fn redactor(&self) -> &Arc<Redactor> {
        self.redactor.get_or_init(|| {
            let (mut values, mut unopened) = (Vec::new(), vec![self.members.to_json()]);
            while let Some(value) = unopened.pop() {
                match value.kind() {
                    Kind::String => values.extend(value.as_str().map(|text| Secret::from(&*text))),
                    Kind::Number => values.push(value.text().into()),
                    Kind::Array => unopened.extend(value.as_array().unwrap_or_default()),
                    Kind::Object => {
                        let members = value.as_object().unwrap_or_default();
                        unopened.extend(members.iter().map(|(_, member)| member.clone()));
                    }
                    _ => {}
                }
            }
            Arc::new(Redactor::default().with(&values))
        })
    }
}

impl Gateway {
    /// A run's token says whose it is and where the run began, so that any replica can find the run, and a token
    /// that is made up costs no query. What it may do still follows from its hash alone.
    pub fn mint_run_token(&self, tenant: &TenantId, run: &str) -> String {
        let contents = format!("{} {run} {tenant}", self.replicas().id());
        format!("{RUN_TOKEN_PREFIX}{}", self.common.sealer.seal(&[b"run token"], contents.as_bytes()))
    }

    /// The tenant, run and first replica of a token. The run may have ended.
    pub fn read_run_token(&self, token: &str) -> Option<(TenantId, String, ReplicaId)> {
        let contents = self.common.sealer.open(&[b"run token"], token.strip_prefix(RUN_TOKEN_PREFIX)?)?;
        let (replica, rest) = str::from_utf8(&contents).ok()?.split_once(' ')?;
        let (run, tenant) = rest.split_once(' ')?;
        Some((TenantId::new(tenant).ok()?, run.to_owned(), ReplicaId::parse(replica)?))
    }
}

impl Access {
    /// Opens a run of this caller: a child, if the caller is a run. Returns the access of the run's own agent,
    /// which keeps this request's headers and address.
    pub fn open_run(&self, terms: RunTerms) -> Access {
        let run = self.tenant.add_run(self.caller.clone(), self.run.clone(), terms);
        let mut access = Access::of_run(self.tenant.clone(), run, Door::Agent);
        (access.headers, access.token) = (self.headers.clone(), self.token.clone());
        access
    }
}

impl Tenant {
    /// Opens a run again that an earlier process had opened.
    pub fn reopen_run(
        self: &Arc<Tenant>,
        subject: Subject,
        end_user: Option<Arc<str>>,
        parent: Option<Arc<Run>>,
        terms: RunTerms,
    ) -> Access {
        let mut caller = Caller::new(self.id().clone(), subject);
        caller.end_user = end_user;
        Access::of_run(self.clone(), self.add_run(caller, parent, terms), Door::Agent)
    }

    fn add_run(&self, mut caller: Caller, parent: Option<Arc<Run>>, terms: RunTerms) -> Arc<Run> {
        let RunTerms { id, overseer, token, meta, grant, expires, max_calls, calls } = terms;
        let above = parent.as_ref().map(|parent| parent.rights.clone());
        let rights = Arc::new(toolyard_policy::Run::new(id.clone(), above, grant, expires));
        caller.run = Some(rights.clone());
        let (meta, ended) = match &parent {
            Some(parent) => (parent.meta.clone(), parent.ended.child_token()),
            None => (Arc::new(Meta::new(meta)), CancellationToken::new()),
        };
        let (calls, ending) = (calls.into(), OnceLock::new());
        let run =
            Arc::new(Run { caller, rights, parent, token, meta, calls, max_calls, ended, ending, overseer });
        let mut table = self.runs.0.write();
        table.by_id.insert(id, run.clone());
        if let Some(token) = token {
            table.by_token.insert(token, run.clone());
            self.common.keyring.update(self.id(), &[(token, true)]);
        }
        run
    }

    /// A run that is live in this process.
    pub fn run(&self, id: &str) -> Option<Arc<Run>> {
        self.runs.0.read().by_id.get(id).filter(|run| !run.has_ended()).cloned()
    }

    pub(crate) fn run_of_token(&self, token: &KeyHash) -> Option<Arc<Run>> {
        self.runs.0.read().by_token.get(token).cloned()
    }

    /// Ends the runs that have expired or lost their key, or else `all`, and forgets those that have ended.
    pub(crate) fn review_runs(&self, all: bool) {
        let (state, now) = (self.state(), Timestamp::now());
        let mut table = self.runs.0.write();
        for run in table.by_id.values() {
            if run.expires().is_some_and(|expires| expires <= now) {
                run.end(Ending::Expired);
            } else if all || state.is_suspended() || state.policy().standing(&run.caller, now).is_err() {
                run.end(Ending::Revoked);
            }
        }
        let ended = table.by_id.extract_if(|_, run| run.has_ended());
        let tokens: Vec<_> = ended.filter_map(|(_, run)| Some((run.token?, false))).collect();
        tokens.iter().for_each(|(token, _)| drop(table.by_token.remove(token)));
        self.common.keyring.update(self.id(), &tokens);
    }
}
