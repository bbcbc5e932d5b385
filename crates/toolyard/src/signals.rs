//! SIGHUP reloads; SIGTERM and SIGINT drain and stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};
use toolyard_admin::Admin;
use toolyard_gateway::Gateway;

pub(crate) struct Signals {
    reload: Signal,
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    /// From here on, none of these signals ends the process by itself.
    pub(crate) fn catch() -> anyhow::Result<Signals> {
        let catch = |kind| signal(kind).context("cannot catch signals");
        Ok(Signals {
            reload: catch(SignalKind::hangup())?,
            terminate: catch(SignalKind::terminate())?,
            interrupt: catch(SignalKind::interrupt())?,
        })
    }

    /// Returns when the process is told to stop. Meanwhile SIGHUP reloads `admin`, if there is one.
    pub(crate) async fn until_stopped(&mut self, admin: Option<&Arc<Admin>>) {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return,
                _ = self.interrupt.recv() => return,
                _ = self.reload.recv() => {}
            }
            if let Some(admin) = admin.cloned() {
                // It logs its own outcome.
                tokio::spawn(async move { drop(admin.reload(None, false).await) });
            }
        }
    }

    /// Lets the calls in flight and `replies` finish, for `limits.drain` or until a second signal. Then it stops
    /// every server and ships the last records.
    pub(crate) async fn wind_down(&mut self, gateway: &Gateway, replies: impl Future) {
        let limit = gateway.settings().limits.drain;
        let mut replies = std::pin::pin!(futures_util::future::maybe_done(replies));
        let drained = async {
            tokio::join!(gateway.drain(), replies.as_mut());
            // A client that has disconnected leaves its call running.
            gateway.drain().await;
        };
        tokio::select! {
            () = drained => {}
            () = tokio::time::sleep(limit) => tracing::warn!("calls still in flight after {limit:?} are cut off"),
            () = self.until_stopped(None) => tracing::warn!("calls in flight are cut off"),
        }
        // The calls that were cut off get to tell their clients so.
        let _ = tokio::join!(gateway.stop(), tokio::time::timeout(Duration::from_secs(1), replies));
    }
}
