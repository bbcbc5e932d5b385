//! TLS to PostgreSQL, with the three levels of checking that `sslmode` offers.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Error, Result};

/// Paths of PEM files.
#[derive(Default)]
pub(super) struct Tls {
    pub(super) roots: Option<String>,
    pub(super) certificate: Option<String>,
    pub(super) key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Check {
    Nothing,
    Chain,
    ChainAndName,
}

impl Tls {
    pub(super) fn connector(&self, mut check: Check) -> Result<MakeRustlsConnect> {
        let (mut roots, mut listed) = (RootCertStore::empty(), Vec::new());
        match self.roots.as_deref() {
            _ if check == Check::Nothing => {}
            None | Some("system") => {
                // Anyone can get a public authority's signature, so it proves nothing without the name.
                check = Check::ChainAndName;
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
            Some(path) => {
                listed = certificates(path)?;
                roots.add_parsable_certificates(listed.iter().cloned());
            }
        }
        // ring has no post-quantum key exchange, but it is the one TLS stack that toolyard builds.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier =
            Verifier { check, roots, listed, algorithms: provider.signature_verification_algorithms };
        let unusable = |cause| Error::invalid(format!("cannot set up TLS to the database: {cause}"));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (&self.certificate, &self.key) {
            (Some(certificate), Some(path)) => {
                let key = PrivateKeyDer::from_pem_file(path).map_err(|cause| unreadable(path, cause))?;
                builder.with_client_auth_cert(certificates(certificate)?, key).map_err(unusable)?
            }
            (None, Some(_)) => return Err(Error::invalid("the database URL has sslkey but no sslcert")),
            (_, None) => builder.with_no_client_auth(),
        };
        Ok(MakeRustlsConnect::new(config))
    }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|cause| unreadable(path, cause))
}

fn unreadable(path: &str, cause: rustls::pki_types::pem::Error) -> Error {
    Error::invalid(format!("cannot read {path}, which the database URL names, as a PEM file: {cause}"))
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: RootCertStore,
    /// Trusted as they are. PostgreSQL's usual self-signed certificate would fail as a chain.
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check != Check::Nothing {
            let parsed = ParsedCertificate::try_from(certificate)?;
            if !self.listed.contains(certificate) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.check == Check::ChainAndName {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match key_of_version_1(certificate) {
            Some(key) => verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms),
            None => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// PostgreSQL's own recipe for a certificate makes one of version 1, which rustls reads only as a root. The
/// signature is still checked, since a login's channel binding rests on it.
fn key_of_version_1(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    ParsedCertificate::try_from(certificate).err()?;
    let mut store = RootCertStore::empty();
    store.add(certificate.clone()).ok()?;
    let key = &*store.roots.first()?.subject_public_key_info;
    // The tag and length of a DER sequence, which a root is kept without.
    let head = match u16::try_from(key.len()).ok()?.to_be_bytes() {
        [0, length @ ..0x80] => vec![0x30, length],
        [0, length] => vec![0x30, 0x81, length],
        [high, low] => vec![0x30, 0x82, high, low],
    };
    Some([&head[..], key].concat().into())
}
