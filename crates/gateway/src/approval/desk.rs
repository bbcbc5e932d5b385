//! A tenant's waiting calls, and the approvals that hold for a session.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use toolyard_wire::{Json, Object};

use super::{Choice, Pending, Person, Unapproved};

/// Past this, the oldest is forgotten, and its caller is asked again.
const MOST_REMEMBERED: usize = 4096;
/// Of the arguments of all waiting calls. One call alone may be as large as a request.
const MOST_BYTES: usize = 64 << 20;
/// What Hermes's clients know an MCP approval by.
const PATTERN_KEY: &str = "mcp_elicitation";

#[derive(Default)]
pub(crate) struct Desk(Mutex<Papers>);

#[derive(Default)]
struct Papers {
    /// The oldest first.
    waiting: Vec<(Arc<Pending>, oneshot::Sender<Answer>)>,
    /// A session, and the id of what is allowed in it.
    remembered: VecDeque<(String, String)>,
}

pub(super) struct Answer {
    pub(super) choice: Choice,
    pub(super) by: Person,
    /// `api` or `elicitation`.
    pub(super) via: &'static str,
}

/// A call's place on the desk. Dropping it withdraws the call.
pub(super) struct Ticket<'a> {
    desk: &'a Desk,
    id: &'a str,
    pub(super) answer: oneshot::Receiver<Answer>,
}

impl Desk {
    /// The oldest first.
    pub(super) fn waiting(&self) -> Vec<Arc<Pending>> {
        self.0.lock().waiting.iter().map(|(pending, _)| pending.clone()).collect()
    }

    pub(super) fn remembers(&self, pending: &Pending) -> bool {
        let entry = pending.session.clone().map(|session| (session, pending.allowance_id()));
        entry.is_some_and(|entry| self.0.lock().remembered.contains(&entry))
    }

    pub(super) fn put<'a>(
        &'a self,
        pending: &'a Arc<Pending>,
        most: usize,
    ) -> Result<Ticket<'a>, Unapproved> {
        let announcement = pending.run.as_ref().map(|run| (run, request_event(pending, run)));
        let mut papers = self.0.lock();
        let others = || papers.waiting.iter().map(|(other, _)| other);
        let own = || others().filter(|other| other.caller.key == pending.caller.key);
        let size = |other: &Arc<Pending>| other.arguments.as_bytes().len();
        // A key has only half of each, so that one agent in a loop cannot shut out the others.
        if others().count() >= most
            || own().count() >= most.div_ceil(2)
            || others().map(size).sum::<usize>() >= MOST_BYTES
            || own().map(size).sum::<usize>() >= MOST_BYTES / 2
        {
            return Err(Unapproved::Crowded);
        }
        let (sender, answer) = oneshot::channel();
        papers.waiting.push((pending.clone(), sender));
        // Under the lock, so that a run never hears the answer before the question.
        if let Some((run, event)) = announcement {
            run.overseer().announce("approval.request", event);
        }
        Ok(Ticket { desk: self, id: &pending.id, answer })
    }

    /// Returns the choice as it counts, or `None` if the call no longer waits.
    pub(super) fn settle(&self, id: &str, mut answer: Answer) -> Option<Choice> {
        let mut papers = self.0.lock();
        let (pending, sender) = papers.take(id)?;
        match (answer.choice, &pending.session) {
            (Choice::Session, None) => answer.choice = Choice::Once,
            (Choice::Session, Some(session)) => {
                papers.remembered.truncate(MOST_REMEMBERED - 1);
                papers.remembered.push_front((session.clone(), pending.allowance_id()));
            }
            _ => {}
        }
        let choice = answer.choice;
        announce_end(&pending, choice.name());
        sender.send(answer).ok().map(|()| choice)
    }
}

impl Papers {
    fn take(&mut self, id: &str) -> Option<(Arc<Pending>, oneshot::Sender<Answer>)> {
        let at = self.waiting.iter().position(|(pending, _)| pending.id == id)?;
        Some(self.waiting.remove(at))
    }
}

impl Ticket<'_> {
    /// Takes the call off the desk. If an answer got there first, that stands.
    pub(super) fn withdraw(&mut self, why: &str) -> Option<Answer> {
        if let Some((pending, _)) = self.desk.0.lock().take(self.id) {
            announce_end(&pending, why);
        }
        self.answer.try_recv().ok()
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.withdraw("cancel");
    }
}

fn request_event(pending: &Pending, run: &crate::Run) -> Object {
    let arguments = pending.arguments.text();
    // Cleaned before it is cut, so that no secret is cut in half.
    let arguments = run.clean(&arguments[..arguments.floor_char_boundary(1 << 17)]);
    Object::new()
        .with("request_id", pending.id.as_str())
        .with("command", pending.prompt(&arguments))
        .with("description", format!("Server `{}` needs an approval for this tool", pending.server))
        .with("pattern_key", PATTERN_KEY)
        .with("pattern_keys", Json::of(&[PATTERN_KEY]))
        .with("choices", pending.choices())
        .with("server", &*pending.server)
        .with("tool", pending.tool.as_str())
}

fn announce_end(pending: &Pending, choice: &str) {
    if let Some(run) = &pending.run {
        let fields = Object::new().with("choice", choice).with("resolved", 1_u64);
        run.overseer().announce("approval.responded", fields.with("request_id", pending.id.as_str()));
    }
}
