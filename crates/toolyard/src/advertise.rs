//! The URL at which the other replicas reach this one.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use http::Uri;

/// Reads `--advertise-url`. An empty one counts as none.
pub(crate) fn parse(text: &str) -> Result<String> {
    let is_origin = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.path_and_query().is_none_or(|rest| rest == "/")
            && url.authority().is_some_and(|authority| {
                let host = authority.host();
                let is_nowhere =
                    host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
                !host.is_empty() && !is_nowhere && (authority == host || authority.port().is_some())
            })
            && !text.contains('@')
    };
    let is_valid = text.is_empty() || text.parse().is_ok_and(|url| is_origin(&url));
    is_valid
        .then(|| text.trim_end_matches('/').to_owned())
        .context("it must name this one process as the others reach it, without a path: http://10.0.0.5:4000")
}

/// A process that listens on every address advertises the one from which it reaches the database.
pub(crate) fn by_default(mut listening: SocketAddr, towards_database: IpAddr) -> String {
    if listening.ip().is_unspecified() {
        listening.set_ip(towards_database);
    }
    format!("http://{listening}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_origin_is_taken() {
        for url in ["http://10.0.0.5:4000", "https://pod-0.toolyard", "http://[fd00::5]:4000"] {
            assert_eq!(parse(&format!("{url}/")).unwrap(), url);
        }
        for url in [
            "10.0.0.5:4000",
            "http://:4000",
            "http://0.0.0.0:4000",
            "http://a/mcp",
            "http://u@a:1",
            "http://a:x",
        ] {
            assert!(parse(url).is_err(), "{url}");
        }
    }

    #[test]
    fn the_default_is_never_the_unspecified_address() {
        let url = |listening: &str| by_default(listening.parse().unwrap(), [10, 0, 0, 5].into());
        assert_eq!(url("0.0.0.0:4000"), "http://10.0.0.5:4000");
        assert_eq!(url("[::]:4000"), "http://10.0.0.5:4000");
        assert_eq!(url("127.0.0.1:4001"), "http://127.0.0.1:4001");
    }
}
