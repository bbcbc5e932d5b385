//! Lints and type checks for the scripts in `interop/`.

use std::process::Command;

use anyhow::Result;

use super::Suite;
use crate::parts::interop;
use crate::process;

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (sdk1, sdk2, node) = (suite.parts.python("sdk1")?, suite.parts.python("sdk2")?, suite.parts.node()?);
    std::fs::copy(
        crate::cargo::workspace().join("crates/console/assets/console.js"),
        node.project.join("console.js"),
    )?;
    let python = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(sdk2.join(program));
        command.args(arguments).current_dir(interop("python"));
        // The caches stay out of the source tree.
        command.env("RUFF_NO_CACHE", "true").env("MYPY_CACHE_DIR", sdk2.with_file_name("mypy-cache"));
        command
    };
    let typescript = |program: &str, arguments: &[&str]| {
        let mut command = node.command(node.program(program));
        command.args(arguments);
        command
    };
    let old_python = format!("--python-executable={}", sdk1.join("python").display());
    let monitoring = suite.parts.python("monitoring")?.join("python");
    let monitoring = format!("--python-executable={}", monitoring.display());
    let checks = [
        ("ruff check", python("ruff", &["check"])),
        ("ruff format", python("ruff", &["format", "--diff"])),
        ("mypy, SDK 2", python("mypy", &["--strict", "--exclude", "sdk1|monitoring", "."])),
        ("mypy, SDK 1", python("mypy", &["--strict", &old_python, "client_sdk1.py"])),
        ("mypy, monitoring", python("mypy", &["--strict", &monitoring, "monitoring.py"])),
        ("eslint", typescript("eslint", &["--max-warnings", "0"])),
        ("tsc", typescript("tsc", &[])),
    ];
    for (name, mut command) in checks {
        suite.case(&format!("lint: {name}"), || process::run(&mut command).map(drop));
    }
    Ok(())
}
