//! Tenants, which only the master key knows of, and turning the console to one.

use std::sync::Arc;

use askama::Template;
use serde_json::Value;
use toolyard_admin::{TenantEdit, TenantView};

use super::keys::show_secret;
use super::pager::{Pager, matches};
use crate::reply::{self, Outcome, Problem};
use crate::routes::Routes;
use crate::session::Session;
use crate::show::{Badge, Facts, Prose, link};
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "tenants.html")]
struct List<'a> {
    csrf: &'a str,
    search: &'a str,
    rows: &'a [Row],
    pager: Pager,
}

struct Row {
    tenant: TenantView,
    badge: Badge,
    error: Prose,
    is_current: bool,
    /// Made over the API, and so changed there.
    is_stored: bool,
}

#[derive(Template)]
#[template(path = "tenant.html")]
struct Detail<'a> {
    csrf: &'a str,
    row: Row,
    facts: Facts,
    /// Each one's name, label and value.
    quotas: Vec<(String, String, String)>,
}

pub(super) fn register(routes: &mut Routes) {
    routes.get("tenants", list);
    routes.get("tenant", detail);
    routes.post("tenant-open", open);
    routes.change("tenant-create", create);
    routes.change("tenant-save", save);
    routes.change("tenant-delete", delete);
}

async fn list(visit: Arc<Visit>) -> Outcome {
    let (mut all, search) = (visit.view().await?.tenants()?, visit.query.text("q"));
    all.retain(|tenant| matches(&search.to_lowercase(), &[tenant.name.as_str(), tenant.status]));
    let all: Vec<_> = all.into_iter().map(|tenant| Row::of(&visit, tenant)).collect();
    let (rows, pager) = Pager::cut(&visit, "tenant", &all);
    visit.page("tenants", "Tenants", &List { csrf: &visit.csrf, search, rows, pager })
}

async fn detail(visit: Arc<Visit>) -> Outcome {
    let tenant = visit.admin().tenant(&visit.access, visit.query.text("name")).await?;
    let mut facts = Facts::default();
    facts.add("Servers", Some(tenant.servers));
    facts.add("Processes", Some(tenant.processes));
    facts.add("Calls in flight", Some(tenant.calls_in_flight));
    facts.add("Stored objects", Some(tenant.stored_objects));
    facts.add(
        "Created",
        tenant.stamps.get("created_at").and_then(Value::as_str).map(|time| format!("{time:.10}")),
    );
    let quotas = quotas(&tenant)
        .into_iter()
        .map(|(name, most)| (name.clone(), name.replace('_', " "), most))
        .collect();
    let title = tenant.name.to_string();
    visit.page("tenants", &title, &Detail { csrf: &visit.csrf, row: Row::of(&visit, tenant), facts, quotas })
}

/// Each by its name. One without a limit is empty.
fn quotas(tenant: &TenantView) -> Vec<(String, String)> {
    let all = serde_json::to_value(&tenant.quotas).unwrap_or_default();
    let written = |most: &Value| most.as_u64().map(|most| most.to_string()).unwrap_or_default();
    all.as_object().into_iter().flatten().map(|(name, most)| (name.clone(), written(most))).collect()
}

async fn open(visit: Arc<Visit>) -> Outcome {
    let tenant = visit.view().await?.tenant(visit.form.text("name"))?;
    let mut response = reply::redirect("overview");
    Session { tenant: Some(tenant.name), ..visit.session.clone() }.keep(
        &visit.console,
        &visit,
        &mut response,
    );
    Ok(response)
}

async fn create(visit: Arc<Visit>) -> Outcome {
    let name = visit.form.text("name");
    let (_, issued) = visit.admin().create_tenant(&visit.access, name, &TenantEdit::default()).await?;
    let headline = format!("{name} is ready, and this is its admin key");
    show_secret(&visit, "tenants", &headline, &issued, &link("tenant", &[("name", name)]))
}

async fn save(visit: Arc<Visit>) -> Outcome {
    let (name, mut edit) = (visit.form.text("name"), TenantEdit::default());
    edit.suspended = visit.form.get("suspended").map(|word| word == "true");
    // One that is left as it is keeps following the operator's default.
    for (quota, was) in quotas(&visit.view().await?.tenant(name)?) {
        if let Some(text) = visit.form.all(&quota).next().map(str::trim).filter(|text| *text != was) {
            let most = Some(text).filter(|text| !text.is_empty()).map(str::parse::<u64>).transpose();
            let most =
                most.map_err(|_| Problem::invalid(format!("`{quota}` must be a whole number, or empty")))?;
            edit.quotas.insert(quota.clone(), most.into());
        }
    }
    visit.admin().update_tenant(&visit.access, name, &edit).await?;
    Ok(visit.done(&link("tenant", &[("name", name)]), "The tenant is saved."))
}

async fn delete(visit: Arc<Visit>) -> Outcome {
    let name = visit.form.text("name");
    visit.view().await?.require_master()?;
    if visit.form.text("repeated") != name {
        return Err(Problem::invalid("Nothing was deleted. To delete a tenant, type its name"));
    }
    visit.admin().delete_tenant(&visit.access, name).await?;
    Ok(visit.done("tenants", &format!("The tenant `{name}` is deleted.")))
}

impl Row {
    fn of(visit: &Visit, tenant: TenantView) -> Row {
        Row {
            badge: Badge::of(tenant.status),
            error: Prose(tenant.error.clone().unwrap_or_default()),
            is_current: tenant.name == *visit.access.tenant().id(),
            is_stored: !tenant.is_config && !tenant.name.is_default(),
            tenant,
        }
    }
}
