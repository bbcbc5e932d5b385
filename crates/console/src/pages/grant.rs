//! A grant as a form, and back. The form shows all that a grant holds, even names that lead nowhere any more:
//! dropping one unseen could lift a cap.

use std::collections::{BTreeSet, HashMap};

use toolyard_admin::View;
use toolyard_policy::{Grant, Names, Principal, Snapshot};

use super::catalogue::Catalogue;
use crate::reply::Problem;
use crate::request::Params;

pub(super) struct GrantForm {
    /// `inherited`, `chosen` or `all`.
    pub(super) reach: String,
    pub(super) servers: Vec<ServerChoice>,
    /// The field's name, its heading, and its boxes.
    pub(super) bundles: Vec<(&'static str, &'static str, Vec<Pick>)>,
    pub(super) blocked: String,
    pub(super) has_resources: bool,
    pub(super) has_search: bool,
}

pub(super) struct ServerChoice {
    /// Its id, or a word of the grant that names no server.
    pub(super) word: String,
    pub(super) name: String,
    pub(super) note: String,
    /// `all`, `some`, or empty.
    pub(super) level: &'static str,
    pub(super) tools: Vec<Pick>,
}

pub(super) struct Pick {
    pub(super) value: String,
    pub(super) label: String,
    pub(super) is_on: bool,
}

impl GrantForm {
    /// `reach` is the form's own, if it was sent.
    pub(super) fn of(
        view: &View<'_>,
        catalogue: &Catalogue,
        principal: &Principal,
        is_new: bool,
        reach: Option<&str>,
    ) -> Result<GrantForm, Problem> {
        let grant = principal.grant.as_ref().map(|grant| view.policy().pinned(grant)).unwrap_or_default();
        let may_have_all = principal.id.key().is_none() || principal.from_file;
        // Lists of tools narrow "every server" too, and only the form's `chosen` part has room for them.
        let has_all = may_have_all
            && grant.mcp_servers.contains(Grant::ALL_SERVERS)
            && grant.mcp_tool_permissions.is_empty()
            && grant.mcp_toolsets.is_empty();
        let reach = reach.unwrap_or(match grant.names_servers() {
            true if has_all => "all",
            false if !is_new || principal.team.is_some() => "inherited",
            _ => "chosen",
        });
        let mut offered = HashMap::<_, Vec<_>>::new();
        for tool in &catalogue.tools {
            offered
                .entry(tool.server_id.as_str())
                .or_default()
                .push((tool.own_name.clone(), tool.own_name.clone()));
        }
        let mut choice = |word: &str, name: &str, note: &str| {
            let listed = grant.mcp_tool_permissions.get(word);
            let tools = offered.remove(word).unwrap_or_default();
            let note =
                if tools.is_empty() { note.to_owned() } else { crate::show::counted(tools.len(), "tool") };
            let level = match listed {
                Some(Some(_)) => "some",
                _ if listed.is_some() || grant.mcp_servers.contains(word) => "all",
                _ => "",
            };
            let tools = picks(tools, &listed.cloned().flatten().unwrap_or_default());
            ServerChoice { word: word.to_owned(), name: name.to_owned(), note, level, tools }
        };
        let known = view.servers(None)?;
        let mut servers: Vec<_> =
            known.iter().map(|it| choice(it.server.id().as_str(), it.server.name(), "")).collect();
        let mut others: BTreeSet<&str> =
            grant.mcp_servers.iter().chain(grant.mcp_tool_permissions.keys()).map(String::as_str).collect();
        servers.iter().for_each(|server| _ = others.remove(server.word.as_str()));
        // Choosing nothing writes this word, so it stands for no choice unless it overrides some.
        if !has_more_than_none(&grant) {
            others.remove(Grant::NO_SERVERS);
        }
        others.retain(|word| !(has_all && *word == Grant::ALL_SERVERS));
        servers.extend(others.into_iter().map(|word| match word {
            Grant::TEAM_SERVERS => choice(word, "Whatever its team has", ""),
            Grant::ALL_SERVERS if may_have_all => {
                choice(word, "Every server", "those below and later ones too; a choice of tools still holds")
            }
            Grant::NO_SERVERS => choice(word, word, "while this is granted, a key reaches nothing"),
            _ => choice(word, word, "no such server now"),
        }));

        // What a key has is found at once among many servers.
        servers.sort_by_key(|server| server.level.is_empty());

        let toolsets =
            view.toolsets()?.into_iter().map(|toolset| (toolset.id.to_string(), toolset.name.clone()));
        let labels = view.labels()?.into_iter().map(|label| (label.to_owned(), label.to_owned()));
        let mut bundles = vec![
            ("toolset", "Toolsets", picks(toolsets.collect(), &grant.mcp_toolsets)),
            ("label", "Every server with the label", picks(labels.collect(), &grant.mcp_access_groups)),
        ];
        bundles.retain(|(.., picks)| !picks.is_empty());
        Ok(GrantForm {
            reach: reach.to_owned(),
            servers,
            bundles,
            blocked: grant.blocked_tools.join(", "),
            has_resources: grant.mcp_resources,
            has_search: grant.mcp_tool_search_enabled,
        })
    }
}

