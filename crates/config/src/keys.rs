//! Keys that a file defines. Only their hashes leave this module.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use toolyard_policy::{Constraints, Grant, KeyHash, KeyType, Limits, Principal, PrincipalId, Role};

use crate::read::{Field, Notes, Section, Unknown};
use crate::{Diagnostic, Settings, parse_duration, period_as_duration};

const SHORTEST_SAFE_KEY: usize = 16;

const KEY_TYPES: &[(&str, KeyType)] = &[
    ("default", KeyType::Default),
    ("llm_api", KeyType::LlmApi),
    ("management", KeyType::Management),
    ("read_only", KeyType::ReadOnly),
];

pub(crate) struct Key {
    pub(crate) name: String,
    pub(crate) principal: Principal,
    /// Points at where the key is defined.
    pub(crate) place: Diagnostic,
}

impl Key {
    /// Nothing, if any error was noted since `mark`.
    pub(crate) fn read(name: &str, entry: &Field<'_>, mark: usize) -> Option<Key> {
        let principal = match entry.node.scalar() {
            Some(_) => principal(name, &secret(entry)?),
            None => entry.within(Unknown::Fatal, |section| read_fields(name, section)),
        };
        let place = entry.locate(Diagnostic::error("", ""));
        entry.reader.notes.error_since(mark).is_none().then(|| Key {
            name: name.to_owned(),
            principal,
            place,
        })
    }

    /// A Hermes profile's `API_SERVER_KEY`.
    pub(crate) fn admin(name: &str, secret: &str, place: Diagnostic, notes: &Notes) -> Key {
        if secret.len() < SHORTEST_SAFE_KEY {
            notes.add(Diagnostic { file: place.file.clone(), ..too_short().about(name) });
        }
        let mut principal = principal(name, secret);
        principal.role = Some(Role::ProxyAdmin);
        Key { name: name.to_owned(), principal, place: place.about(name) }
    }
}

fn principal(name: &str, secret: &str) -> Principal {
    let mut principal = Principal::new(PrincipalId::Key(KeyHash::of(secret)));
    principal.alias = Some(name.to_owned());
    principal.from_file = true;
    principal
}

fn too_short() -> Diagnostic {
    Diagnostic::warning(
        "the key is short enough to guess",
        format!("use {SHORTEST_SAFE_KEY} characters or more"),
    )
}

fn secret(field: &Field<'_>) -> Option<String> {
    let secret = field.text()?.trim().to_owned();
    if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return field
            .fail("cannot be sent in a header", "use ASCII letters, digits and punctuation, without spaces");
    }
    if secret.len() < SHORTEST_SAFE_KEY {
        field.reader.notes.add(field.locate(too_short()));
    }
    Some(secret)
}

fn read_fields(name: &str, entry: &mut Section<'_>) -> Principal {
    let secret = match entry.get("key") {
        Some(field) => secret(&field),
        None => entry.field.fail("has no `key`", "give one, such as `key: \"${CI_KEY}\"`"),
    };
    let mut key = principal(name, &secret.unwrap_or_default());
    entry.set("key_alias", &mut key.alias, |field| field.word().map(Some));
    key.user = entry.read("user_id", Field::word).map(Into::into);
    key.team = entry.read("team_id", Field::word).map(Into::into);
    key.organization = entry.read("organization_id", Field::word).map(Into::into);
    key.grant = entry.get("object_permission").map(|field| field.within(Unknown::Fatal, read_grant));
    entry.set("tool_search", &mut key.tool_search, Field::flag);
    entry.set("access_group_ids", &mut key.access_groups, |field| Some(field.names().into()));
    entry.set("allowed_routes", &mut key.allowed_routes, |field| Some(field.names().into()));
    entry.set("models", &mut key.models, |field| Some(field.names().into()));
    entry.set("tags", &mut key.tags, |field| Some(field.names().into()));
    entry.set("key_type", &mut key.key_type, |field| field.choice(KEY_TYPES));
    key.role = entry.any(&["role", "user_role"]).and_then(|field| {
        use Role::*;
        let roles = [ProxyAdmin, ProxyAdminViewer, OrgAdmin, InternalUser, InternalUserViewer];
        field.choice(&roles.map(|role| (role.name(), role)))
    });
    entry.set("blocked", &mut key.blocked, Field::flag);
    entry.set("can_approve", &mut key.can_approve, Field::flag);
    key.expires = entry.read("expires", moment);
    if let Some(duration) = entry.get("duration") {
        duration
            .error("a key in a file has no moment of creation to count from", "write `expires: 2030-01-31`");
    }
    read_limits(entry, &mut key.limits);
    if let Some(metadata) = entry.get("metadata") {
        // LiteLLM keeps this limit in the metadata.
        if let Some(servers) = metadata.get("mcp_rpm_limit").filter(|_| key.limits.server_rpm.is_empty()) {
            key.limits.server_rpm = server_rates(&servers);
        }
        let details = serde_json::json!({"metadata": metadata.json(&Field::prose)});
        key.details = toolyard_policy::Details::of(&details).unwrap_or_default();
    }
    for misplaced in entry.all(&["mcp_servers", "mcp_access_groups", "mcp_toolsets", "mcp_tool_permissions"])
    {
        misplaced.error("belongs under `object_permission`", "move it there");
    }
    // A note for readers, and a limit on tokens, which are not counted here.
    entry.skip(&["tpm_limit", "description"]);
    key
}

