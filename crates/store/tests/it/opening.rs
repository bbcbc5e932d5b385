//! Migrations, secrets and files.

use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use toolyard_store::{Batch, ErrorKind, Kind, Location, Record, Store};

use crate::site::{SECRET, Site, files, server};

on_both!(
    processes_that_start_together_agree_on_one_key,
    a_newer_schema_is_refused,
    rotation_keeps_secrets_and_the_sealing_key,
    secrets_copied_to_another_document_do_not_decrypt,
);

async fn processes_that_start_together_agree_on_one_key(site: Site) {
    let stores = join_all((0..6).map(|_| site.store())).await;
    assert!(stores.iter().all(|store| store.sealing_key() == stores[0].sealing_key()));
    assert_eq!(site.sql("SELECT CAST(count(*) AS TEXT) FROM toolyard.head").await, ["1"]);
    let other = Store::open(Location::Memory, &SECRET.into()).await.unwrap();
    assert_ne!(other.sealing_key(), stores[0].sealing_key());
}

async fn a_newer_schema_is_refused(site: Site) {
    site.store().await;
    site.sql("INSERT INTO toolyard.migrations VALUES (999)").await;
    let error = Store::open(site.location(), &SECRET.into()).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::NewerSchema);
    assert!(error.to_string().contains("upgrade toolyard"));
}

async fn rotation_keeps_secrets_and_the_sealing_key(site: Site) {
    let store = site.store().await;
    let mut document = server("acme", "s", "git");
    document.secrets = Some("hunter2".into());
    store.write(Batch::new().create(document)).await.unwrap();
    store.rotate(&"the second secret".into()).await.unwrap();

    let error = Store::open(site.location(), &SECRET.into()).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::WrongSecret);
    let reopened = Store::open(site.location(), &"the second secret".into()).await.unwrap();
    assert_eq!(reopened.sealing_key(), store.sealing_key());
    assert_eq!(reopened.get("acme", "server", "s").await.unwrap().unwrap().secrets, Some("hunter2".into()));
    assert_eq!(store.rotate(&"".into()).await.unwrap_err().kind(), ErrorKind::Invalid);
}

async fn secrets_copied_to_another_document_do_not_decrypt(site: Site) {
    let store = site.store().await;
    let mut rich = server("acme", "s", "git");
    rich.secrets = Some("hunter2".into());
    store.write(Batch::new().create(rich).create(server("zenith", "s", "git"))).await.unwrap();
    site.sql("UPDATE toolyard.documents SET secrets = (SELECT secrets FROM toolyard.documents WHERE tenant = 'acme')")
        .await;

    assert!(store.get("zenith", "server", "s").await.unwrap_err().to_string().contains("damaged secrets"));
    let (documents, _) = store.load_all(None).await.unwrap();
    let damaged = documents.iter().find(|document| document.tenant == "zenith").unwrap();
    assert_eq!((documents.len(), damaged.body.get(), &damaged.secrets), (2, "null", &None));
    store.write(Batch::new().delete("zenith", "server", "s", None)).await.unwrap();
}

#[tokio::test]
async fn files_are_private_and_hold_no_secret() {
    let site = Site::sqlite();
    let store = site.store().await;
    let mut document = server("acme", "s", "a-visible-name");
    document.secrets = Some("a-planted-secret".into());
    store.write(Batch::new().create(document)).await.unwrap();
    let journal = site.journal(&store).await;
    let _open = journal.begin(&Record::new("acme", Kind::ToolCall)).await.unwrap();

    let mut contents = String::new();
    for file in files(site.folder()) {
        let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o600, 0o700), "{file:?}");
        contents += &String::from_utf8_lossy(&std::fs::read(file).unwrap());
    }
    assert!(contents.contains("a-visible-name"));
    assert!(!contents.contains("a-planted-secret") && !contents.contains(SECRET));
}

#[tokio::test]
async fn a_file_that_is_no_database_is_refused_by_name() {
    let site = Site::sqlite();
    let path = site.folder().join("notes.txt");
    std::fs::write(&path, "not a database ".repeat(100)).unwrap();
    let error = Store::open(Location::Sqlite(path), &SECRET.into()).await.err().unwrap();
    assert!(error.to_string().contains("notes.txt"), "{error}");
}

#[tokio::test]
async fn a_bad_url_is_refused_without_showing_the_password() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for url in [
        "mysql://u:hunter2@HOST/db",
        "postgresql://u:hunter2@HOSTx/db",
        "postgresql://u:hunter2@HOST/db?hunter2=1",
        "postgresql://u:x?hunter2@HOST/db?sslmode=sometimes",
        "postgresql://u:hunter2@HOST/db?sslidentity=client.p12",
        "postgresql://u:hunter2@HOST/db?sslmode=verify-full&sslrootcert=missing.pem",
    ] {
        let location =
            Location::Postgres(url.replace("HOST", &listener.local_addr().unwrap().to_string()).into());
        let error = Store::open(location, &SECRET.into()).await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{url}: {error}");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn prisma_parameters_are_understood() {
    let site = Site::postgres().await;
    site.sql("CREATE SCHEMA proxy").await;
    let mut url = site.url();
    url.set_query(Some("schema=proxy&connection_limit=10&pool_timeout=60&pgbouncer=true&sslmode=prefer"));
    Store::open(Location::Postgres(url.as_str().into()), &SECRET.into()).await.unwrap();
    assert_eq!(site.sql(r#"SELECT count(*) FROM proxy."LiteLLM_SpendLogs""#).await, ["0"]);
}
