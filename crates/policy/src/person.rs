//! Somebody whom the tenant's identity provider vouches for. They act as one key for each of their teams.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chain::Chain;
use crate::{Denial, Grant, KeyHash, Limits, Principal, PrincipalId, Role, Snapshot};

/// People are equal if their ids are, so a refreshed token continues what the last one began.
#[derive(Debug)]
pub struct Person {
    id: KeyHash,
    /// Stands wherever a key would: in limits, records and ownership. No snapshot holds it.
    key: Principal,
    record: PersonRecord,
}

/// What was established at sign-in. It is stored as JSON, so its fields' names must not change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PersonRecord {
    /// Of the [`Admission`] under which the claims were read.
    pub terms: KeyHash,
    pub user: Arc<str>,
    /// What to call them, such as an email address. No decision reads it.
    pub name: Option<String>,
    /// Ids of teams, which need not exist.
    pub teams: Vec<Arc<str>>,
    pub admin: bool,
    pub expires: Timestamp,
}

/// How a tenant lets people in.
#[derive(Debug)]
pub struct Admission {
    terms: KeyHash,
    everyone_else: Principal,
}

impl Person {
    pub fn new(id: KeyHash, record: PersonRecord, limits: Limits) -> Person {
        let key = Principal {
            alias: Some(record.name.clone().unwrap_or_else(|| record.user.to_string())),
            user: Some(record.user.clone()),
            // Always set, so that a claim which names an admin's user does not bring that user's role.
            role: Some(if record.admin { Role::ProxyAdmin } else { Role::InternalUser }),
            expires: Some(record.expires),
            limits,
            ..Principal::new(PrincipalId::Key(id))
        };
        Person { id, key, record }
    }

    /// Takes the place of a key's hash.
    pub fn id(&self) -> KeyHash {
        self.id
    }

    pub fn key(&self) -> &Principal {
        &self.key
    }

    pub fn user(&self) -> &str {
        &self.record.user
    }

    pub fn expires(&self) -> Timestamp {
        self.record.expires
    }

    pub fn record(&self) -> &PersonRecord {
        &self.record
    }
}

impl PartialEq for Person {
    fn eq(&self, other: &Person) -> bool {
        self.id == other.id
    }
}

impl Eq for Person {}

impl Hash for Person {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Admission {
    /// `terms` changes with whatever a [`Person`] is made from, and that signs out those made before. `grant` is
    /// for those who have neither a team nor a grant of their own. Without one they get nothing, not even the
    /// servers that are open to all keys.
    pub fn new(terms: KeyHash, grant: Option<Grant>) -> Admission {
        let nothing = || Grant { mcp_servers: [Grant::NO_SERVERS].into(), ..Grant::default() };
        let grant = Some(grant.unwrap_or_else(nothing));
        let everyone_else = Principal { grant, from_file: true, ..Principal::new(PrincipalId::Key(terms)) };
        Admission { terms, everyone_else }
    }
}

impl<'a> Chain<'a> {
    /// With the person's first team that is in good standing. Where none is, with one that is not, so that
    /// blocking a team never gives its members the grant for everyone else.
    pub(crate) fn of_person(
        snapshot: &'a Snapshot,
        person: &'a Person,
        now: Timestamp,
    ) -> Result<Chain<'a>, Denial> {
        let admission = snapshot.admission().filter(|admission| admission.terms == person.record.terms);
        let admission = admission.filter(|_| now < person.expires()).ok_or(Denial::SignedOut)?;
        let alone = Chain::of_key(snapshot, &person.key)?;
        let mut refusal = None;
        for team in teams(snapshot, person) {
            match alone.in_team(team, now) {
                Ok(chain) => return Ok(chain),
                Err(denial) => refusal = refusal.or(Some(denial)),
            }
        }
        let otherwise = if person.record.admin { &person.key } else { &admission.everyone_else };
        refusal.map_or(Ok(Chain { grantor: Some(alone.user_with_set().unwrap_or(otherwise)), ..alone }), Err)
    }

    /// This chain with each of the person's teams that is in good standing.
    pub(crate) fn in_each_team(
        self,
        person: &'a Person,
        now: Timestamp,
    ) -> impl Iterator<Item = Chain<'a>> + use<'a> {
        teams(self.snapshot, person).filter_map(move |team| self.in_team(team, now).ok())
    }

    fn in_team(self, team: &'a Principal, now: Timestamp) -> Result<Chain<'a>, Denial> {
        let organization = team.organization.clone().map(PrincipalId::Organization);
        let organization = organization.map(|id| self.snapshot.principal(&id).ok_or(Denial::Missing(id)));
        let organizations = [None, organization.transpose()?.map(AsRef::as_ref)];
        let grantor = self.user_with_set().or(self.key);
        let chain = Chain { grantor, team: Some(team), organizations, ..self };
        chain.check_principals(now).map(|()| chain)
    }

    fn user_with_set(&self) -> Option<&'a Principal> {
        self.user.filter(|user| self.holder(user).has_set())
    }
}

/// Those that the claims name, and those that have the user as a member. An admin needs none.
fn teams<'a>(snapshot: &'a Snapshot, person: &'a Person) -> impl Iterator<Item = &'a Principal> {
    let claimed =
        person.record.teams.iter().filter_map(|id| snapshot.principal(&PrincipalId::Team(id.clone())));
    let joined = snapshot.memberships(person.user()).filter(|group| matches!(group.id, PrincipalId::Team(_)));
    claimed.chain(joined).map(AsRef::as_ref).take_while(|_| !person.record.admin)
}
