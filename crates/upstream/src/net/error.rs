//! Why a request failed, and whether it is safe to send again.

use std::error::Error;
use std::io;

use rustix::io::Errno;
use rustls::AlertDescription as Alert;

use super::endpoint::Origin;

/// Why an [`HttpClient`](crate::HttpClient) got no response.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct NetError {
    /// Holds no header value, and nothing of a URL but its origin.
    pub message: String,
    /// False only if the server provably did not act on the request.
    pub written: bool,
    /// Trying again will not help until somebody changes something.
    pub permanent: bool,
    /// This process lacked the means to try, so it says nothing about the server.
    pub(crate) is_local: bool,
}

impl NetError {
    /// The message without its remedy, which speaks of a server's settings.
    pub fn cause(&self) -> &str {
        self.message.rsplit_once("; ").map_or(&self.message, |(cause, _)| cause)
    }

    pub(crate) fn permanent(message: String) -> NetError {
        NetError { message, written: false, permanent: true, is_local: false }
    }

    pub(crate) fn transient(message: String) -> NetError {
        NetError { message, written: false, permanent: false, is_local: false }
    }

    /// `message` is used unless the cause is that descriptors have run out.
    pub(super) fn unopened(cause: &io::Error, message: String) -> NetError {
        if !matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE)) {
            return NetError::transient(message);
        }
        let message = "no more files can be opened here; try again, or raise `ulimit -n`";
        NetError { is_local: true, ..NetError::transient(message.into()) }
    }

    /// A failure on an open socket. Under TLS 1.3 a refused client certificate shows only after the handshake.
    pub(super) fn broken(origin: &Origin, error: &(dyn Error + 'static), written: bool) -> NetError {
        let causes = || std::iter::successors(Some(error), |error| (*error).source());
        let tls = causes().find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
        let remedy = tls.and_then(|error| match error {
            rustls::Error::InvalidCertificate(_) => {
                Some("check the host name, or set `ssl_verify` to a PEM file of the roots that sign its certificate")
            }
            rustls::Error::AlertReceived(
                Alert::CertificateRequired
                | Alert::BadCertificate
                | Alert::CertificateExpired
                | Alert::CertificateUnknown
                | Alert::UnknownCA,
            ) => Some("set `client_cert` to a certificate that the server accepts"),
            rustls::Error::InvalidMessage(_) if !written => Some("if it speaks plain HTTP, use an http:// URL"),
            _ => None,
        });
        let cause = causes().last().unwrap_or(error);
        let message = match remedy {
            Some(remedy) => format!("TLS with {origin} failed: {cause}; {remedy}"),
            None => format!("the connection to {origin} failed: {cause}; check the server's own log"),
        };
        NetError { message, written, permanent: remedy.is_some(), is_local: false }
    }
}
