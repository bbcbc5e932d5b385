use std::path::PathBuf;

use pkcs8::pkcs5::pbes2::Parameters;
use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tempfile::TempDir;

use super::*;
use crate::config::{ClientCertificate, Redirects, Verify};
use crate::net::tls::PROVIDER;

fn authority_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn acceptor(
    certificate: &Certificate,
    key: &KeyPair,
    clients_of: Option<&Certificate>,
) -> Option<TlsAcceptor> {
    let builder =
        ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions().unwrap();
    let builder = match clients_of {
        None => builder.with_no_client_auth(),
        Some(root) => {
            let mut roots = RootCertStore::empty();
            roots.add(root.der().clone()).unwrap();
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), PROVIDER.clone());
            builder.with_client_cert_verifier(verifier.build().unwrap())
        }
    };
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    Some(Arc::new(builder.with_single_cert(vec![certificate.der().clone()], key).unwrap()).into())
}

async fn serve_self_signed(params: CertificateParams) -> (Mock, Certificate) {
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    (Mock::with_tls(acceptor(&certificate, &key, None), ok).await, certificate)
}

/// With a certificate like that of `openssl req -x509`.
pub(super) async fn self_signed_server() -> (Mock, Certificate) {
    serve_self_signed(authority_params("127.0.0.1")).await
}

/// A private authority, and a folder for PEM files.
struct Pki {
    root: CertifiedIssuer<'static, KeyPair>,
    root_certificate: Certificate,
    folder: TempDir,
}

impl Pki {
    fn new() -> Pki {
        let (params, key) = (authority_params("root.invalid"), KeyPair::generate().unwrap());
        let root_certificate = params.self_signed(&key).unwrap();
        Pki {
            root: CertifiedIssuer::self_signed(params, key).unwrap(),
            root_certificate,
            folder: TempDir::new().unwrap(),
        }
    }

    fn issue(&self) -> (Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &self.root).unwrap(), key)
    }

    fn file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    fn trusting(&self, mock: &Mock) -> HttpConfig {
        HttpConfig {
            verify: Verify::Bundle(self.file("roots", &self.root_certificate.pem())),
            ..mock.config("/hush")
        }
    }

    /// Serves only clients with a certificate of this authority.
    fn mutual(&self) -> Option<TlsAcceptor> {
        let (certificate, key) = self.issue();
        acceptor(&certificate, &key, Some(&self.root_certificate))
    }
}

fn files(
    certificate: &std::path::Path,
    key: Option<&PathBuf>,
    passphrase: Option<&str>,
) -> Option<ClientCertificate> {
    Some(ClientCertificate {
        certificate: certificate.into(),
        key: key.cloned(),
        passphrase: passphrase.map(Into::into),
    })
}

