//! A tool's definition as the operator's `curate` has it offered.

use toolyard_upstream::Listing;
use toolyard_wire::{Json, Object, adapt};

use crate::Server;

pub(super) fn present(server: &Server, own_name: &str, tool: &mut Object) {
    let config = server.config();
    // Clients refuse a result that lacks the structured content which such a schema promises, as a cut one does.
    if config.curation.result_cap(own_name).is_some() {
        tool.remove("outputSchema");
    }
    let Some(curated) = config.curation.tools.get(own_name) else { return };
    let name = config.rules.renamed.get(own_name);
    for (member, text) in
        [("name", name), ("title", curated.title.as_ref()), ("description", curated.description.as_ref())]
    {
        text.into_iter().for_each(|text| tool.set(member, text.as_str()));
    }
    curated.annotations.iter().for_each(|annotations| tool.set("annotations", Json::of(annotations)));
}

pub(super) fn reserves_arguments(server: &Server, own_name: &str) -> bool {
    server
        .config()
        .curation
        .tools
        .get(own_name)
        .is_some_and(|tool| tool.reserved_arguments().next().is_some())
}

pub(super) fn hide_arguments(server: &Server, own_name: &str, tool: &mut Object) {
    let curated = server.config().curation.tools.get(own_name);
    let reserved: Vec<_> = curated.into_iter().flat_map(|tool| tool.reserved_arguments()).collect();
    if !reserved.is_empty() {
        adapt::edit_member(tool, "inputSchema", |schema| leave_out(schema, &reserved));
    }
}

fn leave_out(schema: &mut Object, names: &[&str]) {
    adapt::edit_member(schema, "properties", |properties| {
        properties.retain(|name, _| !names.contains(&name))
    });
    if let Some(mut required) = schema.array("required") {
        required.retain(|name| name.as_str().is_none_or(|name| !names.contains(&&*name)));
        schema.set("required", Json::array_of(&required));
    }
    for branches in ["allOf", "anyOf", "oneOf"] {
        adapt::edit_each(schema, branches, |branch| leave_out(branch, names));
    }
}

/// Where `curate` does not fit what the server lists.
pub(super) fn mistakes(server: &Server, listing: &Listing) -> Vec<String> {
    let mut mistakes = Vec::new();
    for (name, curated) in server.config().curation.tools.iter().filter(|_| !listing.items.is_empty()) {
        let is_named = |tool: &&Json| {
            tool.member("name").is_some_and(|own| own.as_str().as_deref() == Some(name.as_str()))
        };
        let Some(tool) = listing.items.iter().find(is_named) else {
            mistakes
                .push(format!("the settings curate a tool `{name:.100}`, which the server does not list"));
            continue;
        };
        let schema = tool.member("inputSchema").and_then(|schema| schema.as_object()).unwrap_or_default();
        let properties = schema.object("properties").filter(|properties| !properties.is_empty());
        let required = schema.array("required").unwrap_or_default();
        for argument in curated.reserved_arguments() {
            if properties.as_ref().is_some_and(|properties| properties.get(argument).is_none()) {
                mistakes.push(format!(
                    "`curate` names an argument `{argument:.100}` that tool `{name:.100}` does not have"
                ));
            } else if required.contains(&argument.into()) && !curated.fixed_arguments.contains_key(argument) {
                mistakes.push(format!(
                    "tool `{name:.100}` requires `{argument:.100}`, which is hidden; fix it instead"
                ));
            }
        }
    }
    mistakes
}
