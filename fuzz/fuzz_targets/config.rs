//! Any bytes as a config file in each syntax, as an env file, and as a server sent to the API.

#![no_main]

use std::sync::LazyLock;

use tempfile::TempDir;
use toolyard_config::{Author, Environment, Settings, load, server_from_document};

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = |name| FOLDER.path().join(name);
    let env: Environment = [("TOKEN".to_owned(), "a-token".to_owned())].into_iter().collect();
    for name in ["toolyard.yaml", "mcp.json", "config.toml", "acme.env"] {
        std::fs::write(path(name), bytes).unwrap();
    }
    std::fs::write(path("tenant.yaml"), "tenants: {acme: {env_file: acme.env}}").unwrap();
    for name in ["toolyard.yaml", "mcp.json", "config.toml", "tenant.yaml"] {
        let diagnostics =
            load(&[path(name)], &env).map_or_else(|fault| vec![fault], |config| config.diagnostics);
        assert!(diagnostics.iter().all(|diagnostic| !diagnostic.to_string().is_empty()));
    }
    if let Ok(document) = serde_json::from_slice(bytes) {
        drop(server_from_document(&document, Author::Operator, &Settings::default()));
    }
});
