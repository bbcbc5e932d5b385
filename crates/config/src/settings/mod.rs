//! What holds for the whole process. Only the operator's files and environment set it.

mod audit;
mod defaults;
mod limits;
pub(crate) mod litellm;

use std::time::Duration;

pub use audit::{Audit, AuditArguments, WhenFull};
pub(crate) use defaults::ServerDefaults;
pub use defaults::{Naming, NamingStyle};
use http::HeaderName;
use ipnet::IpNet;
pub use limits::{Limits, Quotas};
use toolyard_policy::Rules;
use toolyard_wire::Secret;

use crate::read::{Field, Section, Unknown, truth};
use crate::{Approvals, Diagnostic, Environment};

const OSV_ENDPOINT: &str = "https://api.osv.dev/v1/query";
const PRIVATE_NETWORKS: &[&str] =
    &["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "::1/128", "fc00::/7"];

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub master_key: Option<Secret>,
    /// Wraps the key that stored credentials are encrypted under.
    pub secret_key: Option<Secret>,
    pub database_url: Option<Secret>,
    /// Where replicas count their limits together.
    pub redis_url: Option<Secret>,
    /// Without a trailing slash.
    pub public_url: Option<String>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    /// Peers whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Callers that may use servers that are not `available_on_public_internet`.
    pub internal_networks: Vec<IpNet>,
    /// Private networks that URLs from others than the operator may point into.
    pub allow_networks: Vec<IpNet>,
    /// Commands that the master key may register over the API.
    pub(crate) stdio_commands: Vec<String>,
    pub share_connections: bool,
    /// Where to ask whether a package is malware. Unset, nobody is asked.
    pub osv: Option<String>,
    pub limits: Limits,
    pub audit: Audit,
    /// This and the next two are what each tenant starts from.
    pub quotas: Quotas,
    pub(crate) naming: Naming,
    pub(crate) rules: Rules,
    pub(crate) servers: ServerDefaults,
    pub(crate) approvals: Approvals,
    /// LiteLLM lists programs by name, and takes them from any folder.
    pub(crate) stdio_in_any_folder: bool,
    pub(crate) litellm_timeout: Duration,
    pub(crate) litellm_listing_timeout: Duration,
    pub(crate) caller_auth_header: HeaderName,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            master_key: None,
            secret_key: None,
            database_url: None,
            redis_url: None,
            public_url: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            trusted_proxies: Vec::new(),
            internal_networks: PRIVATE_NETWORKS.iter().filter_map(|network| network.parse().ok()).collect(),
            allow_networks: Vec::new(),
            stdio_commands: Vec::new(),
            share_connections: false,
            osv: Some(OSV_ENDPOINT.to_owned()),
            limits: Limits::default(),
            audit: Audit::default(),
            quotas: Quotas::default(),
            naming: Naming::default(),
            rules: Rules::default(),
            servers: ServerDefaults::default(),
            approvals: Approvals::default(),
            stdio_in_any_folder: false,
            litellm_timeout: Duration::from_secs(60),
            litellm_listing_timeout: Duration::from_secs(30),
            caller_auth_header: HeaderName::from_static("x-mcp-auth"),
        }
    }
}

impl Settings {
    /// The keys that only the top of an operator's file may hold.
    pub(crate) const KEYS: &[&str] = &[
        "master_key",
        "secret_key",
        "database_url",
        "redis_url",
        "public_url",
        "allowed_hosts",
        "allowed_origins",
        "trusted_proxies",
        "internal_networks",
        "allow_networks",
        "stdio_commands",
        "share_connections",
        "osv",
        "limits",
        "audit",
        "general_settings",
        "environment_variables",
        "include",
        "tenants",
        "profiles_dir",
    ];

