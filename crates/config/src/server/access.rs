//! What a server offers, to whom and at what price, and what it may ask of callers.

use toolyard_policy::ServerRules;

use super::Document;
use crate::mask;
use crate::read::{Field, Section, Unknown};

/// Fills in the rules, and says whether the server is untrusted.
pub(super) fn read(entry: &mut Section<'_>, rules: &mut ServerRules, document: &mut Document) -> bool {
    let mut untrusted = entry.get("trust").is_some_and(|field| match field.text() {
        Some(text) if text.trim().eq_ignore_ascii_case("full") => false,
        Some(text) if !text.trim().eq_ignore_ascii_case("untrusted") => {
            field.warn("is not understood, so the server counts as untrusted", "use `full` or `untrusted`");
            true
        }
        _ => true,
    });
    untrusted |= entry.get("default_tools_approval_mode").is_some_and(|mode| wants_approval(&mode));
    if let Some(tools) = entry.get("tools") {
        untrusted |= read_tools(&tools, rules);
    }

    // A client's empty list allows nothing, and LiteLLM's everything.
    let by_clients = ["enabled_tools", "include_tools"];
    if let Some(allowed) = entry.any(&["allowed_tools", "enabled_tools", "include_tools"]) {
        rules.allowed_tools = allowed.names().into();
        rules.tool_allowlist_enforced = !entry.all(&by_clients).is_empty();
        document.put("allowed_tools", rules.allowed_tools.to_vec());
    }
    let refused = entry.all(&["disallowed_tools", "disabled_tools", "exclude_tools"]);
    rules.disallowed_tools = refused.iter().flat_map(exact_names).collect();
    if let Some(tools) = entry.get("allowed_params") {
        rules.allowed_params =
            tools.members().map(|(tool, list)| (tool.to_owned(), list.names().into())).collect();
    }
    entry.set("require_approval", &mut rules.require_approval, |field| match field.as_switch() {
        Some(all) => Some(all.then_some("*".to_owned()).into_iter().collect()),
        None => Some(field.names().into()),
    });

    if let Some(labels) = entry.any(&["access_groups", "mcp_access_groups"]) {
        rules.labels = labels.names().into();
        document.put("mcp_access_groups", rules.labels.to_vec());
    }
    entry.set("allow_all_keys", &mut rules.allow_all_keys, Field::flag);
    entry.set("available_on_public_internet", &mut rules.available_on_public_internet, Field::flag);
    rules.rpm = entry.read("rpm", Field::count);
    document.put("allow_all_keys", rules.allow_all_keys);
    document.put("available_on_public_internet", rules.available_on_public_internet);
    document.put("rpm", rules.rpm);
    if let Some(info) = entry.get("mcp_info") {
        read_info(&info, rules);
        document.put("mcp_info", info.json(&|field| field.node.scalar().map(|_| shown_info(field))));
    }
    untrusted
}

/// A pattern in a list of exact names would refuse nothing.
fn exact_names(list: &Field<'_>) -> Vec<String> {
    let names = list.names();
    if names.iter().any(|name| name.contains(['*', '?'])) {
        list.error("takes exact names, not patterns", "put patterns under `tools: {exclude: […]}`");
    }
    names
}

fn shown_info(field: &Field<'_>) -> String {
    match field.reader.variables {
        Some(_) => mask::named("", &field.shown()),
        None => field.shown(),
    }
}

/// Hermes's filters, a plain list of tools, or Codex's settings per tool, which may ask for approval.
fn read_tools(tools: &Field<'_>, rules: &mut ServerRules) -> bool {
    if !tools.is_map() {
        rules.include = Some(tools.names().into());
        return false;
    }
    if tools.node.entries().iter().all(|tool| tool.node.get("approval_mode").is_some()) {
        let asks = |(_, tool): (&str, Field<'_>)| {
            tool.within(Unknown::Suspect, |tool| tool.get("approval_mode"))
                .is_some_and(|mode| wants_approval(&mode))
        };
        return tools.members().map(asks).filter(|&asks| asks).count() > 0;
    }
    tools.within(Unknown::Fatal, |section| {
        rules.include = section.get("include").map(|list| list.names().into());
        if let Some(exclude) = section.get("exclude") {
            rules.exclude = exclude.names().into();
            if rules.include.is_some() && !rules.exclude.is_empty() {
                exclude.warn("is ignored beside `include`", "narrow `include`, or use `disallowed_tools`");
            }
        }
        section.set("prompts", &mut rules.prompts, Field::flag);
        section.set("resources", &mut rules.resources, Field::flag);
    });
    false
}

fn wants_approval(mode: &Field<'_>) -> bool {
    let asks =
        mode.choice(&[("auto", false), ("approve", false), ("prompt", true), ("writes", true)]) == Some(true);
    if asks {
        mode.warn("is taken as `trust: untrusted`, for the whole server", "write that instead");
    }
    asks
}

fn read_info(info: &Field<'_>, rules: &mut ServerRules) {
    info.require_map();
    rules.tool_allowlist_enforced |=
        info.get("tool_allowlist_enforced").and_then(|field| field.flag()) == Some(true);
    let Some(costs) = info.get("mcp_server_cost_info") else { return };
    costs.within(Unknown::Suspect, |section| {
        section.set("default_cost_per_query", &mut rules.default_price, Field::amount);
        if let Some(prices) = section.get("tool_name_to_cost_per_query") {
            let given = prices.members().filter(|(_, price)| !price.is_null());
            rules.tool_prices =
                given.filter_map(|(tool, price)| Some((tool.to_owned(), price.amount()?))).collect();
        }
    });
}
