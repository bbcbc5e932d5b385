//! Reads a PostgreSQL URL as libpq and Prisma write it.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::postgres_tls::{Check, Tls};
use crate::error::{Error, Result};

const CONNECT_WAIT: Duration = Duration::from_secs(3);

/// These tune Prisma's own pool, and mean nothing to another client.
const PRISMA_POOL: [&str; 7] = [
    "connection_limit",
    "pool_timeout",
    "socket_timeout",
    "pgbouncer",
    "statement_cache_size",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
];

pub(super) struct Target {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    pub(super) schema: Option<String>,
}

impl Target {
    pub(super) fn parse(url: &str) -> Result<Target> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(Error::invalid("the database URL must start with postgresql:// or postgres://"));
        }
        // As to the driver, a `?` before the `@` is part of the password.
        let host = url.find('@').unwrap_or(0);
        let (base, query) =
            url[host..].find('?').map_or((url, ""), |at| (&url[..host + at], &url[host + at + 1..]));
        let (mut tls, mut schema, mut mode, mut strict) = (Tls::default(), None, None, false);
        let mut for_driver = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name {
                "schema" => schema = Some(value),
                "sslmode" => mode = Some(value),
                "sslaccept" => strict = value != "accept_invalid_certs",
                "sslrootcert" => tls.roots = Some(value),
                "sslcert" => tls.certificate = Some(value),
                "sslkey" => tls.key = Some(value),
                "sslidentity" | "sslpassword" => {
                    return Err(Error::invalid(format!(
                        "the database URL's {name} is not supported; give PEM files as sslcert and sslkey"
                    )));
                }
                _ if PRISMA_POOL.contains(&name) => {}
                _ => for_driver.push(pair),
            }
        }
        // To Prisma, `sslcert` is the server's certificate authority. To libpq it comes with a key.
        if tls.key.is_none() {
            tls.roots = tls.roots.or(tls.certificate.take());
        }
        let (ssl_mode, check) = match mode.as_deref().unwrap_or("prefer") {
            "disable" => (SslMode::Disable, Check::Nothing),
            "verify-full" => (SslMode::Require, Check::ChainAndName),
            "allow" | "prefer" | "require" | "verify-ca" if strict => (SslMode::Require, Check::ChainAndName),
            "verify-ca" => (SslMode::Require, Check::Chain),
            "require" if tls.roots.is_some() => (SslMode::Require, Check::Chain),
            "require" => (SslMode::Require, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            _ => {
                return Err(Error::invalid(
                    "the database URL's sslmode must be disable, prefer, require, verify-ca or verify-full",
                ));
            }
        };

        // To libpq, `host=` replaces the URL's host. The driver would try both.
        let mut base = base.to_owned();
        let names = |name: &str| for_driver.iter().any(|pair| pair.starts_with(name));
        let mut parameters = for_driver.join("&");
        if names("host=") {
            let start = base.find('@').map_or_else(|| base.find("//").unwrap_or(0) + 2, |at| at + 1);
            let end = base[start..].find('/').map_or(base.len(), |at| start + at);
            let replaced: String = base.drain(start..end).collect();
            let port = replaced.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
            parameters.extend(port.filter(|_| !names("port=")).map(|port| format!("&port={port}")));
        }
        // The driver's message is left out: in a malformed URL, it may quote part of the password.
        let mut config: Config = format!("{base}?{parameters}").parse().map_err(|_| {
            Error::invalid(
                "the database URL is malformed or has an unknown parameter; write it as \
                 postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded",
            )
        })?;
        // A Unix socket carries no TLS, whatever the mode.
        let is_local = config.get_hostaddrs().is_empty()
            && !config.get_hosts().is_empty()
            && config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        config.ssl_mode(if is_local { SslMode::Disable } else { ssl_mode });
        if config.get_application_name().is_none() {
            config.application_name("toolyard");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_WAIT);
        }
        Ok(Target { config, tls: tls.connector(check)?, schema })
    }

    /// The driver's timeout covers one host's socket. This covers every host, with TLS and the login.
    pub(super) fn connect_wait(&self) -> Duration {
        let each = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_WAIT);
        each.saturating_mul(self.config.get_hosts().len() as u32 + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_named_by_host_replaces_the_urls_and_needs_no_tls() {
        for (url, ports) in [
            ("postgresql://me@localhost/db?host=/run/pg&sslmode=require", &[][..]),
            ("postgresql://localhost:6000/db?host=%2Frun%2Fpg", &[6000]),
            ("postgresql:///db?host=/run/pg&port=7000", &[7000]),
        ] {
            let config = Target::parse(url).unwrap().config;
            assert_eq!(config.get_hosts(), [Host::Unix("/run/pg".into())], "{url}");
            assert_eq!((config.get_ports(), config.get_ssl_mode()), (ports, SslMode::Disable), "{url}");
            assert_eq!(config.get_dbname(), Some("db"));
        }
        for remote in ["db.invalid/db?", "/db?host=/run/pg&hostaddr=192.0.2.1&"] {
            let config = Target::parse(&format!("postgresql://{remote}sslmode=require")).unwrap().config;
            assert_eq!(config.get_ssl_mode(), SslMode::Require, "{remote}");
        }
    }
}
