//! Compiles the stdio bridge. Cargo builds a package's binaries only for that package's own tests, and every
//! crate's tests need this one.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=bridge/main.rs");
    let variable = |name| env::var_os(name).expect("cargo sets this for build scripts");
    let folder = PathBuf::from(variable("OUT_DIR"));
    let fresh = folder.join("mock-bridge.new");
    let status = Command::new(variable("RUSTC"))
        .args(["--edition=2024", "-Cstrip=debuginfo", "bridge/main.rs", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(&fresh)
        .status()
        .expect("rustc runs");
    assert!(status.success(), "the bridge does not compile");
    // Tests that are running never see half a file.
    fs::rename(fresh, folder.join("mock-bridge")).expect("the bridge moves into place");
}
