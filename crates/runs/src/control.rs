//! Reading, steering, answering and stopping a run, and who may.

use std::sync::Arc;
use std::time::Duration;

use toolyard_gateway::{Access, Choice, Ending, MASTER_KEY_NAME};
use toolyard_wire::{Json, Object};

use crate::log::Log;
use crate::request::text;
use crate::summary::{Driver, Status, Story};
use crate::{Error, ErrorKind, Runs};

/// How long a stop waits for the database, so that a restart cannot bring the run's token back.
const STOP_WAIT: Duration = Duration::from_secs(5);

/// A caller, as far as it decides which runs are its own.
#[derive(Clone)]
pub(crate) struct Viewer {
    pub(crate) owner: String,
    /// Set for a run's token, which sees that run and those below it.
    run: Option<Arc<str>>,
    reads_all: bool,
}

pub(crate) struct Found {
    pub(crate) story: Story,
    /// Unless it has ended or lives in another instance.
    pub(crate) log: Option<Arc<Log>>,
}

impl Viewer {
    pub(crate) fn of(access: &Access) -> Result<Viewer, Error> {
        let state = access.tenant().state();
        let standing = access.standing(state.policy())?;
        Ok(Viewer {
            owner: standing.key().map_or_else(|| MASTER_KEY_NAME.to_owned(), |key| key.id.to_string()),
            run: access.run().map(|run| run.id().clone()),
            reads_all: standing.role().reads_everything(),
        })
    }

    fn sees(&self, owner: &str, story: &Story) -> bool {
        match &self.run {
            Some(own) => *own == story.summary.run_id || story.ancestors.contains(own),
            None => self.reads_all || self.owner == owner,
        }
    }

    fn refuse_token(&self, to: &str) -> Result<(), Error> {
        let why = || format!("A run's token may not {to}. Use the key that started the run");
        self.run
            .as_ref()
            .map_or(Ok(()), |_| Err(Error::new(ErrorKind::Forbidden, "run_token_not_allowed", why())))
    }
}

impl Found {
    fn live(&self) -> Result<&Arc<Log>, Error> {
        let why = "The run is live in another process of the gateway, which takes no requests for it. Try again shortly";
        self.log.as_ref().ok_or_else(|| Error::new(ErrorKind::Conflict, "run_not_active", why))
    }
}

impl Runs {
    pub(crate) async fn find(&self, access: &Access, id: &str) -> Result<Found, Error> {
        self.find_as(&Viewer::of(access)?, access, id).await
    }

    async fn find_as(&self, viewer: &Viewer, access: &Access, id: &str) -> Result<Found, Error> {
        let tenant = access.tenant().id();
        let (owner, found) = match self.saver.find(tenant, id) {
            Some(log) => (log.owner.clone(), Found { story: log.story(), log: Some(log) }),
            None => {
                let row = self.gateway.store().stored_run(tenant.as_str(), id).await?;
                let row = row.ok_or_else(Error::not_found)?;
                (row.owner.clone(), Found { story: Story::of(&row)?, log: None })
            }
        };
        if viewer.sees(&owner, &found.story) { Ok(found) } else { Err(Error::not_found()) }
    }

    pub async fn get(&self, access: &Access, id: &str) -> Result<Json, Error> {
        Ok(self.find(access, id).await?.story.summary.to_json())
    }

    /// The caller's runs, or for an admin the tenant's: the newest first, from the one after the run `after`.
    pub async fn list(&self, access: &Access, after: Option<&str>, limit: usize) -> Result<Object, Error> {
        let (viewer, tenant) = (Viewer::of(access)?, access.tenant().id());
        viewer.refuse_token("list runs")?;
        let owner = (!viewer.reads_all).then_some(viewer.owner.as_str());
        let rows = self.gateway.store().list_runs(tenant.as_str(), owner, after, limit + 1).await?;
        let summaries = rows.iter().take(limit).filter_map(|row| match self.saver.find(tenant, &row.id) {
            Some(log) => Some(log.summary()),
            None => Story::of(row).ok().map(|story| story.summary),
        });
        let data: Vec<Json> = summaries.map(|summary| summary.to_json()).collect();
        let page = Object::new().with("object", "list").with("data", Json::array_of(&data));
        Ok(page.with("has_more", rows.len() > limit))
    }

    pub async fn stop(&self, access: &Access, id: &str) -> Result<Json, Error> {
        let found = self.find(access, id).await?;
        if found.story.summary.status.is_final() {
            return Ok(found.story.summary.to_json());
        }
        let log = found.live()?;
        log.run().inspect(|run| run.end(Ending::Stopped));
        if found.story.summary.driver == Driver::External {
            let _ = tokio::time::timeout(STOP_WAIT, log.laid_to_rest()).await;
        }
        Ok(Object::new().with("run_id", id).with("status", "stopping").into())
    }

