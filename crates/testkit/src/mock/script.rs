//! What a test tells a mock to offer and to announce.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::{Call, HttpReply, Mock, Received, Reply};
use crate::message::Message;
use crate::wait::{Gate, until};

pub(super) type Handler = Arc<dyn Fn(Call) -> BoxFuture<'static, Reply> + Send + Sync>;
type Interceptor = Box<dyn FnMut(&Received) -> Option<HttpReply> + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [List; 4] = [List::Tools, List::Prompts, List::Resources, List::Templates];

    pub fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The member of a listing that holds the items.
    pub fn member(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The member that names an item.
    pub fn key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    /// The notification that announces a change.
    pub fn changed(self) -> String {
        format!("notifications/{}/list_changed", self.capability())
    }

    pub(super) fn capability(self) -> &'static str {
        ["tools", "prompts", "resources", "resources"][self as usize]
    }
}

#[derive(Default)]
pub(super) struct Script {
    pub(super) items: Vec<Item>,
    pub(super) overrides: HashMap<String, Handler>,
    pub(super) interceptor: Option<Interceptor>,
}

pub(super) struct Item {
    pub(super) list: List,
    pub(super) definition: Message,
    pub(super) handler: Handler,
}

impl Item {
    fn name(&self) -> &str {
        self.definition[self.list.key()].as_str().unwrap_or_default()
    }
}

impl Script {
    /// A template matches every URI that starts as it does.
    pub(super) fn find(&self, list: List, name: &str) -> Option<&Item> {
        self.items.iter().filter(|item| item.list == list).find(|item| match item.name().split_once('{') {
            Some((start, _)) if list == List::Templates => name.starts_with(start),
            _ => item.name() == name,
        })
    }
}

fn boxed<F: Future<Output: Into<Reply>> + Send + 'static>(
    handler: impl Fn(Call) -> F + Send + Sync + 'static,
) -> Handler {
    Arc::new(move |call| handler(call).map(Into::into).boxed())
}

impl Mock {
    /// Adds an item, or replaces the one of that name. `definition` is JSON, and is listed byte for byte.
    pub fn offer<F: Future<Output: Into<Reply>> + Send + 'static>(
        &self,
        list: List,
        definition: impl ToString,
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> &Mock {
        let item = Item { list, definition: Message::new(definition.to_string()), handler: boxed(handler) };
        let items = &mut self.server.script.lock().items;
        match items.iter_mut().find(|old| old.list == list && old.name() == item.name()) {
            Some(old) => *old = item,
            None => items.push(item),
        }
        self
    }

    pub fn remove(&self, list: List, name: &str) -> &Mock {
        self.server.script.lock().items.retain(|item| item.list != list || item.name() != name);
        self
    }

    /// A tool that takes any arguments.
    pub fn tool<F: Future<Output: Into<Reply>> + Send + 'static>(
        &self,
        name: &str,
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> &Mock {
        self.offer(List::Tools, json!({"name": name, "inputSchema": {"type": "object"}}), handler)
    }

    /// A tool that always gives this reply.
    pub fn fixed(&self, name: &str, reply: impl Into<Reply>) -> &Mock {
        let reply = reply.into();
        self.tool(name, move |_| std::future::ready(reply.clone()))
    }

    /// A tool whose text is the exact text of its arguments.
    pub fn echo(&self, name: &str) -> &Mock {
        self.tool(name, |call| async move { call.raw_arguments().to_owned() })
    }

    /// As [`Mock::echo`], but it answers only once the gate is open, and never if it is cancelled first.
    pub fn gated(&self, name: &str) -> Gate {
        let gate = Gate::new();
        let held = gate.clone();
        self.tool(name, move |call| {
            let gate = held.clone();
            async move {
                tokio::select! {
                    () = gate.wait() => call.raw_arguments().into(),
                    () = call.cancelled() => Reply::Silence,
                }
            }
        });
        gate
    }

    /// A prompt of one message.
    pub fn prompt(&self, name: &str, text: &str) -> &Mock {
        let result = json!({"messages": [{"role": "user", "content": {"type": "text", "text": text}}]});
        self.offer(List::Prompts, json!({"name": name}), move |_| std::future::ready(result.clone()))
    }

    pub fn resource(&self, uri: &str, text: &str) -> &Mock {
        self.readable(List::Resources, uri, text)
    }

    pub fn template(&self, uri_template: &str, text: &str) -> &Mock {
        self.readable(List::Templates, uri_template, text)
    }

    fn readable(&self, list: List, name: &str, text: &str) -> &Mock {
        let text = text.to_owned();
        self.offer(list, json!({list.key(): name, "name": name}), move |call| {
            std::future::ready(json!({"contents": [{"uri": call.params()["uri"], "text": text}]}))
        })
    }

    /// Takes over a method, ahead of every check. [`Reply::Usual`] hands the request back.
    pub fn on<F: Future<Output: Into<Reply>> + Send + 'static>(
        &self,
        method: &str,
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> &Mock {
        self.server.script.lock().overrides.insert(method.into(), boxed(handler));
        self
    }

    /// Makes each request of this method wait until the gate is open, and then answers it as usual.
    pub fn hold(&self, method: &str) -> Gate {
        let gate = Gate::new();
        let held = gate.clone();
        self.on(method, move |_| {
            let gate = held.clone();
            async move {
                gate.wait().await;
                Reply::Usual
            }
        });
        gate
    }

    /// Sees each HTTP request first, and may answer it. Replaces any earlier one; must not call this mock.
    pub fn intercept(
        &self,
        interceptor: impl FnMut(&Received) -> Option<HttpReply> + Send + 'static,
    ) -> &Mock {
        self.server.script.lock().interceptor = Some(Box::new(interceptor));
        self
    }

    /// Waits until somebody would hear of a change to `list`, then tells all who would.
    pub async fn announce(&self, list: List) {
        self.broadcast(&list.changed(), json!({})).await;
    }

    /// Waits until somebody is subscribed to `uri` and would hear of it, then tells all who would.
    pub async fn announce_update(&self, uri: &str) {
        self.broadcast("notifications/resources/updated", json!({"uri": uri})).await;
    }

    /// How many sessions and listen requests are subscribed to `uri`.
    pub fn subscribers(&self, uri: &str) -> usize {
        self.server.live_peers().iter().map(|peer| peer.subscriptions_to(uri)).sum()
    }

    async fn broadcast(&self, method: &str, params: Value) {
        until(&format!("a listener for {method}"), || {
            self.server.live_peers().iter().map(|peer| peer.announce(method, &params)).sum::<usize>() > 0
        })
        .await;
    }
}
