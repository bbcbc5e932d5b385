//! Reaching Redis. Its URL may hold a password, so no message quotes it.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, IntoConnectionInfo, Pipeline, RedisError, TlsCertificates,
};
use toolyard_wire::Secret;
use url::Url;

const CONNECT_WAIT: Duration = Duration::from_secs(3);
const FORM: &str = "write it like redis://USER:PASSWORD@HOST:PORT/DATABASE, or rediss:// for TLS, with any \
    special character of the password percent-encoded";

#[derive(Clone)]
pub(super) struct Server {
    client: Arc<Client>,
    wait: Duration,
}

pub(super) struct Connection {
    server: Server,
    link: MultiplexedConnection,
}

impl Server {
    pub(super) fn at(url: &Secret, wait: Duration) -> Result<Server, String> {
        let url = Url::parse(url.expose()).ok().filter(|url| url.fragment().is_none()).ok_or(FORM)?;
        let has_tls = match url.scheme() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(FORM.into()),
        };
        let (mut root_cert, mut certificate, mut key) = (None, None, None);
        for (name, path) in url.query_pairs() {
            let file = match &*name {
                "sslrootcert" if has_tls => &mut root_cert,
                "sslcert" if has_tls => &mut certificate,
                "sslkey" if has_tls => &mut key,
                _ => {
                    return Err(
                        "its only parameters are sslrootcert, sslcert and sslkey, with rediss://".into()
                    );
                }
            };
            *file = Some(
                std::fs::read(&*path).map_err(|cause| format!("cannot read its {name}, {path}: {cause}"))?,
            );
        }
        let client_tls = match (certificate, key) {
            (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
            (None, None) => None,
            _ => return Err("give sslcert and sslkey together".into()),
        };
        let target = url.as_str().into_connection_info().map_err(|_| FORM)?;
        let target = target.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match has_tls {
            true => Client::build_with_tls(target, TlsCertificates { client_tls, root_cert }),
            false => Client::open(target),
        };
        Ok(Server { client: Arc::new(client.map_err(|cause| cause.to_string())?), wait })
    }

    /// A connection on which `greeting` was answered in time.
    pub(super) async fn connect(&self, greeting: Pipeline) -> Result<Connection, String> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_WAIT.max(self.wait)))
            .set_response_timeout(None);
        let link = self.client.get_multiplexed_async_connection_with_config(&config).await;
        let mut connection =
            Connection { server: self.clone(), link: link.map_err(|cause| self.describe(&cause))? };
        connection.send(&greeting).await.map(|_| connection)
    }

    fn describe(&self, error: &RedisError) -> String {
        let target = self.client.get_connection_info();
        // A server that does not know a command repeats its arguments.
        let cause = match target.redis_settings().password().filter(|password| !password.is_empty()) {
            Some(password) => error.to_string().replace(password, "***"),
            None => error.to_string(),
        };
        format!(
            "Redis at {} failed ({cause:.300}); check the Redis URL and that the server is up",
            target.addr()
        )
    }
}

impl Connection {
    /// The answers that the pipeline does not ignore.
    pub(super) async fn send(&mut self, pipeline: &Pipeline) -> Result<Vec<Vec<u64>>, String> {
        let Server { client, wait } = &self.server;
        match tokio::time::timeout(*wait, pipeline.query_async(&mut self.link)).await {
            Ok(answers) => answers.map_err(|cause| self.server.describe(&cause)),
            Err(_) => Err(format!(
                "Redis at {} did not answer within {wait:?}; check its load, or raise `limits.redis_wait`",
                client.get_connection_info().addr()
            )),
        }
    }
}
