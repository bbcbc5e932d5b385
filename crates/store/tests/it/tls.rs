//! Each `sslmode`, against a relay that speaks TLS for the test's PostgreSQL.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use toolyard_store::{Location, Store};
use url::Url;

use crate::site::{SECRET, Site};

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Takes only connections that ask for TLS. Without a certificate it declines, and relays in the clear.
async fn relay(site: &Site, identity: Option<(&CertificateDer<'static>, &KeyPair)>) -> Url {
    let acceptor = identity.map(|(certificate, key)| {
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let keys = provider.key_provider;
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let identity = CertifiedKey::new(vec![certificate.clone()], keys.load_private_key(key).unwrap());
        let config =
            builder.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        TlsAcceptor::from(Arc::new(config))
    });
    let mut url = site.url();
    let target = (url.host_str().unwrap().to_owned(), url.port().unwrap_or(5432));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(carry(client, target.clone(), acceptor.clone()));
        }
    });
    url
}

async fn carry(
    mut client: TcpStream,
    target: (String, u16),
    tls: Option<TlsAcceptor>,
) -> std::io::Result<u64> {
    const SSL_REQUEST: u64 = 8 << 32 | 80_877_103;
    if client.read_u64().await? != SSL_REQUEST {
        return Ok(0);
    }
    let mut server = TcpStream::connect(target).await?;
    client.write_all(if tls.is_some() { b"S" } else { b"N" }).await?;
    let (sent, _) = match tls {
        Some(tls) => tokio::io::copy_bidirectional(&mut tls.accept(client).await?, &mut server).await?,
        None => tokio::io::copy_bidirectional(&mut client, &mut server).await?,
    };
    Ok(sent)
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn each_sslmode_checks_what_it_says() {
    let site = Site::postgres().await;
    let (ours, theirs) = (authority("ours"), authority("theirs"));
    std::fs::write(site.folder().join("ours.pem"), ours.pem()).unwrap();
    std::fs::write(site.folder().join("theirs.pem"), theirs.pem()).unwrap();
    let key = KeyPair::generate().unwrap();
    let issue =
        |name: &str| CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &ours).unwrap();

    let named = relay(&site, Some((issue("127.0.0.1").der(), &key))).await;
    let misnamed = relay(&site, Some((issue("other.invalid").der(), &key))).await;
    let self_signed = relay(&site, Some((ours.der(), ours.key()))).await;
    let pem = include_bytes!("version-1.pem");
    let old_key = KeyPair::try_from(&PrivatePkcs8KeyDer::from_pem_slice(pem).unwrap()).unwrap();
    let old = CertificateDer::from_pem_slice(pem).unwrap();
    let thiefs = KeyPair::generate_for(old_key.algorithm()).unwrap();
    let (version_1, stolen) =
        (relay(&site, Some((&old, &old_key))).await, relay(&site, Some((&old, &thiefs))).await);
    let clear = relay(&site, None).await;
    for (server, query, refusal) in [
        (&named, "", None),
        (&named, "sslmode=require", None),
        (&named, "sslmode=verify-full&sslrootcert=DIR/ours.pem", None),
        (&named, "sslmode=verify-full&sslrootcert=DIR/theirs.pem", Some("certificate")),
        (&named, "sslmode=require&sslrootcert=DIR/theirs.pem", Some("certificate")),
        (&named, "sslmode=verify-full", Some("certificate")),
        (&named, "sslaccept=strict&sslcert=DIR/ours.pem", None),
        (&named, "sslmode=disable", Some("unavailable")),
        (&misnamed, "sslmode=verify-ca&sslrootcert=DIR/ours.pem", None),
        (&misnamed, "sslmode=verify-full&sslrootcert=DIR/ours.pem", Some("not valid for name")),
        (&misnamed, "sslmode=require&sslaccept=strict&sslcert=DIR/ours.pem", Some("not valid for name")),
        (&self_signed, "sslmode=verify-full&sslrootcert=DIR/ours.pem", None),
        (&self_signed, "sslmode=verify-ca&sslrootcert=DIR/theirs.pem", Some("certificate")),
        (&version_1, "", None),
        (&stolen, "sslmode=require", Some("BadSignature")),
        (&clear, "sslmode=prefer", None),
        (&clear, "sslmode=require", Some("does not support TLS")),
    ] {
        let mut url = server.clone();
        url.set_query(Some(&query.replace("DIR", site.folder().to_str().unwrap())));
        let error = Store::open(Location::Postgres(url.as_str().into()), &SECRET.into()).await.err();
        match (error.map(|error| error.to_string()), refusal) {
            (None, None) => {}
            (Some(error), Some(refusal)) if error.contains(refusal) => {}
            (error, _) => panic!("{query}: expected {refusal:?}, got {error:?}"),
        }
    }
}
