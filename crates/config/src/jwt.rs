//! The identity provider whose tokens a tenant accepts. Only the operator names one.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use toolyard_policy::{Grant, Limits};
use toolyard_wire::Secret;
use url::{Host, Url};

use crate::read::{Field, Notes, Reader, Section, Unknown};
use crate::source::Source;
use crate::syntax::Node;
use crate::tenant::Draft;
use crate::{Diagnostic, keys};

const SHORTEST_REFRESH: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq)]
pub struct Jwt {
    /// Compared with `iss` to the letter.
    pub issuer: String,
    /// A token must name one of these.
    pub audiences: Vec<String>,
    /// Found by discovery if absent.
    pub jwks_url: Option<String>,
    pub jwks_refresh: Duration,
    /// What clients are told to ask for.
    pub scopes: Vec<String>,
    pub required_scopes: Vec<String>,
    pub user_claim: String,
    pub teams_claim: Option<String>,
    /// From a value of that claim to a team's id. Without this, each value is an id.
    pub teams: Option<BTreeMap<String, String>>,
    /// For those who have neither a team nor a grant of their own.
    pub grant: Option<Grant>,
    /// For each person.
    pub limits: Limits,
    pub console: Option<ConsoleClient>,
}

/// The console, as a client of the provider.
#[derive(Clone, Debug, PartialEq)]
pub struct ConsoleClient {
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub scopes: Vec<String>,
    /// Where the ID token names the user, if not where access tokens do.
    pub user_claim: Option<String>,
    /// Whoever has one of `admins` in this claim is an admin of the tenant.
    pub admin_claim: Option<String>,
    pub admins: Vec<String>,
    pub session: Duration,
}

impl Jwt {
    /// Reads a tenant's `jwt` as it was sent to the management API. Values are literal.
    pub fn from_document(document: &serde_json::Value) -> Result<Jwt, Diagnostic> {
        let source = Source::api_body(Node::from_json(&serde_json::json!({"jwt": document}))?);
        let notes = Notes::default();
        let body = Reader { source: &source, variables: None, notes: &notes }.root();
        let jwt = notes.watch(|| Jwt::read(&body.get("jwt")?))?;
        jwt.ok_or_else(|| Diagnostic::error("is empty", "give an `issuer` and an `audience`").about("jwt"))
    }

