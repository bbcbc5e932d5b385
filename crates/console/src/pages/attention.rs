//! What an operator should look at, the gravest first.

use jiff::{SignedDuration, Timestamp};
use toolyard_admin::Status;
use toolyard_gateway::ServerStatus;
use toolyard_policy::Principal;
use toolyard_store::Usage;

use crate::reply::Problem;
use crate::show::{Badge, Prose, count, counted, key_name, link};
use crate::visit::Visit;

const SOON: SignedDuration = SignedDuration::from_hours(7 * 24);

pub(super) struct Issue {
    pub(super) badge: Badge,
    pub(super) subject: String,
    pub(super) detail: Prose,
    pub(super) action: &'static str,
    /// Empty if there is no page for it.
    pub(super) link: String,
}

pub(super) async fn gather(
    visit: &Visit,
    status: &Status,
    usage: Option<&Usage>,
) -> Result<Vec<Issue>, Problem> {
    let problem = |text: &String| issue("bad", "gateway", "", text.clone(), "", String::new());
    let mut issues: Vec<_> = status.problems.iter().map(problem).collect();
    if let Some(waiting) = visit.waiting.filter(|waiting| *waiting > 0) {
        let subject = format!(
            "{} for an approval",
            counted(waiting, "call") + if waiting == 1 { " waits" } else { " wait" }
        );
        issues.push(issue("warn", "waiting", &subject, String::new(), "Answer", "approvals".to_owned()));
    }
    issues.extend(status.servers.iter().filter_map(of_server));
    issues.extend(usage.iter().flat_map(|usage| &usage.failing).map(|tool| {
        let detail =
            format!("{} of its {} calls failed", count(tool.counts.failed), count(tool.counts.calls));
        let to = link("activity", &[("server", &tool.id), ("tool", &tool.tool), ("status", "failure")]);
        issue("warn", "failing tool", &format!("{} / {}", tool.label, tool.tool), detail, "See calls", to)
    }));
    let view = visit.view().await?;
    for kind in ["team", "key"] {
        issues.extend(
            view.principals(kind)?.into_iter().filter_map(|principal| of_principal(visit, principal)),
        );
    }
    issues.sort_by_key(|issue| issue.badge.tone != "bad");
    Ok(issues)
}

fn of_server(server: &ServerStatus) -> Option<Issue> {
    let cause = server.error.iter().chain(&server.remedy).map(String::as_str).collect::<Vec<_>>().join(": ");
    let (tone, word, detail) = match server.status {
        "failed" | "parked" => {
            match server.stderr.iter().rfind(|line| !line.trim().is_empty()).zip(server.error.as_ref()) {
                Some((line, error)) => (
                    "bad",
                    server.status,
                    format!("{error}. Its log ends: `{:.200}`", line.trim().replace('`', "'")),
                ),
                None => ("bad", server.status, cause),
            }
        }
        _ if server.breaker != "closed" => {
            ("bad", "breaker open", format!("Its calls fail at once. {cause}"))
        }
        "connecting" | "reconnecting" if !cause.is_empty() => ("warn", server.status, cause),
        _ if !server.withheld.is_empty() => {
            let detail = format!("Unlike their pins, and so withheld: {}", server.withheld.join(", "));
            return Some(issue(
                "warn",
                "tools changed",
                &server.name,
                detail,
                "Review",
                link("pins", &[("id", &server.server_id)]),
            ));
        }
        _ if !server.warnings.is_empty() => ("warn", "warning", server.warnings.join(" · ")),
        _ => return None,
    };
    Some(issue(tone, word, &server.name, detail, "Open", link("server", &[("id", &server.server_id)])))
}

fn of_principal(visit: &Visit, principal: &Principal) -> Option<Issue> {
    let now = Timestamp::now();
    let is_spent = principal
        .limits
        .budget
        .is_some_and(|most| most > 0.0 && visit.access.tenant().spent(principal) >= most);
    let (word, detail) = match principal.expires {
        _ if principal.blocked || principal.is_expired(now) => return None,
        _ if is_spent => {
            ("out of budget", "Its calls are refused until the budget is raised or starts afresh".to_owned())
        }
        Some(end) if now.duration_until(end) < SOON => {
            ("expires soon", end.strftime("on %b %-d, at %H:%M UTC").to_string())
        }
        _ => return None,
    };
    let (kind, id) = (principal.id.kind(), principal.id.to_string());
    let name = if kind == "key" {
        format!("Key {}", key_name(principal))
    } else {
        format!("Team {}", principal.alias.as_deref().unwrap_or(&id))
    };
    Some(issue("warn", word, &name, detail, "Open", link(kind, &[("id", &id)])))
}

fn issue(
    tone: &'static str,
    word: &str,
    subject: &str,
    detail: String,
    action: &'static str,
    link: String,
) -> Issue {
    Issue {
        badge: Badge { tone, word: word.to_owned() },
        subject: subject.to_owned(),
        detail: Prose(detail),
        action,
        link,
    }
}
