//! A run, as far as it bears on rights: it has those of the key that started it, and can only narrow them.

use std::sync::Arc;

use jiff::Timestamp;

use crate::holder::Holder;
use crate::{Grant, Principal, PrincipalId, Snapshot};

/// Runs are equal if their ids are.
#[derive(Debug)]
pub struct Run {
    id: Arc<str>,
    parent: Option<Arc<Run>>,
    /// A grant caps a run as it caps a team's keys, so it is read as a team's.
    cap: Option<Box<Principal>>,
    expires: Option<Timestamp>,
}

impl Run {
    /// A `grant` that names no servers leaves them as they are; [`Grant::NO_SERVERS`] leaves none. The run expires
    /// no later than its parent.
    pub fn new(
        id: Arc<str>,
        parent: Option<Arc<Run>>,
        grant: Option<Grant>,
        expires: Option<Timestamp>,
    ) -> Run {
        let cap = grant.map(|grant| {
            Box::new(Principal { grant: Some(grant), ..Principal::new(PrincipalId::Team(id.clone())) })
        });
        let expires = expires.into_iter().chain(parent.as_ref().and_then(|parent| parent.expires)).min();
        Run { id, parent, cap, expires }
    }

    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.expires
    }

    /// This run, its parent, and so on.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &Run> {
        std::iter::successors(Some(self), |run| run.parent.as_deref())
    }

    /// Every grant that narrows this run.
    pub(crate) fn caps<'a>(&'a self, snapshot: &'a Snapshot) -> impl Iterator<Item = Holder<'a>> {
        self.lineage().filter_map(move |run| Some(Holder { snapshot, principal: run.cap.as_deref()? }))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Run) -> bool {
        self.id == other.id
    }
}

impl Eq for Run {}
