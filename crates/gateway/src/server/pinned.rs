//! A pinned server's connections: what they list, held against the pins.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use toolyard_upstream::ListKind::{self, Tools};
use toolyard_upstream::Listing;

use super::{Catalogue, Lane, OFFERS_KEPT, Server, Trouble};
use crate::Access;
use crate::call::Failure;
use crate::catalog::{Target, Utility};
use crate::pin::{Definition, Pinning, Sighting};

const SIGHTING_WAIT: Duration = Duration::from_secs(20);

impl Server {
    pub(crate) fn is_pinned(&self) -> bool {
        !matches!(self.pinning, Pinning::Off)
    }

    pub(super) fn awaits_pins(&self, kind: ListKind) -> bool {
        kind == Tools && self.pinning.awaited().is_some()
    }

    /// Stores the first pins, and gives the tools as the server that has them offers them.
    pub(super) async fn pin_first(
        &self,
        access: &Access,
        lane: &Lane,
        listing: Arc<Listing>,
    ) -> Result<Catalogue, Trouble> {
        if let Some(first) = self.pinning.awaited() {
            first.store(listing.clone()).await?;
        }
        let now = access.tenant.state().server_by_id(self.id()).cloned().ok_or(Trouble::Disabled)?;
        Ok(now.catalogue(lane, Tools, &listing, Utility::are_for(access, &now)))
    }

    /// Asks the server for its tools, and adds what its other connections were last listed.
    pub async fn sight(&self, access: &Access) -> Sighting {
        let definitions =
            |listing: &Listing| listing.items.iter().filter_map(Definition::of).collect::<Vec<_>>();
        let fresh =
            async { Ok::<_, Trouble>(self.connect(access).await?.0.connection.refresh(Tools).await?) };
        let own = tokio::time::timeout(SIGHTING_WAIT, fresh).await.unwrap_or(Err(Trouble::Slow));
        let by_caller =
            |pool: &Arc<super::Pool>| pool.spec.base.is_none() || pool.lanes().iter().any(|(_, own)| !own);
        Sighting {
            own: own.map(|listing| definitions(&listing)),
            others: self.listings().iter().flat_map(|(_, listing)| definitions(listing)).collect(),
            depends_on_caller: self.pool.as_ref().is_ok_and(by_caller),
        }
    }

    /// On any connection.
    pub(super) fn withheld_tools(&self) -> Vec<String> {
        let mut names = BTreeSet::new();
        for (lane, listing) in if self.is_pinned() { self.listings() } else { Vec::new() } {
            let offers = self.catalogue(&lane, Tools, &listing, self.config.utility_tools).offers;
            names.extend(offers.awaiting_review(self));
        }
        names.into_iter().collect()
    }

    /// The distinct lists of tools that the connections have.
    fn listings(&self) -> Vec<(Arc<Lane>, Arc<Listing>)> {
        let mut seen = HashSet::new();
        let lanes = self.pool.iter().flat_map(|pool| pool.lanes());
        let listed =
            lanes.filter_map(|(lane, _)| lane.connection.listed(Tools).map(|listing| (lane, listing)));
        listed.filter(|(_, listing)| seen.insert(listing.digest)).take(OFFERS_KEPT).collect()
    }
}

impl Target {
    /// The name was resolved in the list as last seen, which may be from the schema cache or from before a
    /// reconnect. This holds the tool against its pin as the live connection lists it.
    pub(crate) async fn confirm_pin(&self, access: &Access, lane: &Lane) -> Result<(), Failure> {
        let server = || access.tenant.state().server_by_id(self.server.id()).cloned().ok_or(Failure::Unknown);
        if !server()?.is_pinned() || self.offer().is_some_and(|tool| tool.utility.is_some()) {
            return Ok(());
        }
        let listing = lane.list(Tools).await.map_err(|error| Failure::Server(error.into()))?;
        let offers = server()?.pin_first(access, lane, listing).await.map_err(Failure::Server)?.offers;
        if offers.iter().any(|tool| *tool.own_name == *self.own_name() && tool.utility.is_none()) {
            return Ok(());
        }
        let withheld = offers.withheld.iter().find(|tool| tool.own_name == self.own_name());
        Err(withheld.map_or(Failure::Unknown, |tool| Failure::Hidden(tool.denial.clone())))
    }
}