#[tokio::test]
async fn a_private_root_needs_its_bundle_or_no_verification() {
    let pki = Pki::new();
    let (certificate, key) = pki.issue();
    let mock = Mock::with_tls(acceptor(&certificate, &key, None), ok).await;
    assert_refused(post_once(&mock.config("/hush")).await, "ssl_verify");
    assert_refused(post_once(&Pki::new().trusting(&mock)).await, "ssl_verify");
    let misnamed =
        HttpConfig { url: format!("https://localhost:{}", mock.port).into(), ..pki.trusting(&mock) };
    assert_refused(post_once(&misnamed).await, "host name");
    assert!(mock.requests().is_empty());

    post_once(&pki.trusting(&mock)).await.unwrap();
    post_once(&HttpConfig { verify: Verify::Disabled, ..mock.config("/") }).await.unwrap();
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_while_it_is_listed_current_and_for_this_host() {
    let pki = Pki::new();
    let listing = |(mock, certificate): &(Mock, Certificate)| HttpConfig {
        verify: Verify::Bundle(pki.file("pinned", &certificate.pem())),
        ..mock.config("/")
    };
    let good = self_signed_server().await;
    post_once(&listing(&good)).await.unwrap();
    assert_refused(post_once(&pki.trusting(&good.0)).await, "ssl_verify");

    let mut expired = authority_params("127.0.0.1");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    assert_refused(post_once(&listing(&serve_self_signed(expired).await)).await, "expired");
    let misnamed = serve_self_signed(authority_params("other.invalid")).await;
    assert_refused(post_once(&listing(&misnamed)).await, "not valid for name");
}

#[tokio::test]
async fn each_form_of_client_certificate_works_and_each_mistake_is_named() {
    let pki = Pki::new();
    let mock = Mock::with_tls(pki.mutual(), ok).await;
    let (certificate, key) = pki.issue();
    let scheme = Parameters::generate_pbkdf2_sha256_aes256cbc(10, b"saltsalt", [7; 16]).unwrap();
    let sealed =
        pkcs8::PrivateKeyInfoRef::try_from(key.serialized_der()).unwrap().encrypt_with_params(scheme, "hush");
    let sealed = sealed.unwrap().to_pem("ENCRYPTED PRIVATE KEY", pkcs8::LineEnding::LF).unwrap();
    let both = pki.file("both", &(key.serialize_pem() + &certificate.pem()));
    let sealed_both = pki.file("sealed-both", &(sealed.to_string() + &certificate.pem()));
    let (certificate, sealed) = (pki.file("certificate", &certificate.pem()), pki.file("sealed", &sealed));
    let (key, other) =
        (pki.file("key", &key.serialize_pem()), pki.file("other", &pki.issue().1.serialize_pem()));

    for client_certificate in [
        files(&both, None, None),
        files(&sealed_both, None, Some("hush")),
        files(&certificate, Some(&key), None),
        files(&certificate, Some(&sealed), Some("hush")),
    ] {
        post_once(&HttpConfig { client_certificate, ..pki.trusting(&mock) }).await.unwrap();
    }
    for (client_certificate, words) in [
        (None, "set `client_cert`"),
        (files(&pki.folder.path().join("absent"), None, None), "absent cannot be read"),
        (files(&key, None, None), "no readable certificate"),
        (files(&certificate, None, None), "no private key"),
        (files(&certificate, Some(&other), None), "own RSA"),
        (files(&certificate, Some(&sealed), None), "is encrypted"),
        (files(&certificate, Some(&sealed), Some("hush!")), "check the passphrase"),
    ] {
        assert_refused(post_once(&HttpConfig { client_certificate, ..pki.trusting(&mock) }).await, words);
    }
    assert_eq!(mock.requests().len(), 4);
}

#[tokio::test]
async fn a_redirect_gets_neither_the_client_certificate_nor_plain_text() {
    let pki = Pki::new();
    let (certificate, key) = pki.issue();
    let identity = pki.file("identity", &(certificate.pem() + &key.serialize_pem()));
    for (other, words) in
        [(Mock::with_tls(pki.mutual(), ok).await, "client_cert"), (Mock::start(ok).await, "not encrypted")]
    {
        let location = other.url.clone();
        let home = Mock::with_tls(pki.mutual(), move |_| reply(307, &[("location", &location)], "")).await;
        let mut config = pki.trusting(&home);
        (config.redirects, config.client_certificate) = (Redirects::AnyOrigin, files(&identity, None, None));
        assert_refused(post_once(&config).await, words);
        assert_eq!((home.requests().len(), other.requests().len()), (1, 0));
    }
}

#[tokio::test]
async fn the_systems_roots_are_trusted_and_loaded_once_at_the_first_handshake() {
    if let Some(mut test) = rerun() {
        let folder = TempDir::new().unwrap();
        return assert_passes(
            test.env("SSL_CERT_FILE", folder.path().join("roots")).env_remove("SSL_CERT_DIR"),
        );
    }
    let (pki, roots) = (Pki::new(), std::env::var("SSL_CERT_FILE").unwrap());
    let (certificate, key) = pki.issue();
    let mock = Mock::with_tls(acceptor(&certificate, &key, None), ok).await;
    let client = Client::new(&mock.config("/")).unwrap();
    assert_refused(post(&client).await, "no root certificates");
    std::fs::write(&roots, pki.root_certificate.pem()).unwrap();
    post(&client).await.unwrap();
    std::fs::remove_file(&roots).unwrap();
    post_once(&mock.config("/")).await.unwrap();
}

#[tokio::test]
async fn without_verification_a_certificate_of_version_1_will_do() {
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
    use rustls::sign::{CertifiedKey, SingleCertAndKey};

    let pem = include_bytes!("version-1.pem");
    let key = PROVIDER.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(pem).unwrap()).unwrap();
    let identity = CertifiedKey::new(vec![CertificateDer::from_pem_slice(pem).unwrap()], key);
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
    let config =
        builder.unwrap().with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    let mock = Mock::with_tls(Some(Arc::new(config).into()), ok).await;
    assert_refused(post_once(&mock.config("/hush")).await, "ssl_verify");
    post_once(&HttpConfig { verify: Verify::Disabled, ..mock.config("/") }).await.unwrap();
}
