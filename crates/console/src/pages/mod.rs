//! The pages. Each module registers its routes, gathers what its template shows, and reads its forms.

mod accounts;
mod activity;
mod approvals;
mod attention;
mod catalogue;
mod editor;
mod explain;
mod grant;
mod keys;
mod overview;
mod pager;
mod pins;
mod preview;
mod runs;
mod schema_form;
mod server_form;
mod servers;
mod tenants;
mod tools;

use crate::routes::Routes;

pub(crate) fn register(routes: &mut Routes) {
    accounts::register(routes);
    overview::register(routes);
    servers::register(routes);
    server_form::register(routes);
    tools::register(routes);
    explain::register(routes);
    keys::register(routes);
    editor::register(routes);
    tenants::register(routes);
    activity::register(routes);
    runs::register(routes);
    approvals::register(routes);
    pins::register(routes);
}
