//! Which certificates to trust, which to show, and the handshake.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use toolyard_wire::Secret;
use url::Host;

use super::NetError;
use super::dial::Stream;
use super::endpoint::Origin;
use crate::config::{ClientCertificate, Verify};
use crate::process::expand_home;

const MAX_PEM_BYTES: u64 = 8 << 20;

// ring has no post-quantum key exchange, but builds far faster than aws-lc.
#[allow(deprecated)]
pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

pub(super) struct Tls {
    /// Unset means the system's roots.
    trust: Option<Arc<Trust>>,
    identity: Option<Arc<CertifiedKey>>,
    /// Made at the first handshake. Never shared, since it holds resumable sessions.
    connector: OnceCell<TlsConnector>,
}

#[derive(Debug)]
enum Trust {
    Anyone,
    Roots { roots: RootCertStore, pinned: Vec<CertificateDer<'static>> },
}

impl Tls {
    pub(super) fn load(verify: &Verify, files: Option<&ClientCertificate>) -> Result<Tls, NetError> {
        let trust = match verify {
            Verify::SystemRoots => None,
            Verify::Disabled => Some(Trust::Anyone),
            Verify::Bundle(file) => {
                let pinned = certificates("ssl_verify", file)?;
                Some(Trust::Roots { roots: root_store(pinned.clone()), pinned })
            }
        };
        let identity = files.map(identity).transpose()?;
        Ok(Tls { trust: trust.map(Arc::new), identity: identity.map(Arc::new), connector: OnceCell::new() })
    }

    /// The same trust, without the client certificate.
    pub(super) fn anonymous(&self) -> Tls {
        Tls { trust: self.trust.clone(), identity: None, connector: OnceCell::new() }
    }

    pub(super) async fn wrap(&self, origin: &Origin, stream: Stream) -> Result<Stream, NetError> {
        let name = match &origin.host {
            Host::Ipv4(address) => ServerName::from(*address),
            Host::Ipv6(address) => ServerName::from(*address),
            Host::Domain(name) => ServerName::try_from(name.clone()).map_err(|_| {
                NetError::permanent(format!("{name} is not a valid name for TLS; correct `url`"))
            })?,
        };
        let connector = self.connector.get_or_try_init(|| self.connector()).await?;
        let stream = connector.connect(name, stream).await;
        Ok(Box::new(stream.map_err(|error| NetError::broken(origin, &error, false))?))
    }

    async fn connector(&self) -> Result<TlsConnector, NetError> {
        let trust = match &self.trust {
            Some(trust) => trust.clone(),
            None => system_trust().await?,
        };
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| NetError::permanent(format!("cannot set up TLS: {error}")))?
            .dangerous()
            .with_custom_certificate_verifier(trust);
        let mut config = match &self.identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone()))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        config.resumption = Resumption::in_memory_sessions(32);
        Ok(Arc::new(config).into())
    }
}

async fn system_trust() -> Result<Arc<Trust>, NetError> {
    static SYSTEM: OnceCell<Arc<Trust>> = OnceCell::const_new();
    let load = || async {
        let roots =
            tokio::task::spawn_blocking(|| root_store(rustls_native_certs::load_native_certs().certs)).await;
        let roots = roots.ok().filter(|roots| !roots.is_empty()).ok_or_else(|| {
            NetError::permanent(
                "this machine has no root certificates; install ca-certificates, or set `ssl_verify` to a PEM file"
                    .into(),
            )
        })?;
        Ok(Arc::new(Trust::Roots { roots, pinned: Vec::new() }))
    };
    SYSTEM.get_or_try_init(load).await.cloned()
}

fn root_store(certificates: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

fn identity(files: &ClientCertificate) -> Result<CertifiedKey, NetError> {
    let chain = certificates("client_cert", &files.certificate)?;
    let (setting, file) =
        files.key.as_ref().map_or(("client_cert", &files.certificate), |key| ("client_key", key));
    let key = private_key(&read(setting, file)?, files.passphrase.as_ref())
        .map_err(|why| unusable(setting, file, why))?;
    CertifiedKey::from_der(chain, key, &PROVIDER).map_err(|error| {
        unusable(
            setting,
            file,
            &format!("cannot be used: {error}; give the certificate's own RSA, ECDSA or Ed25519 key"),
        )
    })
}

fn private_key(pem: &str, passphrase: Option<&Secret>) -> Result<PrivateKeyDer<'static>, &'static str> {
    const END: &str = "-----END ENCRYPTED PRIVATE KEY-----";
    if pem.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(
            "is encrypted in OpenSSL's old format; convert it with `openssl pkcs8 -topk8 -v2 aes256`",
        );
    }
    let Some(start) = pem.find("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
        return PrivateKeyDer::from_pem_slice(pem.as_bytes())
            .map_err(|_| "holds no private key in PEM form; name the key's file in `client_key`");
    };
    let passphrase =
        passphrase.ok_or("is encrypted; write `client_cert` as [certificate, key, passphrase]")?;
    let decrypt = || {
        let (_, der) = pkcs8::Document::from_pem(pem[start..].split_inclusive(END).next()?).ok()?;
        pkcs8::EncryptedPrivateKeyInfoRef::try_from(der.as_bytes()).ok()?.decrypt(passphrase.expose()).ok()
    };
    let key = decrypt().ok_or(
        "cannot be decrypted; check the passphrase, or convert it with `openssl pkcs8 -topk8 -v2 aes256`",
    )?;
    Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
}

fn certificates(setting: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, NetError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(setting, file)?.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| unusable(setting, file, "holds no readable certificate; give a file in PEM form"))
}

fn read(setting: &str, file: &Path) -> Result<String, NetError> {
    let mut bytes = Vec::new();
    std::fs::File::open(expand_home(file))
        .and_then(|opened| opened.take(MAX_PEM_BYTES).read_to_end(&mut bytes))
        .map_err(|error| {
            unusable(setting, file, &format!("cannot be read: {error}; check its path and permissions"))
        })?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn unusable(setting: &str, file: &Path, why: &str) -> NetError {
    NetError::permanent(format!("the `{setting}` file {} {why}", file.display()))
}

impl Trust {
    /// Where any certificate will do, a signature proves nothing, and checking it would refuse those of version 1.
    fn unless_anyone(
        &self,
        check: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if matches!(self, Trust::Anyone) { Ok(HandshakeSignatureValid::assertion()) } else { check() }
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Trust::Roots { roots, pinned } = self {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms) {
                // `openssl req -x509` marks a self-signed certificate as an authority, which webpki refuses in
                // a server. Its dates were checked before that, and the operator listed this very certificate.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                    if pinned.contains(certificate) => {}
                outcome => outcome?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_anyone(|| {
            verify_tls12_signature(
                message,
                certificate,
                signature,
                &PROVIDER.signature_verification_algorithms,
            )
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_anyone(|| {
            verify_tls13_signature(
                message,
                certificate,
                signature,
                &PROVIDER.signature_verification_algorithms,
            )
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