fn has_more_than_none(grant: &Grant) -> bool {
    let mut rest = grant.clone();
    rest.mcp_servers = grant.mcp_servers.iter().filter(|word| *word != Grant::NO_SERVERS).collect();
    rest.names_servers()
}

/// A box for each value and label in `offered`, and for whatever else is `held`.
fn picks(offered: Vec<(String, String)>, held: &Names) -> Vec<Pick> {
    let known: BTreeSet<_> = offered.iter().map(|(value, _)| value.clone()).collect();
    let others =
        held.iter().filter(|value| !known.contains(*value)).map(|value| (value.clone(), value.clone()));
    offered
        .into_iter()
        .chain(others)
        .map(|(value, label)| Pick { is_on: held.contains(&value), value, label })
        .collect()
}

/// The grant that `form` gives `principal`.
pub(super) fn read(form: &Params, policy: &Snapshot, principal: &Principal) -> Option<Grant> {
    let old = principal.grant.as_ref();
    let mut grant = old.map(|old| policy.pinned(old)).unwrap_or_default();
    (grant.mcp_servers, grant.mcp_toolsets, grant.mcp_access_groups, grant.mcp_tool_permissions) =
        Default::default();
    grant.blocked_tools =
        form.text("blocked_tools").split(',').map(str::trim).filter(|tool| !tool.is_empty()).collect();
    (grant.mcp_resources, grant.mcp_tool_search_enabled) = (form.has("resources"), form.has("search"));
    match form.text("reach") {
        // An admin's key with no grant reaches every server, and with an empty one none. It must stay as it was.
        "inherited" if grant == Grant::default() && old.is_none_or(Grant::names_servers) => return None,
        "inherited" => {}
        "all" => grant.mcp_servers = [Grant::ALL_SERVERS].into(),
        _ => {
            let with_level = |level: &'static str| {
                form.all("server")
                    .zip(form.all("level"))
                    .filter(move |(_, own)| *own == level)
                    .map(|(word, _)| word)
            };
            grant.mcp_servers = with_level("all").collect();
            for word in with_level("some") {
                let tools = form.all(&format!("tools-{word}")).collect();
                grant.mcp_tool_permissions.insert(word.to_owned(), Some(tools));
            }
            (grant.mcp_toolsets, grant.mcp_access_groups) =
                (form.all("toolset").collect(), form.all("label").collect());
            // A grant that names nothing would inherit, or cap nothing.
            if !grant.names_servers() {
                grant.mcp_servers = [Grant::NO_SERVERS].into();
            }
        }
    }
    Some(grant)
}
