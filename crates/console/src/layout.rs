//! What is around every page: the head, the menu, and who is signed in.

use askama::Template;
use http::StatusCode;
use toolyard_policy::Role;

use crate::reply::{self, Outcome, Problem, Response};
use crate::request::Request;
use crate::show::{Prose, key_name};
use crate::visit::Visit;

/// The page, its label, its icon as a path on a grid of 16, and who is offered it.
type Entry = (&'static str, &'static str, &'static str, fn(&Visit) -> bool);

const MENU: &[(&str, &[Entry])] = &[
    (
        "Gateway",
        &[
            ("overview", "Overview", "M2.5 13.5v-4m3.7 4v-11m3.6 11v-7m3.7 7v-9", |_| true),
            ("servers", "Servers", "M2.5 2.5h11v4.5h-11zm0 6.5h11v4.5h-11zM5 4.75h.01M5 11.25h.01", |_| true),
            ("tools", "Tools", "M8 1.8l5.5 3.1v6.2L8 14.2l-5.5-3.1V4.9zM2.5 4.9L8 8l5.5-3.1M8 8v6.2", |_| {
                true
            }),
        ],
    ),
    (
        "Access",
        &[
            ("keys", "Keys", "M7.5 8.5a3 3 0 1 0 .01.01zl6-6M11.5 4.5l2 2", |_| true),
            (
                "teams",
                "Teams",
                "M6 2.5a2.5 2.5 0 1 0 .01 0zM1.5 13.5a4.5 3.8 0 0 1 9 0M10.5 2.7a2.5 2.5 0 0 1 0 4.6M12.5 10.3a4 3.8 0 0 1 2 3.2",
                |_| true,
            ),
            (
                "tenants",
                "Tenants",
                "M2.5 2.5H7V7H2.5zm6.5 0h4.5V7H9zM2.5 9H7v4.5H2.5zM9 9h4.5v4.5H9z",
                Visit::is_master,
            ),
            (
                "accounts",
                "Accounts",
                "M6.5 9.5l3-3M7 4.5l1.3-1.3a3 3 0 0 1 4.5 4.5L11.5 9M9 11.5l-1.3 1.3a3 3 0 0 1-4.5-4.5L4.5 7",
                |_| true,
            ),
            (
                "explain",
                "Explain",
                "M8 1.8a6.2 6.2 0 1 0 .01 0zM6.2 6.4A1.8 1.8 0 1 1 8 8.2V9m0 2.2h.01",
                |_| true,
            ),
        ],
    ),
    (
        "Traffic",
        &[
            ("activity", "Activity", "M1.5 8h3L6.3 3l3.4 10 1.8-5h3", |_| true),
            ("runs", "Runs", "M4.5 2.5v11l9-5.5z", |_| true),
            (
                "approvals",
                "Approvals",
                "M8 1.8l5 1.9v4c0 3-2 5.3-5 6.5-3-1.2-5-3.5-5-6.5v-4zM5.8 8l1.6 1.6 2.8-3",
                |visit| visit.waiting.is_some(),
            ),
        ],
    ),
];

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    title: &'a str,
    theme: &'a str,
    assets: &'a str,
    side: Option<Side<'a>>,
    note: Prose,
    body: &'a str,
}

#[derive(Template)]
#[template(path = "side.html")]
struct Side<'a> {
    groups: Vec<(&'static str, Vec<Item>)>,
    tenant: &'a str,
    is_master: bool,
    who: String,
    role: &'static str,
    csrf: &'a str,
}

struct Item {
    page: &'static str,
    label: &'static str,
    icon: &'static str,
    is_current: bool,
    count: usize,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    title: &'static str,
    message: Prose,
}

pub(crate) fn around(
    visit: &Visit,
    section: &str,
    title: &str,
    note: &str,
    body: &str,
) -> askama::Result<String> {
    let item = |&(page, label, icon, _): &Entry| {
        let count = visit.waiting.filter(|_| page == "approvals").unwrap_or(0);
        Item { page, label, icon, is_current: page == section, count }
    };
    let is_open = |page| !visit.is_route_limited() || visit.console.routes.is_personal(page);
    let offered = |entries: &[Entry]| {
        entries.iter().filter(|entry| entry.3(visit) && is_open(entry.0)).map(item).collect::<Vec<_>>()
    };
    let state = visit.access.tenant().state();
    let standing = visit.access.standing(state.policy()).ok();
    let side = Side {
        groups: MENU.iter().map(|(group, entries)| (*group, offered(entries))).collect(),
        tenant: visit.access.tenant().id().as_str(),
        is_master: visit.is_master(),
        who: standing.and_then(|standing| standing.key()).map_or_else(|| "Master key".to_owned(), key_name),
        role: if visit.is_master() {
            "Operator"
        } else {
            role_name(standing.map(|it| it.role()).unwrap_or_default())
        },
        csrf: &visit.csrf,
    };
    let (assets, note) = (crate::assets::version(), Prose(note.to_owned()));
    Layout { title, theme: theme(visit), assets, side: Some(side), note, body }.render()
}

/// A page without the menu, for somebody who is not signed in.
pub(crate) fn bare(
    request: Option<&Request>,
    status: StatusCode,
    title: &str,
    body: &impl Template,
) -> Outcome {
    let (theme, assets, body) = (request.map_or("", theme), crate::assets::version(), body.render()?);
    let page = Layout { title, theme, assets, side: None, note: Prose::default(), body: &body };
    Ok(reply::html(status, page.render()?))
}

pub(crate) fn problem(visit: &Visit, problem: &Problem) -> Outcome {
    visit.page_with(problem.status, "", problem.title(), &ProblemPage::of(problem))
}

pub(crate) fn bare_problem(problem: &Problem) -> Response {
    bare(None, problem.status, problem.title(), &ProblemPage::of(problem))
        .unwrap_or_else(|_| reply::html(problem.status, String::new()))
}

impl ProblemPage {
    fn of(problem: &Problem) -> ProblemPage {
        ProblemPage { title: problem.title(), message: Prose(problem.message.clone()) }
    }
}

pub(crate) fn role_name(role: Role) -> &'static str {
    match role {
        Role::ProxyAdmin => "Admin",
        Role::ProxyAdminViewer => "Read-only admin",
        Role::OrgAdmin => "Organization admin",
        Role::InternalUserViewer => "Read-only user",
        _ => "User",
    }
}

/// The script sets the cookie. Without it, the system's setting decides.
fn theme(request: &Request) -> &str {
    request.cookies("toolyard_theme").find(|theme| matches!(*theme, "light" | "dark")).unwrap_or_default()
}
