//! `sampling/createMessage`, answered by the tenant's model within the server's limits.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolyard_config::{Sampling, SamplingLog};
use toolyard_model::Answer;
use toolyard_wire::{Json, Object, RpcError};

use super::messages;
use crate::{Access, Server};

/// The code of a refused sampling request, in the specification's example and in Hermes.
const REFUSED: i64 = -1;
const MINUTE: Duration = Duration::from_secs(60);

/// What one server has asked lately.
#[derive(Default)]
pub(crate) struct SamplingMeter(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    requests: VecDeque<Instant>,
    tool_rounds: usize,
}

pub(super) async fn answer(access: &Access, server: &Server, params: &Object) -> Result<Object, RpcError> {
    let limits = server.config().own_sampling.clone().unwrap_or_default();
    let outcome = sample(access, server, &limits, params).await;
    let told = match &outcome {
        Ok((model, answer)) => {
            format!(
                "sampled model `{model}`: {} tokens in, {} out",
                answer.input_tokens, answer.output_tokens
            )
        }
        Err(why) => {
            format!("sampling failed: {}", access.run.as_ref().map_or(why.clone(), |run| run.clean(why)))
        }
    };
    let (tenant, name) = (access.tenant.id().as_str(), server.name());
    match limits.log_level {
        SamplingLog::Debug => tracing::debug!(tenant, server = name, "{told}"),
        SamplingLog::Info => tracing::info!(tenant, server = name, "{told}"),
        SamplingLog::Warning => tracing::warn!(tenant, server = name, "{told}"),
    }
    let (model, answer) = outcome.map_err(|why| RpcError::new(REFUSED, why))?;
    Ok(messages::result(&model, &answer))
}

/// Returns the model's name with its answer.
async fn sample(
    access: &Access,
    server: &Server,
    limits: &Sampling,
    params: &Object,
) -> Result<(String, Answer), String> {
    server.sampling.admit(limits.max_rpm)?;
    let name = limits.model.clone().or_else(|| hint(params));
    let allowed = &limits.allowed_models;
    if let Some(name) = name.as_ref().filter(|name| !allowed.is_empty() && !allowed.contains(name)) {
        return Err(format!(
            "Model `{name}` is not among the server's `sampling.allowed_models`: {}",
            allowed.join(", ")
        ));
    }
    let mut model = access.tenant.model(name.as_deref())?;
    let mut chat = messages::chat(params);
    let wanted = params.get("maxTokens").and_then(Json::as_i64).map(|most| most.max(1).unsigned_abs());
    chat.max_tokens = Some(wanted.unwrap_or(u64::MAX).min(limits.max_tokens_cap));
    let late = |_| format!("The model did not answer within {:?} (`sampling.timeout`)", limits.timeout);
    // A hint is only advice, and often names another provider's model.
    let is_hinted = name.is_some() && limits.model.is_none();
    let default =
        access.tenant.model(None).ok().filter(|default| is_hinted && default.name() != model.name());
    let asking = async {
        match (model.chat(&chat, &mut |_| {}).await, default) {
            (Err(error), Some(default)) if error.is_lasting => {
                model = default;
                model.chat(&chat, &mut |_| {}).await
            }
            (outcome, _) => outcome,
        }
    };
    let answer = tokio::time::timeout(limits.timeout, asking).await.map_err(late)?;
    let answer = answer.map_err(|error| error.to_string())?;
    if answer.text.is_empty() && answer.tool_calls.is_empty() {
        return Err("The model's answer is empty".to_owned());
    }
    server.sampling.count_round(!answer.tool_calls.is_empty(), limits.max_tool_rounds)?;
    Ok((answer.model.clone().unwrap_or_else(|| model.name().to_owned()), answer))
}

fn hint(params: &Object) -> Option<String> {
    let hints = params.object("modelPreferences")?.array("hints")?;
    let mut names = hints.iter().filter_map(|hint| Some(hint.member("name")?.as_str()?.into_owned()));
    names.find(|name| (1..=256).contains(&name.len()) && !name.contains(char::is_control))
}

impl SamplingMeter {
    fn admit(&self, most: usize) -> Result<(), String> {
        let requests = &mut self.0.lock().requests;
        while requests.pop_front_if(|asked| asked.elapsed() >= MINUTE).is_some() {}
        if requests.len() >= most {
            return Err(format!(
                "Rate limit exceeded: the server may sample {most} times a minute (`sampling.max_rpm`)"
            ));
        }
        requests.push_back(Instant::now());
        Ok(())
    }

    fn count_round(&self, uses_tools: bool, most: usize) -> Result<(), String> {
        let rounds = &mut self.0.lock().tool_rounds;
        *rounds = if uses_tools { *rounds + 1 } else { 0 };
        if *rounds > most {
            *rounds = 0;
            return Err(format!(
                "The model may use tools {most} times in a row (`sampling.max_tool_rounds`)"
            ));
        }
        Ok(())
    }
}
