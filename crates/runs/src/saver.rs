//! This process's live runs, and the one task that brings their changes to the store, many in each transaction.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use toolyard_policy::TenantId;
use toolyard_store::Store;

use crate::log::Log;

/// How long changes are gathered. A killed process loses about this much of its runs' events.
const GATHERING: Duration = Duration::from_millis(25);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const RUNS_PER_WRITE: usize = 256;

type RunKey = (TenantId, Arc<str>);

/// A run is held from its creation until its end is stored, so the quotas on runs bound both collections.
pub(crate) struct Saver {
    store: Store,
    held: Mutex<HashMap<RunKey, Arc<Log>>>,
    changed: Mutex<Vec<RunKey>>,
    woken: Notify,
    pub(crate) turn: tokio::sync::Mutex<()>,
}

impl Saver {
    pub(crate) fn new(store: Store) -> Arc<Saver> {
        let (held, changed, woken, turn) = Default::default();
        Arc::new(Saver { store, held, changed, woken, turn })
    }

    pub(crate) fn hold(&self, log: &Arc<Log>) {
        self.held.lock().insert((log.tenant.clone(), log.id.clone()), log.clone());
    }

    pub(crate) fn find(&self, tenant: &TenantId, id: &str) -> Option<Arc<Log>> {
        self.held.lock().get(&(tenant.clone(), id.into())).cloned()
    }

    /// Lets go of the runs that are live under any other name than `home`. Nothing more of them is stored.
    pub(crate) fn disown_all_but(&self, home: &str) {
        self.held.lock().extract_if(|_, log| log.home != home).for_each(|(_, log)| log.disowned.cancel());
    }

    pub(crate) fn enqueue(&self, tenant: &TenantId, id: &Arc<str>) {
        self.changed.lock().push((tenant.clone(), id.clone()));
        self.woken.notify_one();
    }

    pub(crate) async fn work(&self) {
        let mut has_warned = false;
        loop {
            self.woken.notified().await;
            tokio::time::sleep(GATHERING).await;
            let outcome = self.save().await;
            if let Err(cause) = &outcome {
                if !has_warned {
                    tracing::warn!("runs' events wait in memory, since they cannot be stored: {cause}");
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
            has_warned = outcome.is_err();
        }
    }

    /// Stores every change so far. What cannot be stored is queued again.
    pub(crate) async fn save(&self) -> Result<(), toolyard_store::Error> {
        let _turn = self.turn.lock().await;
        let changed = std::mem::take(&mut *self.changed.lock());
        let logs: Vec<_> = changed.iter().filter_map(|(tenant, id)| self.find(tenant, id)).collect();
        let mut outcome = Ok(());
        for logs in logs.chunks(RUNS_PER_WRITE) {
            let (updates, numbers): (Vec<_>, Vec<_>) = logs.iter().map(|log| log.unsaved()).unzip();
            let ended: Vec<bool> = updates.iter().map(|update| update.has_ended).collect();
            if outcome.is_ok() {
                outcome = self.store.update_runs(updates).await;
            }
            for ((log, number), has_ended) in logs.iter().zip(numbers).zip(ended) {
                if outcome.is_err() {
                    log.publish();
                    continue;
                }
                log.note_saved(number);
                if has_ended {
                    self.held.lock().remove(&(log.tenant.clone(), log.id.clone()));
                }
            }
        }
        outcome
    }
}
