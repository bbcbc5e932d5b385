//! Random histories of edits, checked against the reference after each one.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use toolyard_policy::*;

use crate::fixture::{NOW, caller_with, key, parse, principal};
use crate::random::{KEYS, KINDS, Random, SERVERS};
use crate::reference::{Access, Request, World};

const TOOLS: &[&str] = &["add", "multiply", "fail", "named-by-nobody"];

/// One tenant, kept both ways.
#[derive(Default)]
struct Twins {
    snapshot: Snapshot,
    world: World,
}

impl Twins {
    fn random(random: &mut Random) -> Twins {
        let mut twins = Twins::default();
        twins.world.rules = random.rules();
        twins.snapshot.set_rules(parse(twins.world.rules.clone()));
        for (kind, ids) in KINDS {
            ids.iter().for_each(|id| twins.put(kind, id, random.object(kind, id)));
        }
        twins
    }

    fn put(&mut self, kind: &'static str, id: &str, object: Value) {
        self.world.objects.insert((kind, id.into()), object.clone());
        match kind {
            "server" => self.snapshot.put_server(server(&object)),
            "toolset" => self.snapshot.put_toolset(parse::<Toolset>(object)),
            "group" => self.snapshot.put_access_group(parse::<AccessGroup>(object)),
            "key" => self.snapshot.put_principal(key(id, object)),
            _ => self.snapshot.put_principal(principal(json!({kind: id}), object)),
        }
    }

    fn remove(&mut self, kind: &'static str, id: &str) {
        let removed = match kind {
            "server" => self.snapshot.remove_server(&id.into()).is_some(),
            "toolset" => self.snapshot.remove_toolset(id).is_some(),
            "group" => self.snapshot.remove_access_group(id).is_some(),
            "key" => self.snapshot.remove_principal(&PrincipalId::Key(KeyHash::of(id))).is_some(),
            _ => self.snapshot.remove_principal(&parse(json!({kind: id}))).is_some(),
        };
        assert_eq!(removed, self.world.objects.remove(&(kind, id.into())).is_some());
    }

    fn unnarrowed(&self, key: &str) -> Option<BTreeMap<String, Access>> {
        self.world.access(&Request { key: key.into(), end_user: None, internal: true, scope: None }, TOOLS)
    }
}

fn server(object: &Value) -> ServerRules {
    let mut server = ServerRules::new(object["id"].as_str().unwrap(), object["name"].as_str().unwrap());
    server.alias = parse(object["alias"].clone());
    server.labels = parse(object["labels"].clone());
    server.allow_all_keys = object["open"] == true;
    server.available_on_public_internet = object["private"] != true;
    server.allowed_tools = parse(object["allowed"].clone());
    server.disallowed_tools = parse(object["disallowed"].clone());
    server
}

fn caller(request: &Request) -> Caller {
    let mut caller = caller_with(&request.key);
    caller.end_user = request.end_user.as_deref().map(Into::into);
    caller.internal = request.internal;
    caller.scope = request.scope.clone().map_or(Scope::All, |names| Scope::Names(names.into()));
    caller
}

fn access<'a>(permits: impl IntoIterator<Item = Permit<'a>>) -> BTreeMap<String, Access> {
    let entry = |permit: Permit<'_>| {
        let tools =
            TOOLS.iter().filter(|tool| permit.tool(tool).is_ok()).map(|tool| tool.to_string()).collect();
        let access = Access { tools, resources: permit.resources().is_ok() };
        assert!(!permit.all_tools() || access.tools.len() == TOOLS.len());
        (permit.rules().id.to_string(), access)
    };
    permits.into_iter().map(entry).collect()
}

fn is_within(inner: &BTreeMap<String, Access>, outer: &BTreeMap<String, Access>) -> bool {
    inner.iter().all(|(id, inner)| {
        outer
            .get(id)
            .is_some_and(|outer| inner.tools.is_subset(&outer.tools) && inner.resources <= outer.resources)
    })
}

#[test]
fn listing_and_calling_agree_with_the_reference() {
    let (mut refused, mut partial, mut whole) = (0, 0, 0);
    for seed in 0..150 {
        let mut random = Random(fastrand::Rng::with_seed(seed));
        let mut twins = Twins::random(&mut random);
        for _ in 0..12 {
            let (kind, ids) = random.one(KINDS);
            let id = random.one(ids);
            if random.chance(20) {
                twins.remove(kind, id)
            } else {
                twins.put(kind, id, random.object(kind, id))
            }

            for key in KEYS {
                let request = random.request(key);
                let expected = twins.world.access(&request, TOOLS);
                let caller = caller(&request);
                let standing = twins.snapshot.standing(&caller, NOW).ok();
                let listed = standing.map(|standing| access(standing.servers()));
                let called = standing
                    .map(|standing| access(SERVERS.iter().flat_map(|&id| standing.server(&id.into()))));
                assert_eq!(listed, expected, "listing, seed {seed}: {request:?} in {:?}", twins.world);
                assert_eq!(called, expected, "calling, seed {seed}: {request:?} in {:?}", twins.world);

                refused += usize::from(expected.is_none());
                for access in expected.iter().flat_map(BTreeMap::values) {
                    *(if access.tools.len() == TOOLS.len() { &mut whole } else { &mut partial }) += 1;
                }
            }
        }
    }
    assert!(refused.min(partial).min(whole) > 300, "too few of some outcome: {refused}, {partial}, {whole}");
}

#[test]
fn a_key_that_a_non_admin_may_issue_reaches_no_more_than_theirs() {
    let (mut issued, mut stopped) = (0, 0);
    for seed in 0..400 {
        let mut random = Random(fastrand::Rng::with_seed(seed));
        let mut twins = Twins::random(&mut random);
        let (snapshot, caller) = (twins.snapshot.clone(), caller_with("k0"));
        let Some(maker) = snapshot.standing(&caller, NOW).ok().filter(|maker| !maker.is_admin()) else {
            continue;
        };
        let own = maker.key().unwrap();
        assert_eq!(maker.may_issue(own).and(maker.may_change(own, own)), Ok(()), "seed {seed}");

        let bound = twins.unnarrowed("k0").unwrap();
        for _ in 0..8 {
            // The maker's own key with one part changed is near enough to the line to fall on either side.
            let mut new = twins.world.objects[&("key", "k0".into())].clone();
            let part = random.one(&[
                "/grant",
                "/grant/mcp_servers",
                "/grant/mcp_tool_permissions",
                "/grant/mcp_toolsets",
                "/grant/mcp_resources",
                "/access_groups",
                "/team",
                "/user",
                "/organization",
            ]);
            let other = random.object("key", "new");
            let Some((slot, value)) = new.pointer_mut(part).zip(other.pointer(part)) else { continue };
            *slot = value.clone();
            let candidate = key("new", new.clone());
            twins.put("key", "new", new);
            let within = twins.unnarrowed("new").is_none_or(|reach| is_within(&reach, &bound));
            let allowed = maker.may_issue(&candidate).is_ok() || maker.may_change(own, &candidate).is_ok();
            assert!(within || !allowed, "seed {seed}: {:?}", twins.world);
            issued += usize::from(allowed && candidate.grant != own.grant);
            stopped += usize::from(!within);
        }
    }
    assert!(issued.min(stopped) > 50, "too few of some outcome: {issued}, {stopped}");
}
