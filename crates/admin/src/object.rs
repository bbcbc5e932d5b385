//! The kinds of stored thing, and their form in the store.

use std::sync::Arc;

use serde_json::Value;
use toolyard_gateway::{ACCOUNT, Account, Allowance, Pins};
use toolyard_policy::{AccessGroup, Principal, PrincipalId, TenantId, Toolset};
use toolyard_store::Document;

use crate::notes::{Fields, notes};
use crate::{Result, StoredServer, StoredTenant};

pub(crate) const TENANT: &str = "tenant";
pub(crate) const SERVER: &str = "server";
pub(crate) const TOOLSET: &str = "toolset";
pub(crate) const ACCESS_GROUP: &str = "access_group";
pub(crate) const ALLOWANCE: &str = "allowance";
pub(crate) const PINS: &str = "pins";

/// Every kind that the gateway mirrors, and that counts towards a tenant's quota.
pub(crate) const KINDS: &[&str] = &[
    TENANT,
    SERVER,
    TOOLSET,
    ACCESS_GROUP,
    ALLOWANCE,
    PINS,
    ACCOUNT,
    "key",
    "team",
    "user",
    "organization",
    "end_user",
];

/// A stored thing's kind and id, within its tenant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) kind: &'static str,
    pub(crate) id: Arc<str>,
}

impl Address {
    pub(crate) fn new(kind: &'static str, id: &str) -> Address {
        Address { kind, id: id.into() }
    }

    /// `None` for a kind that is not mirrored.
    pub(crate) fn parse(kind: &str, id: &str) -> Option<Address> {
        KINDS.iter().find(|known| **known == kind).map(|kind| Address::new(kind, id))
    }

    pub(crate) fn of(principal: &PrincipalId) -> Address {
        Address::new(principal.kind(), &principal.to_string())
    }

    pub(crate) fn principal(&self) -> Option<PrincipalId> {
        let id = self.id.clone();
        match self.kind {
            "key" => id.parse().ok().map(PrincipalId::Key),
            "team" => Some(PrincipalId::Team(id)),
            "user" => Some(PrincipalId::User(id)),
            "organization" => Some(PrincipalId::Organization(id)),
            "end_user" => Some(PrincipalId::EndUser(id)),
            _ => None,
        }
    }
}

/// Anything that the management API stores.
#[derive(Clone)]
pub(crate) enum Object {
    Tenant(Arc<StoredTenant>),
    Server(Arc<StoredServer>),
    Principal(Arc<Principal>),
    Toolset(Arc<Toolset>),
    AccessGroup(Arc<AccessGroup>),
    Allowance(Arc<Allowance>),
    Pins(Arc<Pins>),
    Account(Arc<Account>),
}

impl Object {
    /// As the store holds it. A gateway on that store takes up such a document whoever writes it.
    pub(crate) fn document(&self, tenant: &TenantId) -> Result<Document> {
        let Address { kind, id } = self.address();
        let mut document = Document::new(tenant.as_str(), kind, &id, &self.body())?;
        match self {
            Object::Allowance(_) => {}
            Object::Tenant(tenant) => {
                document.secrets = tenant.jwt.as_ref().and_then(|jwt| jwt.client_secret.clone())
            }
            Object::Pins(pins) => document.secrets = Some(pins.sealed()),
            Object::Account(account) => document.secrets = Some(account.sealed()),
            Object::Server(server) => {
                document.names = server.words().map(str::to_owned).collect();
                document.secrets = Some(server.sealed());
            }
            Object::Principal(principal) => {
                document.claims = principal.key_hashes().map(|hash| hash.to_string()).collect();
                document.names.extend(match principal.id {
                    PrincipalId::Key(_) => principal.alias.clone(),
                    PrincipalId::User(_) => {
                        notes(&principal.details).get("user_email").and_then(Value::as_str).map(str::to_owned)
                    }
                    _ => None,
                });
            }
            Object::Toolset(toolset) => {
                document.names.extend((!toolset.deleted).then(|| toolset.name.clone()))
            }
            Object::AccessGroup(group) => document.names.extend((!group.deleted).then(|| group.name.clone())),
        }
        Ok(document)
    }

    /// The part that is stored in clear.
    pub(crate) fn body(&self) -> Fields {
        let body = match self {
            Object::Tenant(tenant) => serde_json::to_value(tenant),
            Object::Server(server) => return server.body().clone(),
            Object::Principal(principal) => serde_json::to_value(principal),
            Object::Toolset(toolset) => serde_json::to_value(toolset),
            Object::AccessGroup(group) => serde_json::to_value(group),
            Object::Allowance(allowance) => serde_json::to_value(allowance),
            Object::Pins(pins) => serde_json::to_value(pins),
            Object::Account(account) => serde_json::to_value(account),
        };
        match body {
            Ok(Value::Object(body)) => body,
            _ => Fields::new(),
        }
    }

    pub(crate) fn address(&self) -> Address {
        match self {
            Object::Tenant(tenant) => Address::new(TENANT, tenant.name.as_str()),
            Object::Server(server) => Address::new(SERVER, server.id()),
            Object::Principal(principal) => Address::of(&principal.id),
            Object::Toolset(toolset) => Address::new(TOOLSET, &toolset.id),
            Object::AccessGroup(group) => Address::new(ACCESS_GROUP, &group.id),
            Object::Allowance(allowance) => Address::new(ALLOWANCE, &allowance.id),
            Object::Pins(pins) => Address::new(PINS, pins.id()),
            Object::Account(account) => Address::new(ACCOUNT, &account.id()),
        }
    }

    /// The error says what is wrong without quoting the document.
    pub(crate) fn read(address: &Address, document: &Document) -> Result<Object, String> {
        let object = match address.kind {
            TENANT => StoredTenant::read(document).map(|tenant| Object::Tenant(tenant.into())),
            SERVER => StoredServer::read(document).map(|server| Object::Server(server.into())),
            TOOLSET => document.decode().map(Object::Toolset),
            ACCESS_GROUP => document.decode().map(Object::AccessGroup),
            ALLOWANCE => document.decode().map(Object::Allowance),
            PINS => Pins::read(document).map(|pins| Object::Pins(pins.into())),
            ACCOUNT => Account::read(document).map(|account| Object::Account(account.into())),
            _ => document.decode().map(Object::Principal),
        };
        let is_in_place = |object: &Object| match object {
            Object::Principal(principal) => address.principal().as_ref() == Some(&principal.id),
            other => other.address() == *address,
        };
        match object {
            Ok(object) if is_in_place(&object) => Ok(object),
            Ok(_) => Err("it holds another id than the one that it is stored under".to_owned()),
            Err(error) => Err(format!("this version cannot read its JSON, at column {}", error.column())),
        }
    }

    /// What takes the place of an unreadable document whose absence would lift a limit.
    pub(crate) fn stand_in(tenant: &TenantId, address: &Address) -> Option<Object> {
        if address.kind == TENANT {
            let tenant = StoredTenant { suspended: true, ..StoredTenant::new(tenant.clone()) };
            return Some(Object::Tenant(tenant.into()));
        }
        if address.kind == PINS {
            return Some(Object::Pins(Pins::of_nothing(&address.id).into()));
        }
        let mut principal = Principal::new(address.principal()?);
        principal.blocked = true;
        Some(Object::Principal(principal.into()))
    }
}
