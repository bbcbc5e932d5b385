//! What a mock does with a message, whichever transport brought it.

use std::sync::Arc;

use serde_json::{Value, json};
use toolyard_wire::{Era, Revision};

use super::admit::Refusal;
use super::peer::{Out, Sink};
use super::{Call, List, Peer, Received, Reply, Server, Transport};
use crate::message::meta;
use crate::shape;

impl Server {
    /// Starts on one message. Whatever answers it goes to `sink`.
    pub(super) fn dispatch(self: &Arc<Self>, peer: &Peer, received: Received, sink: &Sink) {
        let checked = shape::envelope(&received)
            .and_then(|()| if received.is_request() { Ok(()) } else { shape::params(&received) });
        if let Err(rule) = checked {
            let _ = sink.send(refuse(&Value::Null, self.violation(&received, -32600, &rule)));
        } else if received.is_response() {
            peer.take_answer(&received);
        } else if received.is_request() {
            let call = Call::new(received, peer.clone(), sink.clone());
            peer.state().running.push(call.clone());
            tokio::spawn(self.clone().run(call));
        } else if received.method() == "notifications/initialized" {
            peer.state().initialized = true;
        } else if received.method() == "notifications/cancelled" {
            let id = &received.params()["requestId"];
            let running = peer.state().running.clone();
            let by_notice = |call: &&Call| call.era() == Era::Legacy || call.transport != Transport::Http;
            running
                .iter()
                .filter(by_notice)
                .filter(|call| call.id() == id)
                .for_each(|call| self.cancel(call));
        }
    }

    fn cancel(&self, call: &Call) {
        if !call.is_cancelled() {
            call.cancel();
            self.cancelled.push(Received::clone(call));
        }
    }

    async fn run(self: Arc<Self>, call: Call) {
        let cancel_on_disconnect = async {
            if call.era() == Era::Modern && call.transport == Transport::Http {
                call.disconnected().await;
                self.cancel(&call);
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = self.answer(&call) => outcome,
            reply = call.early_reply() => Ok(reply),
            never = cancel_on_disconnect => never,
        };
        call.session().state().running.retain(|other| !other.is(&call));
        if !call.is_cancelled() {
            let out =
                outcome.map_or_else(|no| Some(refuse(call.id(), no)), |reply| self.encode(&call, reply));
            out.into_iter().for_each(|out| call.out(out));
        }
    }

    async fn answer(&self, call: &Call) -> Result<Reply, Refusal> {
        let handler = self.script.lock().overrides.get(call.method()).cloned();
        if let Some(handler) = handler {
            match handler(call.clone()).await {
                Reply::Usual => {}
                reply => return Ok(reply),
            }
        }
        self.admit(call)?;
        Ok(self.usual(call).await)
    }

    fn encode(&self, call: &Call, reply: Reply) -> Option<Out> {
        let modern = call.era() == Era::Modern;
        let result = match reply {
            Reply::Result(result) if modern && result.is_object() => self.modernise(call, result).to_string(),
            Reply::Result(result) => result.to_string(),
            Reply::Verbatim(result) => result,
            Reply::Error(error) => {
                let status = match error["code"].as_i64() {
                    Some(-32601) if modern => 404,
                    Some(-32022..=-32020) if modern => 400,
                    _ => 200,
                };
                return Some(refuse(call.id(), Refusal { status, error }));
            }
            Reply::Silence | Reply::Usual => return None,
        };
        Some(Out::Last(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, call.raw_at("/id")), 200))
    }

    fn modernise(&self, call: &Call, mut result: Value) -> Value {
        let options = self.options();
        let fill = |slot: &mut Value, value: Value| *slot = if slot.is_null() { value } else { slot.take() };
        fill(&mut result["resultType"], "complete".into());
        if shape::is_cacheable(call.method()) && result["resultType"] == "complete" {
            fill(&mut result["ttlMs"], options.ttl_ms.into());
            fill(&mut result["cacheScope"], options.cache_scope.into());
        }
        fill(&mut result["_meta"][meta::SERVER_INFO], server_info());
        result
    }