fn read_limits(entry: &mut Section<'_>, limits: &mut Limits) {
    read_rates(entry, limits);
    limits.budget = entry.read("max_budget", Field::amount);
    limits.budget_period_seconds =
        entry.read("budget_duration", budget_period).map(|time| time.as_secs().max(1));
}

fn budget_period(field: &Field<'_>) -> Option<Duration> {
    let word = field.text().filter(|text| period_as_duration(text) != text);
    word.map_or_else(|| field.period(), |word| parse_duration(period_as_duration(&word)).ok())
}

pub(crate) fn read_rates(entry: &mut Section<'_>, limits: &mut Limits) {
    limits.rpm = entry.read("rpm_limit", Field::count);
    limits.parallel = entry.read("max_parallel_requests", Field::count);
    if let Some(servers) = entry.get("mcp_rpm_limit") {
        limits.server_rpm = server_rates(&servers);
    }
}

fn server_rates(servers: &Field<'_>) -> BTreeMap<String, u64> {
    servers.members().filter_map(|(name, rpm)| Some((name.to_owned(), rpm.count()?))).collect()
}

pub(crate) fn read_grant(section: &mut Section<'_>) -> Grant {
    let mut grant = Grant::default();
    for (key, list) in [
        ("mcp_servers", &mut grant.mcp_servers),
        ("mcp_access_groups", &mut grant.mcp_access_groups),
        ("mcp_toolsets", &mut grant.mcp_toolsets),
        ("blocked_tools", &mut grant.blocked_tools),
    ] {
        section.set(key, list, |field| Some(field.names().into()));
    }
    if let Some(servers) = section.get("mcp_tool_permissions") {
        let list = |tools: Field<'_>| (!tools.is_null()).then(|| tools.names().into());
        grant.mcp_tool_permissions =
            servers.members().map(|(name, tools)| (name.to_owned(), list(tools))).collect();
    }
    section.set("mcp_tool_constraints", &mut grant.mcp_tool_constraints, |field| {
        let written = field.json(&|text| text.written().map(str::to_owned));
        Constraints::try_from(written).map_or_else(|why| field.fail(why, "see docs/catalogue.md"), Some)
    });
    section.set("mcp_resources", &mut grant.mcp_resources, Field::flag);
    section.set("mcp_tool_search_enabled", &mut grant.mcp_tool_search_enabled, Field::flag);
    section.skip(&["vector_stores", "agents", "agent_access_groups", "models", "search_tools", "skills"]);
    grant
}

/// Without an offset, a time is in UTC. A date alone means its first moment.
fn moment(field: &Field<'_>) -> Option<Timestamp> {
    let text = field.text()?;
    let in_utc = || TimeZone::UTC.to_timestamp(text.trim().parse().ok()?).ok();
    (text.trim().parse().ok().or_else(in_utc))
        .or_else(|| field.fail("is not a time", "write it like `2030-01-31` or `2030-01-31T18:00:00Z`"))
}

/// A key names its tenant and its grant, so one that is defined twice works in neither place.
pub(crate) fn refuse_shared(tenants: &mut [&mut Vec<Key>], settings: &Settings, notes: &Notes) {
    let master = settings.master_key.as_ref().map(|key| PrincipalId::Key(KeyHash::of(key.expose())));
    let mut uses: HashMap<PrincipalId, usize> = HashMap::new();
    for key in tenants.iter().flat_map(|keys| keys.iter()) {
        *uses.entry(key.principal.id.clone()).or_default() += 1;
    }
    for (index, keys) in tenants.iter_mut().enumerate() {
        keys.retain(|key| {
            let message = if master.as_ref() == Some(&key.principal.id) {
                // The default tenant's admin loses nothing by being the master.
                if index == 0 && key.principal.role == Some(Role::ProxyAdmin) && key.principal.grant.is_none()
                {
                    return false;
                }
                "has the same value as the master key, so whoever holds it can do everything"
            } else if uses[&key.principal.id] > 1 {
                "has the same value as another key, so it is refused in both places"
            } else {
                return true;
            };
            let remedy = "give each key, in each tenant, a value of its own".to_owned();
            notes.add(Diagnostic { message: message.to_owned(), remedy, ..key.place.clone() });
            false
        });
    }
}
