//! Reads, from the arguments of `npx`, `uvx` or `pipx`, which registry packages they would install.

use std::fmt;

use crate::config::StdioConfig;
use crate::process::program_name;

const MAX_PACKAGES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Package {
    pub(crate) ecosystem: Ecosystem,
    pub(crate) name: String,
    /// Only an exact version; a range or tag counts as none.
    pub(crate) version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Ecosystem {
    Npm,
    PyPi,
}

/// A launcher's options, by what their value means. Each list is separated by spaces.
struct Launcher {
    ecosystem: Ecosystem,
    subcommand: Option<&'static str>,
    /// The value is the package, which makes the first plain argument the name of a program in it.
    instead: &'static str,
    /// The value is a further package.
    besides: &'static str,
    /// The value is something else, and must not be taken for the package.
    other: &'static str,
}

const NPX: Launcher = Launcher {
    ecosystem: Ecosystem::Npm,
    subcommand: None,
    instead: "-p --package",
    besides: "",
    other: "-c --call -w --workspace --registry --cache --prefix --userconfig --loglevel --node-options \
            --shell --script-shell --cafile --proxy --https-proxy --before --tag",
};

const UVX: Launcher = Launcher {
    ecosystem: Ecosystem::PyPi,
    subcommand: None,
    instead: "--from",
    besides: "-w --with",
    other: "-p --python -i --index --index-url --default-index --extra-index-url --index-strategy -f \
            --find-links -c --constraints -b --build-constraints --overrides --with-editable \
            --with-requirements --env-file --cache-dir --config-file --directory --project --color \
            --prerelease --resolution --exclude-newer --link-mode --keyring-provider --python-platform \
            --python-preference --allow-insecure-host -P --upgrade-package --refresh-package \
            --reinstall-package -C --config-setting --config-settings --torch-backend --upgrade-group \
            --fork-strategy --prerelease-package --exclude-newer-package --no-sources-package \
            --config-settings-package --no-build-isolation-package --no-build-package --no-binary-package",
};

const PIPX: Launcher = Launcher {
    ecosystem: Ecosystem::PyPi,
    subcommand: Some("run"),
    instead: "--spec",
    besides: "--with",
    other: "--python -i --index-url --pip-args",
};

pub(super) fn packages(stdio: &StdioConfig) -> Vec<Package> {
    let launcher = match program_name(&stdio.command).as_str() {
        "npx" => NPX,
        "uvx" => UVX,
        "pipx" => PIPX,
        _ => return Vec::new(),
    };
    let mut args = stdio.args.iter().map(|arg| arg.expose());
    let mut subcommand = launcher.subcommand;
    let (mut main, mut further) = (Vec::new(), Vec::new());
    while let Some(arg) = args.next() {
        if !arg.starts_with('-') {
            if subcommand.take() == Some(arg) {
                continue;
            }
            if main.is_empty() {
                main.push(arg);
            }
            break;
        }
        let (option, attached) = arg.split_once('=').map_or((arg, None), |(name, value)| (name, Some(value)));
        let among = |options: &str| options.split(' ').any(|known| known == option);
        let mut value = || attached.or_else(|| args.next());
        if among(launcher.instead) {
            main.extend(value());
        } else if among(launcher.besides) {
            further.extend(value().into_iter().flat_map(|list| list.split(',')));
        } else if among(launcher.other) {
            value();
        }
    }
    let parse = |spec: &str| match launcher.ecosystem {
        Ecosystem::Npm => npm(spec.trim()),
        Ecosystem::PyPi => pypi(spec.trim()),
    };
    main.into_iter().chain(further).filter_map(parse).take(MAX_PACKAGES).collect()
}

/// `name`, `name@version`, `@scope/name@version` or `alias@npm:name@version`.
fn npm(spec: &str) -> Option<Package> {
    let spec = spec.rsplit_once("npm:").map_or(spec, |(_, real)| real);
    let (name, version) = match spec.rsplit_once('@') {
        Some((name, version)) if !name.is_empty() => (name, version),
        _ => (spec, ""),
    };
    let named = match name.strip_prefix('@') {
        Some(scoped) => scoped.split_once('/').is_some_and(|(scope, name)| is_name(scope) && is_name(name)),
        None => is_name(name),
    };
    let version = version.trim_start_matches(['=', 'v']);
    let exact =
        version.splitn(3, '.').filter(|part| part.starts_with(|c: char| c.is_ascii_digit())).count() == 3;
    named.then(|| Package::new(Ecosystem::Npm, name, if exact { version } else { "" }))
}

/// `name[extras]==version`, `name@version`, or a name with a range.
fn pypi(spec: &str) -> Option<Package> {
    let (name, rest) = spec.split_at(spec.find(|c| "[=<>!~@; ".contains(c)).unwrap_or(spec.len()));
    let rest = rest.split_once(']').map_or(rest, |(_, rest)| rest).trim();
    let version = rest.strip_prefix("==").or_else(|| rest.strip_prefix('@')).unwrap_or_default();
    is_name(name).then(|| Package::new(Ecosystem::PyPi, name, version.trim()))
}

/// Paths and URLs are not names. They may hold credentials, so they are never sent to OSV.
fn is_name(text: &str) -> bool {
    (1..=214).contains(&text.len())
        && !text.starts_with('.')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Package {
    fn new(ecosystem: Ecosystem, name: &str, version: &str) -> Package {
        let exact = version.len() <= 256
            && version.starts_with(|c: char| c.is_ascii_digit())
            && version.chars().all(|c| c.is_ascii_alphanumeric() || ".-+!".contains(c));
        Package { ecosystem, name: name.to_owned(), version: exact.then(|| version.to_owned()) }
    }
}

impl Ecosystem {
    /// As OSV spells it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Ecosystem::Npm => "npm",
            Ecosystem::PyPi => "PyPI",
        }
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} package {}", self.ecosystem.name(), self.name)?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_are_read_from_each_launchers_arguments() {
        for (line, expected) in [
            ("npx -y left@1.0.0 --port 1", "npm left 1.0.0"),
            ("/opt/bin/NPX.cmd @scope/left@2.0.0-rc.1", "npm @scope/left 2.0.0-rc.1"),
            ("npx @scope/left", "npm @scope/left"),
            ("npx left@latest", "npm left"),
            ("npx left@^1.2.3", "npm left"),
            ("npx left@1.2", "npm left"),
            ("npx nice@npm:left@1.0.0", "npm left 1.0.0"),
            ("npx --registry local -p left --package=right tool -p 80", "npm left, npm right"),
            ("npx -y -- left", "npm left"),
            ("npx ./folder", ""),
            ("npx https://user:word@host.invalid/left.tgz", ""),
            ("npx -p", ""),
            ("uvx left[a,b]==1.2", "PyPI left 1.2"),
            ("uvx -p 3.12 left@0.6.2", "PyPI left 0.6.2"),
            ("uvx --with a,b==1 --from left>=2 tool", "PyPI left, PyPI a, PyPI b 1"),
            ("uvx --torch-backend cpu --no-binary-package right left", "PyPI left"),
            ("uvx left==1.*", "PyPI left"),
            ("uvx --from git+https://word@host.invalid/left tool", ""),
            ("pipx run left", "PyPI left"),
            ("pipx run --spec left==3 tool", "PyPI left 3"),
            ("node left", ""),
        ] {
            let mut words = line.split(' ');
            let found = packages(&StdioConfig::new(words.next().unwrap(), words));
            let found: Vec<_> = found.iter().map(Package::to_string).collect();
            assert_eq!(found.join(", ").replace("the ", "").replace("package ", ""), expected, "{line}");
        }
    }
}