    pub async fn steer(&self, access: &Access, id: &str, body: &Object) -> Result<Json, Error> {
        let found = self.find(access, id).await?;
        let conflict = |code, why: &str| Err(Error::new(ErrorKind::Conflict, code, why));
        if found.story.summary.status != Status::Running || found.story.summary.driver != Driver::Agent {
            return conflict(
                "run_not_accepting_steer",
                "Only a `running` run of the gateway's agent can be steered",
            );
        }
        let said = ["input", "message", "text"].into_iter().find_map(|name| text(body, name).ok().flatten());
        let why = "Send the text in `input`, `message` or `text`";
        let said = said.ok_or_else(|| Error::new(ErrorKind::Invalid, "invalid_steer_input", why))?;
        if !found.live()?.steer(said) {
            return conflict("steer_not_accepted", "The run has ended, or has too much unread steering");
        }
        Ok(Object::new().with("object", "hermes.run.steer").with("run_id", id).with("accepted", true).into())
    }

    /// Answers what the run's `approval.request` events ask. A server's form is for the run's owner, and a tool
    /// call for an approver: `settle` answers one of those, and says whether it was still waiting.
    pub async fn answer<F: Future<Output = Result<bool, Error>>>(
        &self,
        access: &Access,
        id: &str,
        body: &Object,
        settle: impl Fn(String, Choice) -> F,
    ) -> Result<Json, Error> {
        let viewer = Viewer::of(access)?;
        let may_approve = access.standing(access.tenant().state().policy())?.may_approve();
        let as_approver = Viewer { reads_all: viewer.reads_all || may_approve, ..viewer.clone() };
        let found = self.find_as(&as_approver, access, id).await?;
        viewer.refuse_token("answer for the run")?;
        let Answer { choice, request_id, all, content } = Answer::read(body)?;
        if found.story.summary.status.is_final() {
            return Err(Error::new(ErrorKind::Conflict, "approval_not_active", "The run has ended"));
        }
        let log = found.live()?;
        let mut chosen = log.unanswered();
        chosen.retain(|asked| asked.is_call || viewer.sees(&log.owner, &found.story));
        chosen.retain(|asked| request_id.as_ref().is_none_or(|id| *id == asked.id));
        chosen.truncate(if all { usize::MAX } else { 1 });
        if !may_approve && chosen.iter().any(|asked| asked.is_call) {
            let why =
                "Only an admin, or a key with `can_approve`, may answer for a tool call. Ask one of them";
            return Err(Error::new(ErrorKind::Forbidden, "approval_not_allowed", why));
        }
        let mut resolved = 0_u64;
        for asked in chosen {
            resolved += u64::from(match asked.is_call {
                true => settle(asked.id, choice).await?,
                false => log.answer_form(&asked.id, choice, &content),
            });
        }
        if resolved == 0 {
            let why = "The run does not wait for that answer. Its `approval.request` events say what it asks";
            return Err(Error::new(ErrorKind::Conflict, "approval_not_pending", why));
        }
        let mut reply = Object::new().with("object", "hermes.run.approval_response").with("run_id", id);
        reply = reply.with("choice", choice.name()).with("resolved", resolved);
        request_id.iter().for_each(|id| reply.set("request_id", id.as_str()));
        Ok(reply.into())
    }
}

struct Answer {
    choice: Choice,
    request_id: Option<String>,
    all: bool,
    /// The values of a form's fields.
    content: Object,
}

impl Answer {
    fn read(body: &Object) -> Result<Answer, Error> {
        let refuse = |code, why: &str| Error::new(ErrorKind::Invalid, code, why);
        let choice = Choice::parse(&body.str("choice").unwrap_or_default()).ok_or_else(|| {
            refuse("invalid_approval_choice", "`choice` must be once, session, always or deny")
        })?;
        let request_id = body.present("request_id").map(|id| {
            let id = id.as_str().map(String::from).filter(|id| (1..=256).contains(&id.chars().count()));
            id.ok_or_else(|| refuse("invalid_approval_request", "`request_id` must be 1 to 256 characters"))
        });
        let content = body.present("content").map(|content| {
            content
                .as_object()
                .ok_or_else(|| refuse("invalid_approval_request", "`content` must be an object"))
        });
        Ok(Answer {
            choice,
            request_id: request_id.transpose()?,
            all: ["all", "resolve_all"].iter().any(|name| body.get(name) == Some(&Json::TRUE)),
            content: content.transpose()?.unwrap_or_default(),
        })
    }
}
