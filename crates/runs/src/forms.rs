//! Servers' forms that wait for a run's owner.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use toolyard_gateway::Choice;
use toolyard_wire::{Json, Object};

use crate::log::Log;

const MOST_OPEN: usize = 64;
const LARGEST_FORM: usize = 64 << 10;
const PATTERN_KEY: &str = "mcp_elicitation";

/// The oldest first.
#[derive(Default)]
pub(crate) struct Forms(Mutex<Vec<Form>>);

struct Form {
    id: String,
    answer: oneshot::Sender<Object>,
}

/// Withdraws its form when dropped.
struct Asked {
    log: Arc<Log>,
    id: String,
}

/// Gives the result of `elicitation/create`.
pub(crate) async fn ask(log: Arc<Log>, server: String, params: Object) -> Object {
    let id = format!("{:032x}", toolyard_auth::random_id());
    let (answer, answered) = oneshot::channel();
    {
        let mut open = log.forms.0.lock();
        if open.len() >= MOST_OPEN || params.size_hint() > LARGEST_FORM {
            return action("decline");
        }
        open.push(Form { id: id.clone(), answer });
        log.add("approval.request", request(&id, &server, &params));
    }
    let _asked = Asked { log, id };
    answered.await.unwrap_or_else(|_| action("cancel"))
}

fn action(name: &str) -> Object {
    Object::new().with("action", name)
}

fn request(id: &str, server: &str, params: &Object) -> Object {
    let schema = params.object("requestedSchema").unwrap_or_default();
    let mut description = format!("Server `{server}` asks for an answer");
    for (name, field) in schema.object("properties").unwrap_or_default().iter() {
        let field = field.as_object().unwrap_or_default();
        description += &format!("\n- {name} ({})", field.str("type").unwrap_or("any".into()));
        description.extend(field.str("description").map(|text| format!(": {text}")));
    }
    Object::new()
        .with("request_id", id)
        .with("command", &*params.str("message").unwrap_or_default())
        .with("description", description)
        .with("pattern_key", PATTERN_KEY)
        .with("pattern_keys", Json::of(&[PATTERN_KEY]))
        .with("choices", Json::of(&["once", "deny"]))
        .with("server", server)
        .with("requested_schema", schema)
}

impl Log {
    /// Returns whether the form was still open. Any choice but `deny` accepts, with `content` as the fields' values.
    pub(crate) fn answer_form(&self, id: &str, choice: Choice, content: &Object) -> bool {
        let mut open = self.forms.0.lock();
        let Some(form) = open.extract_if(.., |form| form.id == id).next() else { return false };
        self.note_answer(id, choice.name());
        let accepted = || action("accept").with("content", content.clone());
        let _ = form.answer.send(if choice == Choice::Deny { action("decline") } else { accepted() });
        true
    }

    fn note_answer(&self, id: &str, choice: &str) {
        let fields = Object::new().with("choice", choice).with("resolved", 1u64).with("request_id", id);
        self.add("approval.responded", fields);
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        if self.log.forms.0.lock().extract_if(.., |form| form.id == self.id).count() > 0 {
            self.log.note_answer(&self.id, "cancel");
        }
    }
}
