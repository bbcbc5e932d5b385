//! What decisions and edits cost, counted in bytes allocated, which does not depend on the machine's load.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use serde_json::json;
use toolyard_policy::*;

use crate::fixture::*;

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    static FREED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: both methods hand their arguments to the system allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + layout.size());
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn allocated_by(work: impl FnOnce()) -> usize {
    let before = ALLOCATED.get();
    work();
    ALLOCATED.get() - before
}

#[test]
fn deciding_a_call_allocates_nothing() {
    let grant =
        json!({"mcp_access_groups": ["dev"], "mcp_toolsets": ["adders"], "blocked_tools": ["a-fail"]});
    let each = json!({"grant": grant, "access_groups": ["c-add"]});
    let mut yard =
        Yard::of(json!({"key": each, "team": each, "user": each, "organization": each, "end_user": each}));
    yard.edit_server("a", |server| {
        server.exclude = ["x*"].into();
        server.allowed_params = parse(json!({"add": ["x"]}));
    });
    let caller = scoped(for_end_user(), Scope::of_list("B, Sums, unknown"));
    let [a, c] = ["id-a", "id-c"].map(ServerId::from);
    let allocated = allocated_by(|| {
        let standing = yard.standing(&caller);
        assert!(standing.route("POST", "/mcp").is_ok() && standing.server(&c).is_err());
        let permit = standing.server(&a).unwrap();
        assert_eq!(TOOLS.map(|tool| permit.tool(tool).is_ok()), [true, false, false]);
        assert!(permit.arguments("add", ["x"].into_iter()).is_ok());
    });
    assert_eq!(allocated, 0);
}

fn numbered_key(number: usize, servers: usize) -> Principal {
    let grant = Grant { mcp_servers: vec![format!("id-{}", number % servers)].into(), ..Grant::default() };
    let mut key = Principal::new(PrincipalId::Key(KeyHash::of(&format!("sk-{number}"))));
    (key.alias, key.user, key.grant) = (Some(format!("key-{number}")), Some("everyone".into()), Some(grant));
    key
}

#[test]
fn a_large_tenant_is_small_and_an_edit_copies_little_of_it() {
    const KEYS: usize = 100_000;
    const SERVERS: usize = 1_000;
    let held = || ALLOCATED.get().wrapping_sub(FREED.get());
    let before = held();
    let mut snapshot = Snapshot::new();
    (0..SERVERS).for_each(|n| snapshot.put_server(ServerRules::new(format!("id-{n}"), format!("server{n}"))));
    (0..KEYS).for_each(|n| snapshot.put_principal(numbered_key(n, SERVERS)));
    let per_key = held().wrapping_sub(before) / KEYS;

    let key_edit = allocated_by(|| snapshot.clone().put_principal(numbered_key(7, 3)));
    let server_edit = allocated_by(|| snapshot.clone().put_server(ServerRules::new("id-7", "renamed")));
    let caller = caller_with("sk-7");
    let listing = allocated_by(|| assert_eq!(snapshot.standing(&caller, NOW).unwrap().servers().len(), 1));
    println!(
        "bytes: {per_key} per key, {key_edit} to edit one, {server_edit} to edit a server, {listing} to list"
    );
    assert!(per_key < 1_000 && key_edit < 32_000 && server_edit < 32_000 && listing < 4_000);
}
