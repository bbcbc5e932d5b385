//! The web console: server-rendered pages over the management operations.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.
//!
//! Start at `routes.rs`. Every page is `/ui/NAME` and every link is relative, so the console works under any prefix
//! that a proxy gives it. Templates escape all that they are given; only the types in `show.rs` write markup.

#![doc(hidden)]
// Proving that a gateway is `Send` goes through its persistent maps, which nest deeply.
#![recursion_limit = "256"]

mod assets;
mod chart;
mod layout;
mod pages;
mod provider;
mod reply;
mod request;
mod routes;
mod session;
mod show;
mod sign_in;
mod visit;

use std::sync::Arc;

use toolyard_admin::Admin;
use toolyard_auth::Sealer;
use toolyard_runs::Runs;

pub use routes::routes;

pub struct Console {
    admin: Arc<Admin>,
    runs: Arc<Runs>,
    /// Every process on one database has the same.
    sealer: Sealer,
    routes: routes::Routes,
    throttles: sign_in::Throttles,
}

impl Console {
    pub fn new(admin: Arc<Admin>, runs: Arc<Runs>) -> Arc<Console> {
        let sealer = Sealer::new(&admin.gateway().store().sealing_key());
        Arc::new(Console { admin, runs, sealer, routes: routes::table(), throttles: Default::default() })
    }
}
