//! Listing and answering waiting calls, on whichever replica's desk they lie.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolyard_wire::Json;

use super::desk::Answer;
use super::{Allowance, Choice, Person};
use crate::replicas::{Errand, ReplicaId, Unreachable};
use crate::{Access, Tenant};

#[derive(Serialize, Deserialize)]
pub(crate) enum DeskErrand {
    List,
    Allowance(String),
    Settle(String, Choice, Person),
}

impl Tenant {
    /// How many calls wait in this process.
    pub fn approvals_waiting(&self) -> usize {
        self.desk.waiting().len()
    }

    /// The calls that wait, in every replica that answers, as the API shows them. The oldest come first.
    pub async fn pending_approvals(&self) -> Vec<Json> {
        let errand = Errand::Desk(self.id().clone(), DeskErrand::List);
        let others = self.common.replicas.ask_all::<Vec<String>>(&errand).await;
        let mut all: Vec<Json> = self.desk.waiting().iter().map(|pending| pending.to_json()).collect();
        all.extend(
            others.into_iter().flat_map(|(_, theirs)| theirs).filter_map(|text| Json::parse(text).ok()),
        );
        all.sort_by_cached_key(|pending| pending.member("created_at").map(|time| time.text().to_owned()));
        all
    }

    /// What the choice `always` would store for this call, but for who made it. `None` if no such call waits.
    pub async fn allowance_for(&self, id: &str) -> Result<Option<Allowance>, Unreachable> {
        self.at_desk_of(id, DeskErrand::Allowance(id.to_owned())).await
    }

    pub(crate) fn attend(&self, errand: DeskErrand) -> Json {
        let waiting = self.desk.waiting();
        match errand {
            // As text, so that the arguments keep their bytes.
            DeskErrand::List => Json::of(
                &waiting.iter().map(|pending| pending.to_json().text().to_owned()).collect::<Vec<_>>(),
            ),
            DeskErrand::Allowance(id) => {
                Json::of(&waiting.iter().find(|pending| pending.id == id).map(|pending| pending.allowance()))
            }
            DeskErrand::Settle(id, choice, by) => {
                Json::of(&self.desk.settle(&id, Answer { choice, by, via: "api" }))
            }
        }
    }

    async fn at_desk_of<T: DeserializeOwned>(
        &self,
        id: &str,
        errand: DeskErrand,
    ) -> Result<Option<T>, Unreachable> {
        let replicas = &self.common.replicas;
        let Some(owner) = id.get(16..).and_then(ReplicaId::parse) else { return Ok(None) };
        match replicas.find(owner).await {
            Some(peer) => {
                replicas.ask(&peer, &Errand::Desk(self.id().clone(), errand)).await.ok_or(Unreachable)
            }
            None => Ok(self.attend(errand).decode().unwrap_or(None)),
        }
    }
}

impl Access {
    /// Answers a waiting call of this caller's tenant, and returns the choice as it counts. `None` if no such call
    /// waits, or the caller may not approve. For `always`, store [`Tenant::allowance_for`] it first.
    pub async fn answer_approval(&self, id: &str, choice: Choice) -> Result<Option<Choice>, Unreachable> {
        if !self.standing(self.tenant.state().policy()).is_ok_and(|standing| standing.may_approve()) {
            return Ok(None);
        }
        self.tenant.at_desk_of(id, DeskErrand::Settle(id.to_owned(), choice, Person::of(self))).await
    }
}