    pub(crate) fn read(field: &Field<'_>) -> Option<Jwt> {
        let jwt = field.within(Unknown::Fatal, |section| {
            let required_scopes = section.read("required_scopes", scopes).unwrap_or_default();
            let team = |(value, id): (&str, Field<'_>)| Some((value.to_owned(), id.word()?));
            Jwt {
                issuer: section.read("issuer", issuer).unwrap_or_default(),
                audiences: section.read("audience", |all| Some(all.each(Field::word))).unwrap_or_default(),
                jwks_url: section.read("jwks_url", |url| Some(trusted_url(url)?.0)),
                jwks_refresh: section.read("jwks_refresh", period).unwrap_or(Duration::from_mins(5)),
                scopes: section.read("scopes", scopes).unwrap_or_else(|| required_scopes.clone()),
                required_scopes,
                user_claim: section.read("user_claim", claim).unwrap_or_else(|| "sub".to_owned()),
                teams_claim: section.read("teams_claim", claim),
                teams: section.read("teams", |teams| Some(teams.members().filter_map(team).collect())),
                grant: section.get("object_permission").map(|it| it.within(Unknown::Fatal, keys::read_grant)),
                limits: read_limits(section),
                console: section.read("console", ConsoleClient::read),
            }
        });
        if jwt.issuer.is_empty() || jwt.audiences.is_empty() {
            return field
                .fail("needs an `issuer` and an `audience`", "copy `iss` and `aud` from an access token");
        }
        if jwt.teams.is_some() && jwt.teams_claim.is_none() {
            return field.fail("has `teams` but no `teams_claim`", "name the claim, such as `groups`");
        }
        Some(jwt)
    }
}

impl ConsoleClient {
    fn read(field: &Field<'_>) -> Option<ConsoleClient> {
        let mut client = field.within(Unknown::Fatal, |section| ConsoleClient {
            client_id: section.read("client_id", Field::word).unwrap_or_default(),
            client_secret: section.read("client_secret", Field::word).map(Secret::from),
            scopes: section.read("scopes", scopes).unwrap_or_else(|| vec!["profile".into(), "email".into()]),
            user_claim: section.read("user_claim", claim),
            admin_claim: section.read("admin_claim", claim),
            admins: section.read("admins", |all| Some(all.each(Field::word))).unwrap_or_default(),
            session: section.read("session", period).unwrap_or(Duration::from_hours(8)),
        });
        if client.client_id.is_empty() {
            return field
                .fail("has no `client_id`", "register the console with the provider, and give its id");
        }
        if client.admin_claim.is_some() == client.admins.is_empty() {
            return field.fail(
                "has only one of `admin_claim` and `admins`",
                "give both, like `admin_claim: groups` and `admins: [platform]`",
            );
        }
        if !client.scopes.iter().any(|scope| scope == "openid") {
            client.scopes.insert(0, "openid".into());
        }
        Some(client)
    }
}

fn read_limits(section: &mut Section<'_>) -> Limits {
    let mut limits = Limits::default();
    keys::read_rates(section, &mut limits);
    for budget in section.all(&["max_budget", "budget_duration"]) {
        budget.error("is not kept for people who are no user or team here", "set it on the user or the team");
    }
    limits
}

fn issuer(field: &Field<'_>) -> Option<String> {
    let (text, url) = trusted_url(field)?;
    if url.query().is_some() || url.fragment().is_some() || !url.username().is_empty() {
        return field.fail("is not an issuer's URL", "copy the `iss` claim of a token");
    }
    Some(text)
}

/// Whoever can change the keys on their way here can be anybody.
fn trusted_url(field: &Field<'_>) -> Option<(String, Url)> {
    let text = field.word()?;
    let url = field.http_url(&text)?;
    let is_local = match url.host()? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    if url.scheme() == "http" && !is_local {
        field.warn("is not encrypted, so whoever is on the way to it can forge tokens", "use https");
    }
    Some((text, url))
}

/// An empty name must not fall back to a default, which would name other people.
fn claim(field: &Field<'_>) -> Option<String> {
    field.word().or_else(|| field.fail("is empty", "name a claim, or leave it out"))
}

/// A list, or one text with spaces. They go into a header between quotes.
fn scopes(field: &Field<'_>) -> Option<Vec<String>> {
    let texts = field.each(Field::text);
    let scopes: Vec<_> = texts.iter().flat_map(|text| text.split_whitespace()).map(String::from).collect();
    if scopes.concat().bytes().any(|byte| !byte.is_ascii_graphic() || b"\"\\".contains(&byte)) {
        return field
            .fail("is not a list of scopes", "use ASCII letters, digits and punctuation, without quotes");
    }
    Some(scopes)
}

fn period(field: &Field<'_>) -> Option<Duration> {
    match field.period()? {
        period if (SHORTEST_REFRESH..=LONGEST_PERIOD).contains(&period) => Some(period),
        _ => field.fail("is out of range", "use between `1s` and `24h`"),
    }
}

/// A token names its tenant by issuer and audience, so a pair that two tenants have works in neither.
pub(crate) fn refuse_shared(drafts: &mut [Draft], notes: &Notes) {
    let mut holders: HashMap<(&str, &str), usize> = HashMap::new();
    let mut refused = BTreeMap::new();
    for (index, jwt) in drafts.iter().enumerate().filter_map(|(at, it)| Some((at, it.tenant.jwt.as_ref()?))) {
        for audience in &jwt.audiences {
            let first = *holders.entry((&jwt.issuer, audience)).or_insert(index);
            if first != index {
                refused.extend([(first, index), (index, first)]);
            }
        }
    }
    for (index, other) in refused {
        let other = &drafts[other].tenant.id;
        let message =
            format!("shares its issuer and an audience with tenant `{other}`, so it works in neither");
        let remedy = "give each tenant an audience of its own".to_owned();
        let draft = &mut drafts[index];
        draft.tenant.jwt = None;
        if let Some(place) = draft.jwt_place.take() {
            notes.add(Diagnostic { message, remedy, ..place });
        }
    }
}
