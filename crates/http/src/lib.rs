//! The gateway's front doors: MCP, REST and the management API.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.
//!
//! A request passes the Host and Origin checks, finds its route in one table, and is authenticated there. A
//! handler only turns its wire form into an operation, and the outcome back.

#![doc(hidden)]
// Proving that a gateway is `Send` goes through its persistent maps, which nest deeply.
#![recursion_limit = "256"]

mod audit;
mod authenticate;
mod guard;
mod health;
mod hop;
mod incoming;
mod listener;
mod manage;
mod mcp;
mod monitor;
mod openapi;
mod pages;
mod reply;
mod resource;
mod rest;
mod room;
mod router;
mod runs;

use std::sync::Arc;

use toolyard_admin::Admin;
use toolyard_gateway::Gateway;
use toolyard_runs::Runs;

pub use listener::serve;
#[doc(hidden)]
pub use openapi::openapi_gaps;
pub use pages::Pages;
#[doc(hidden)]
pub use router::routes;

/// What every request is served from.
pub struct App {
    admin: Arc<Admin>,
    runs: Arc<Runs>,
    router: router::Router,
    monitor: Arc<monitor::Monitor>,
    room: room::Room,
    on_loopback: bool,
    no_auth: bool,
}

impl App {
    /// With `no_auth`, the tool routes need no key. `metrics_token` opens `/metrics`, and nothing else.
    pub fn new(
        admin: Arc<Admin>,
        runs: Arc<Runs>,
        pages: Pages,
        on_loopback: bool,
        no_auth: bool,
        metrics_token: Option<&str>,
    ) -> Arc<App> {
        let monitor = Arc::new(monitor::Monitor::new(metrics_token));
        let (router, room) = (router::Router::new(pages), room::Room::default());
        Arc::new(App { admin, runs, router, monitor, room, on_loopback, no_auth })
    }

    fn gateway(&self) -> &Gateway {
        self.admin.gateway()
    }
}