    async fn usual(&self, call: &Call) -> Reply {
        let params = call.params();
        let text = |key: &str| params[key].as_str().unwrap_or_default().to_owned();
        let offers = |capability: &str| self.options().capabilities.get(capability).is_some();
        let listed = List::ALL.into_iter().find(|list| list.method() == call.method());
        if let Some(list) = listed.filter(|list| offers(list.capability())) {
            return self.page(call, list);
        }
        let peer = call.session();
        match (call.method(), call.era()) {
            ("initialize", Era::Legacy) => return self.initialize(call),
            ("server/discover", Era::Modern) => {
                return self.introduce(json!({"supportedVersions": [Revision::NEWEST.as_str()]}));
            }
            ("subscriptions/listen", Era::Modern) => return listen(call).await,
            ("tools/call", _) => return self.invoke(call, &[List::Tools], &text("name")).await,
            ("prompts/get", _) => return self.invoke(call, &[List::Prompts], &text("name")).await,
            ("resources/read", _) => {
                return self.invoke(call, &[List::Resources, List::Templates], &text("uri")).await;
            }
            ("completion/complete", _) => {
                let typed = params["argument"]["value"].as_str().unwrap_or_default();
                return json!({"completion": {"values": [format!("{typed}-completed")]}}).into();
            }
            ("ping", Era::Legacy) => {}
            ("logging/setLevel", Era::Legacy) if offers("logging") => {
                peer.state().log_level = Some(text("level"))
            }
            ("resources/subscribe", Era::Legacy) => drop(peer.state().subscriptions.insert(text("uri"))),
            ("resources/unsubscribe", Era::Legacy) => drop(peer.state().subscriptions.remove(&text("uri"))),
            _ => return Reply::error(-32601, "Method not found"),
        }
        json!({}).into()
    }

    fn initialize(&self, call: &Call) -> Reply {
        let newest = self.options().legacy.unwrap_or(Revision::NEWEST_LEGACY);
        let asked = call.params()["protocolVersion"].as_str().and_then(Revision::parse);
        let revision = asked.map_or(newest, |asked| asked.min(newest));
        let mut state = call.session().state();
        state.revision = Some(revision);
        state.capabilities = call.params()["capabilities"].clone();
        self.introduce(json!({"protocolVersion": revision.as_str(), "serverInfo": server_info()}))
    }

    fn introduce(&self, mut result: Value) -> Reply {
        let options = self.options();
        result["capabilities"] = options.capabilities;
        if let Some(instructions) = options.instructions {
            result["instructions"] = instructions.into();
        }
        result.into()
    }

    fn page(&self, call: &Call, list: List) -> Reply {
        let cursor = call.params()["cursor"].as_str().unwrap_or("from-0");
        let Some(start) = cursor.strip_prefix("from-").and_then(|start| start.parse::<usize>().ok()) else {
            return Reply::error(-32602, "Invalid cursor");
        };
        let size = self.options().page_size;
        let script = self.script.lock();
        let mut rest = script.items.iter().filter(|item| item.list == list).skip(start);
        let items: Vec<&str> = rest.by_ref().take(size).map(|item| item.definition.raw()).collect();
        let mut result = json!({list.member(): "ITEMS"});
        if rest.next().is_some() {
            result["nextCursor"] = format!("from-{}", start + size).into();
        }
        if call.era() == Era::Modern {
            result = self.modernise(call, result);
        }
        Reply::Verbatim(result.to_string().replacen(r#""ITEMS""#, &format!("[{}]", items.join(",")), 1))
    }

    async fn invoke(&self, call: &Call, lists: &[List], name: &str) -> Reply {
        let find = |list: &List| self.script.lock().find(*list, name).map(|item| item.handler.clone());
        match lists.iter().find_map(find) {
            Some(handler) => handler(call.clone()).await,
            None if call.method() == "resources/read" => {
                let code = if call.era() == Era::Legacy { -32002 } else { -32602 };
                Reply::Error(json!({"code": code, "message": "Resource not found", "data": {"uri": name}}))
            }
            None => Reply::error(-32602, &format!("Unknown name: {name}")),
        }
    }
}

async fn listen(call: &Call) -> Reply {
    let honoured = &call.params()["notifications"];
    let acknowledgement = json!({"notifications": honoured, "_meta": {meta::SUBSCRIPTION: call.id()}});
    {
        let mut state = call.session().state();
        call.notify("notifications/subscriptions/acknowledged", acknowledgement);
        state.listens.push(call.clone());
    }
    call.cancelled().await;
    call.session().state().listens.retain(|other| !other.is(call));
    Reply::Silence
}

fn server_info() -> Value {
    json!({"name": "mock", "version": "1.0.0"})
}

fn refuse(id: &Value, refusal: Refusal) -> Out {
    Out::Last(json!({"jsonrpc": "2.0", "id": id, "error": refusal.error}).to_string(), refusal.status)
}
