//! Brings the store in line with LiteLLM, without undoing what has been done in toolyard.
//!
//! Each import leaves a digest of every object as LiteLLM had it. The next can then tell which side has changed
//! one since: a key that was revoked on either side stays revoked.

use std::collections::{BTreeMap, HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{Context, SHA256};
use serde_json::json;
use toolyard_policy::{Principal, TenantId};
use toolyard_store::{Batch, Document, Kind, Payer, Period, Position, Record, SpendMark, Store};
use toolyard_wire::Json;

use super::Report;
use super::limits::Spent;
use crate::object::{Address, KINDS};
use crate::{Object, Result, budget_period};

/// The kind and id of the document that holds the digests. They are encrypted, as a server's covers its secrets.
const RECEIPT: (&str, &str) = ("import", "litellm");

const BOTH_CHANGED: &str = "toolyard has its own version of it; with --force, LiteLLM's replaces that";
const OTHER_DATABASE: &str = "it has none of the keys imported before, so it may be another LiteLLM's; with \
    --force, they are removed";

/// The default tenant, as it is stored.
#[derive(Default)]
pub(super) struct Target {
    documents: BTreeMap<Address, Document>,
    imported: BTreeMap<Address, String>,
    spend: HashMap<(Payer, String, Option<Period>), f64>,
    position: Position,
}

impl Target {
    pub(super) async fn read(store: &Store) -> Result<Target> {
        let tenant = TenantId::default();
        let (documents, position) = store.load_all(Some(crate::principals::DELETED_KEY)).await?;
        let mut target = Target { position, ..Target::default() };
        for document in documents.into_iter().filter(|document| document.tenant == tenant.as_str()) {
            if let Some(address) = Address::parse(&document.kind, &document.id) {
                target.documents.insert(address, document);
            } else if let Some(digests) =
                document.secrets.filter(|_| (&*document.kind, &*document.id) == RECEIPT)
            {
                let digests: Vec<[String; 3]> = serde_json::from_str(digests.expose()).unwrap_or_default();
                let entry = |[kind, id, digest]: [String; 3]| Some((Address::parse(&kind, &id)?, digest));
                target.imported = digests.into_iter().filter_map(entry).collect();
            }
        }
        let totals = store.all_spend(SpendMark::default()).await?.0.into_iter();
        let totals = totals.filter(|total| total.tenant == tenant.as_str());
        target.spend = totals.map(|total| ((total.payer, total.id, total.period), total.amount)).collect();
        Ok(target)
    }

    /// The names of what was made in toolyard, by kind and in lowercase.
    pub(super) fn own_names(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.own().flat_map(|(address, it)| it.names.iter().map(|name| (address.kind, name.to_lowercase())))
    }

    fn own(&self) -> impl Iterator<Item = (&Address, &Document)> {
        self.documents.iter().filter(|(address, _)| !self.imported.contains_key(address))
    }

    /// `None` if there is nothing to write.
    pub(super) fn merge(
        &self,
        objects: Vec<(Object, Option<Spent>)>,
        report: &mut Report,
    ) -> Result<Option<Batch>> {
        let tenant = TenantId::default();
        let (mut digests, mut puts, mut totals) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (object, spent) in objects {
            let (address, document) = (object.address(), object.document(&tenant)?);
            let (theirs, before) = (digest(&document), self.imported.get(&address));
            let ours = self.documents.get(&address).map(digest);
            if let (Object::Principal(principal), Some(spent)) = (&object, spent)
                && (ours.is_some() || before.is_none())
            {
                totals.extend(self.raised_totals(principal, spent));
            }
            match &ours {
                None if before.is_none() => {
                    report.count(address.kind).added += 1;
                    puts.push(document);
                }
                Some(ours) if *ours != theirs && before != Some(&theirs) => {
                    if before != Some(ours) {
                        report.obstruct(
                            address.kind,
                            document.names.last().unwrap_or(&document.id),
                            BOTH_CHANGED,
                        );
                    }
                    report.count(address.kind).updated += 1;
                    puts.push(document);
                }
                _ => report.count(address.kind).unchanged += 1,
            }
            digests.insert(address, theirs);
        }
        if digests == self.imported && totals.is_empty() {
            return Ok(None);
        }

        let mut batch = Batch::new().require_unchanged(tenant.as_str(), KINDS, self.position);
        for address in self.removals(&digests, report) {
            batch = batch.delete(tenant.as_str(), address.kind, &address.id, None);
        }
        // All that changes goes first, so that two things can swap names.
        for document in &puts {
            if Address::parse(&document.kind, &document.id).is_some_and(|at| self.documents.contains_key(&at))
            {
                batch = batch.delete(tenant.as_str(), &document.kind, &document.id, None);
            }
        }
        batch = puts.into_iter().fold(batch, Batch::create);
        for (payer, id, period, amount) in totals {
            batch = batch.set_spend(tenant.as_str(), payer, &id, period, amount);
        }

        let mut receipt = Document::new(tenant.as_str(), RECEIPT.0, RECEIPT.1, &json!({}))?;
        let digests: Vec<_> =
            digests.iter().map(|(at, digest)| [at.kind, &*at.id, digest.as_str()]).collect();
        receipt.secrets = Some(Json::of(&digests).to_string().into());
        let counts = Json::of(&report.counts);
        let mut record = Record::new(tenant.as_str(), Kind::Management);
        (record.tool, record.name, record.arguments) = (Some("import"), Some(RECEIPT.1), Some(&counts));
        Ok(Some(batch.put(receipt).record(&record)))
    }

    /// What was imported before, and LiteLLM has since deleted or made unfit to carry.
    fn removals(&self, current: &BTreeMap<Address, String>, report: &mut Report) -> Vec<&Address> {
        // Without its user, a key that was made here would lose that user's cap.
        let own_keys = self.own().filter(|(address, _)| address.kind == "key");
        let needed: HashSet<_> =
            own_keys.filter_map(|(_, key)| key.decode::<Principal>().ok()?.user).collect();
        let is_gone = |at: &&Address| {
            !current.contains_key(at)
                && self.documents.contains_key(at)
                && !(at.kind == "user" && needed.contains(&at.id))
        };
        let gone: Vec<_> = self.imported.keys().filter(is_gone).collect();
        gone.iter().for_each(|address| report.count(address.kind).removed += 1);
        let is_keys = |at: &&Address| at.kind == "key";
        if gone.iter().any(is_keys)
            && !self.imported.keys().filter(is_keys).any(|at| current.contains_key(at))
        {
            report.obstruct("database", "LiteLLM", OTHER_DATABASE);
        }
        gone
    }

    /// A total only rises, so that importing again never hands a budget back.
    fn raised_totals(
        &self,
        principal: &Principal,
        spent: Spent,
    ) -> Vec<(Payer, String, Option<Period>, f64)> {
        let Ok(payer) = principal.id.kind().parse::<Payer>() else { return Vec::new() };
        let current = budget_period(principal).map(|period| (Some(period), spent.current));
        let totals = [(None, spent.lifetime)].into_iter().chain(current);
        let stored =
            |period| self.spend.get(&(payer, principal.id.to_string(), period)).copied().unwrap_or(0.0);
        let raised = totals.filter(|(period, amount)| *amount > stored(*period));
        raised.map(|(period, amount)| (payer, principal.id.to_string(), period, amount)).collect()
    }
}

fn digest(document: &Document) -> String {
    let mut digest = Context::new(&SHA256);
    digest.update(document.body.get().as_bytes());
    digest.update(document.secrets.as_ref().map_or("", |secrets| secrets.expose()).as_bytes());
    BASE64_URL_SAFE_NO_PAD.encode(&digest.finish().as_ref()[..16])
}
