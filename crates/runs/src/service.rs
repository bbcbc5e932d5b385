//! All runs of this instance: their start after a restart, their tasks and their number.

use std::collections::HashMap;
use std::hash::RandomState;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use toolyard_gateway::{Access, Ending, Gateway, MASTER_KEY_NAME, Run, RunTerms, Tenant};
use toolyard_policy::{Subject, TenantId};
use toolyard_store::StoredRun;
use toolyard_wire::Json;

use crate::agent::{self, Brief};
use crate::log::{Log, Outcome};
use crate::saver::Saver;
use crate::summary::{Driver, Kept, Story};
use crate::{Error, ErrorKind};

pub struct Runs {
    pub(crate) gateway: Arc<Gateway>,
    /// Names this instance in the rows of its live runs, across restarts, unless it is one of several replicas.
    pub(crate) instance: String,
    /// Asks for a look for runs without an owner.
    pub(crate) orphans: Arc<Notify>,
    pub(crate) saver: Arc<Saver>,
    pub(crate) draining: CancellationToken,
    pub(crate) tasks: TaskTracker,
    /// Requests with one idempotency key take turns on one of these.
    pub(crate) turns: [tokio::sync::Mutex<()>; 32],
    pub(crate) hasher: RandomState,
    counts: Arc<Counts>,
    _saving: AbortOnDropHandle<()>,
}

/// Live runs, by tenant and driver.
type Counts = Mutex<HashMap<TenantId, [usize; 2]>>;

/// A place among a tenant's live runs.
pub(crate) struct Slot {
    counts: Arc<Counts>,
    tenant: TenantId,
    driver: Driver,
}

impl Runs {
    /// Takes up the runs that no living process has. The gateway must know its tenants and keys by now, and have
    /// joined its replicas.
    pub async fn start(gateway: Arc<Gateway>, instance: String) -> Result<Arc<Runs>, toolyard_store::Error> {
        let saver = Saver::new(gateway.store().clone());
        let saving = saver.clone();
        let _saving = AbortOnDropHandle::new(tokio::spawn(async move { saving.work().await }));
        let (orphans, draining, tasks, turns, hasher, counts) = Default::default();
        let runs = Arc::new(Runs {
            gateway,
            instance,
            orphans,
            saver,
            draining,
            tasks,
            turns,
            hasher,
            counts,
            _saving,
        });
        runs.move_in().await?;
        runs.saver.save().await?;
        Ok(runs)
    }

    /// External runs go on, and the agent's are marked `interrupted`.
    pub(crate) fn take_up_all(self: &Arc<Runs>, rows: Vec<StoredRun>) {
        let mut left: Vec<_> =
            rows.into_iter().filter_map(|row| Some((Story::of(&row).ok()?, row))).collect();
        left.sort_by_key(|(story, _)| story.ancestors.len());
        left.into_iter().for_each(|(story, row)| self.take_up(story, row));
    }

    fn take_up(self: &Arc<Runs>, story: Story, row: StoredRun) {
        let Some(tenant) = TenantId::new(&row.tenant).ok().and_then(|id| self.gateway.tenant(&id)) else {
            return;
        };
        let summary = story.summary.clone();
        let log = self.new_log(&tenant, row.owner.clone(), story);
        self.saver.hold(&log);
        let kept = Kept::of(&row);
        let subject = match (kept.as_ref().and_then(|kept| kept.person.clone()), row.owner.parse()) {
            (Some(record), _) => tenant.state().issuer().map(|issuer| Subject::Person(issuer.person(record))),
            (None, Ok(hash)) => Some(Subject::Key(hash)),
            (None, Err(_)) => (row.owner == MASTER_KEY_NAME).then_some(Subject::Master),
        };
        let Some((kept, subject)) = kept.zip(subject) else {
            return log.finish(Outcome::Interrupted);
        };
        let parent = match summary.parent_run_id.map(|id| tenant.run(&id)) {
            Some(None) => return log.finish(Outcome::Cancelled(Ending::Stopped)),
            parent => parent.flatten(),
        };
        let mut terms = RunTerms::new(summary.run_id, log.clone());
        terms.meta = Json::parse(kept.meta).ok().and_then(|meta| meta.as_object()).unwrap_or_default();
        (terms.token, terms.grant, terms.expires) = (Some(kept.token_hash), kept.grant, kept.expires);
        (terms.max_calls, terms.calls) = (summary.max_calls, summary.calls);
        let access = tenant.reopen_run(subject, kept.end_user, parent, terms);
        if let Ok(slot) = self.take_slot(tenant.id(), Driver::External, usize::MAX, "") {
            self.drive(access, log, None, slot);
        }
    }

    pub(crate) fn new_log(&self, tenant: &Tenant, owner: String, story: Story) -> Arc<Log> {
        let parent = story.ancestors.first().and_then(|id| self.saver.find(tenant.id(), id));
        Log::new(
            tenant.id().clone(),
            owner,
            self.home(),
            story,
            parent,
            tenant.state().runs().retention,
            self.saver.clone(),
        )
    }

    pub(crate) fn take_slot(
        &self,
        tenant: &TenantId,
        driver: Driver,
        most: usize,
        setting: &str,
    ) -> Result<Slot, Error> {
        let mut counts = self.counts.lock();
        if counts.get(tenant).map_or(0, |counts| counts[driver as usize]) >= most {
            let why =
                format!("The tenant may have {most} such runs at once (`{setting}`). Wait for one to end");
            return Err(Error::new(ErrorKind::Limit, "rate_limit_exceeded", why));
        }
        counts.entry(tenant.clone()).or_default()[driver as usize] += 1;
        Ok(Slot { counts: self.counts.clone(), tenant: tenant.clone(), driver })
    }

    /// Starts the run's task. Without a `brief`, somebody else's agent does the work.
    pub(crate) fn drive(self: &Arc<Runs>, access: Access, log: Arc<Log>, brief: Option<Brief>, slot: Slot) {
        let Some(run) = access.run().cloned() else { return };
        log.follow(&run);
        let runs = self.clone();
        self.tasks.spawn(async move {
            let work = async {
                let Some(brief) = brief else {
                    runs.draining.cancelled().await;
                    runs.gateway.drain().await;
                    return None;
                };
                Some(Box::pin(agent::work(&runs, Arc::new(access), &run, &log, brief)).await)
            };
            let outcome = tokio::select! {
                biased;
                () = log.disowned.cancelled() => {
                    run.end(Ending::Stopped);
                    None
                }
                ending = end_of(&run) => Some(Outcome::Cancelled(ending)),
                outcome = work => outcome,
            };
            // Whoever sees the last event must find the place free.
            drop(slot);
            // An external run outlives the process.
            if let Some(outcome) = outcome {
                log.finish(outcome);
                run.end(Ending::Finished);
            }
        });
    }

    /// Refuses new runs, interrupts the agent's once their tool calls in flight have finished, and stores all.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Err(cause) = self.saver.save().await {
            tracing::warn!("the last events of some runs are lost: {cause}");
        }
    }
}

async fn end_of(run: &Run) -> Ending {
    if let Some(expires) = run.expires() {
        let left = Timestamp::now().duration_until(expires).try_into().unwrap_or_default();
        if tokio::time::timeout(left, run.ended()).await.is_err() {
            run.end(Ending::Expired);
        }
    }
    run.ended().await
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        if let Some(own) = counts.get_mut(&self.tenant) {
            own[self.driver as usize] -= 1;
            if *own == [0, 0] {
                counts.remove(&self.tenant);
            }
        }
    }
}