    pub(crate) fn read(&mut self, top: &mut Section<'_>) {
        if let Some(general) = top.get("general_settings") {
            litellm::read_general_settings(self, &general);
        }
        let secret = |field: &Field<'_>| Some(field.word().map(Secret::from));
        top.set("master_key", &mut self.master_key, secret);
        top.set("secret_key", &mut self.secret_key, secret);
        top.set("database_url", &mut self.database_url, secret);
        top.set("redis_url", &mut self.redis_url, secret);
        top.set("public_url", &mut self.public_url, |field| Some(web_address(field)));
        top.set("allowed_hosts", &mut self.allowed_hosts, |field| Some(field.names()));
        top.set("allowed_origins", &mut self.allowed_origins, |field| {
            Some(field.names().iter().map(|origin| origin.trim_end_matches('/').to_owned()).collect())
        });
        top.set("trusted_proxies", &mut self.trusted_proxies, |field| Some(field.networks()));
        top.set("internal_networks", &mut self.internal_networks, |field| Some(field.networks()));
        top.set("allow_networks", &mut self.allow_networks, |field| Some(field.networks()));
        top.set("stdio_commands", &mut self.stdio_commands, |field| Some(field.names()));
        top.set("share_connections", &mut self.share_connections, Field::flag);
        if let Some(osv) = top.get("osv") {
            self.read_osv(&osv);
        }
        if let Some(limits) = top.get("limits") {
            limits.within(Unknown::Fatal, |section| self.limits.read(section));
        }
        if let Some(audit) = top.get("audit") {
            audit.within(Unknown::Fatal, |section| self.audit.read(section));
        }
        if let Some(quotas) = top.get("quotas") {
            self.quotas.read(&quotas);
        }
        self.naming.read(top);
        self.servers.read(top);
        self.approvals.read_defaults(top);
        top.get("redis").inspect(|field| field.warn("is not read", "give `redis_url`"));
        for (key, flag) in [("listen", "--listen"), ("data_dir", "--data-dir")] {
            top.get(key).inspect(|field| field.warn("is not read from a file", format!("use `{flag}`")));
        }
    }

    fn read_osv(&mut self, osv: &Field<'_>) {
        let (enabled, endpoint) = match osv.is_map() {
            true => osv.within(Unknown::Suspect, |section| {
                (section.read("enabled", Field::flag), section.read("endpoint", web_address))
            }),
            false => (osv.flag(), None),
        };
        self.set_osv(enabled, endpoint);
    }

    fn set_osv(&mut self, enabled: Option<bool>, endpoint: Option<String>) {
        let enabled = enabled.unwrap_or(self.osv.is_some());
        self.osv = enabled.then(|| endpoint.or(self.osv.take()).unwrap_or_else(|| OSV_ENDPOINT.to_owned()));
    }

    /// toolyard's own variables win over the files. Those of other programs only fill gaps.
    pub(crate) fn read_environment(&mut self, env: &Environment, litellm: bool) -> Result<(), Diagnostic> {
        // Many programs have a `DATABASE_URL`, so it counts only where something else shows LiteLLM.
        let fallback_database =
            if litellm || env.get("LITELLM_MASTER_KEY").is_some() { "DATABASE_URL" } else { "" };
        for (setting, ours, theirs) in [
            (&mut self.master_key, "TOOLYARD_MASTER_KEY", "LITELLM_MASTER_KEY"),
            (&mut self.secret_key, "TOOLYARD_SECRET_KEY", "LITELLM_SALT_KEY"),
            (&mut self.database_url, "TOOLYARD_DATABASE_URL", fallback_database),
            (&mut self.redis_url, "TOOLYARD_REDIS_URL", ""),
        ] {
            let variable = |name| env.get(name).map(Secret::from);
            *setting = variable(ours).or(setting.take()).or_else(|| variable(theirs));
        }
        let endpoint = env.get("TOOLYARD_OSV_ENDPOINT").or_else(|| {
            env.get("OSV_ENDPOINT").filter(|_| self.osv.as_deref().is_none_or(|url| url == OSV_ENDPOINT))
        });
        self.set_osv(
            variable(env, "TOOLYARD_OSV_ENABLED", truth, "true or false")?,
            endpoint.map(str::to_owned),
        );
        litellm::read_environment(self, env, litellm)
    }
}

fn variable<T>(
    env: &Environment,
    name: &str,
    parse: impl FnOnce(&str) -> Option<T>,
    wanted: &str,
) -> Result<Option<T>, Diagnostic> {
    let fault =
        || Diagnostic::error("the variable is not understood", format!("set it to {wanted}")).about(name);
    env.get(name).map(|value| parse(value).ok_or_else(fault)).transpose()
}

fn web_address(field: &Field<'_>) -> Option<String> {
    let text = field.word()?;
    field.http_url(&text)?;
    Some(text.trim_end_matches('/').to_owned())
}
