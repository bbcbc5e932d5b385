//! The wall around a child: Landlock for files, signals and local sockets, seccomp for the network, a
//! resource limit for memory, and no capabilities.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::command::{Invocation, absolute, real};
use super::exposure::Exposure;
use super::{installation, named};
use crate::config::Sandbox;

/// Before this (Linux 6.2), a walled process could still truncate any file.
const REQUIRED: ABI = ABI::V3;
/// Later rights are enforced where the kernel has them.
const WANTED: ABI = ABI::V9;

const SYSTEM: &[&str] = &[
    "/bin",
    "/etc",
    "/etc/resolv.conf",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/proc",
    "/run/systemd/resolve",
    "/sbin",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
    "/usr",
];
const DEVICES: &[&str] = &["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
/// File permissions keep every user but root out of these.
const ROOT_SECRETS: &[&str] =
    &["/etc/gshadow", "/etc/gshadow-", "/etc/shadow", "/etc/shadow-", "/etc/ssh", "/etc/ssl/private"];

/// Built in the parent, and entered by the child between fork and exec.
pub(super) struct Wall {
    rules: Option<RulesetCreated>,
    no_network: Option<BpfProgram>,
    memory_limit: Option<u64>,
}

impl Wall {
    pub(super) fn build(
        sandbox: &Sandbox,
        invocation: &Invocation,
        exposure: &mut Exposure,
    ) -> Result<Wall, String> {
        let rules = deny_everything().map_err(|_| {
            "this kernel cannot build a sandbox, which needs Linux 6.2 or later with Landlock enabled; set \
             `sandbox: false` to run this server without one"
        })?;
        let own = sandbox.own_folder.as_deref().map(real);
        let hidden = sandbox.hidden.iter().chain(&*exposure.private).map(|path| real(path));
        let hidden = hidden.filter(|path| Some(path) != own.as_ref()).collect();
        let mut grants = Grants { rules, hidden, own, opened: Vec::new() };
        if rustix::process::geteuid().is_root() {
            grants.hidden.extend(ROOT_SECRETS.iter().map(|path| real(Path::new(path))));
        }
        let read = AccessFs::from_read(WANTED);
        let write = AccessFs::from_all(WANTED) & !(AccessFs::MakeBlock | AccessFs::MakeChar);

        let mut needed = installation::of(invocation);
        needed.extend(named::of(invocation, sandbox));
        needed.extend(SYSTEM.iter().map(PathBuf::from).chain(invocation.cwd.clone()));
        for path in needed.iter().filter_map(|path| path.canonicalize().ok()).collect::<BTreeSet<_>>() {
            if !grants.hides(&path) {
                grants.allow_around_hidden(&path, read)?;
            }
        }
        for device in DEVICES {
            grants.allow(Path::new(device), write)?;
        }
        for (setting, paths, access) in [("read", &sandbox.read, read), ("write", &sandbox.write, write)] {
            for path in paths {
                let refuse = |why: &str| format!("the sandbox's `{setting}` path {} {why}", path.display());
                let path = absolute(path).canonicalize();
                let path =
                    path.map_err(|error| refuse(&format!("is unusable: {error}; create or remove it")))?;
                if grants.hides(&path) {
                    return Err(refuse("is private to the gateway; choose another, or set `sandbox: false`"));
                }
                grants.allow_around_hidden(&path, access)?;
            }
        }
        if let Some(home) = &sandbox.home {
            let home = real(home);
            grants.hidden.remove(&home);
            grants.allow_around_hidden(&home, write)?;
        }

        let no_network = (!sandbox.network).then(network_filter).transpose().map_err(|error| {
            format!("cannot turn the network off here: {error}; allow it, or set `sandbox: false`")
        })?;
        exposure.granted = grants.opened;
        Ok(Wall { rules: Some(grants.rules), no_network, memory_limit: sandbox.memory_limit })
    }

    /// Runs between fork and exec, so it must not allocate or lock.
    pub(super) fn enter(&mut self) -> io::Result<()> {
        if let Some(bytes) = self.memory_limit {
            // Not the address space: V8, Go and the JVM reserve far more of that than they use.
            let bytes = Some(bytes.min(getrlimit(Resource::Data).maximum.unwrap_or(u64::MAX)));
            setrlimit(Resource::Data, Rlimit { current: bytes, maximum: bytes })?;
        }
        // Root's capabilities reach through Landlock. The `no_new_privs` that comes with it keeps them lost.
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        let status = self.rules.take().and_then(|rules| rules.restrict_self().ok()).ok_or(Errno::PERM)?;
        if status.ruleset == RulesetStatus::NotEnforced || !status.no_new_privs {
            return Err(Errno::PERM.into());
        }
        if let Some(filter) = &self.no_network {
            seccompiler::apply_filter(filter).map_err(|_| Errno::PERM)?;
        }
        Ok(())
    }
}

fn deny_everything() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(REQUIRED))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(WANTED))?
        .scope(Scope::from_all(WANTED))?
        .create()
}

/// Refuses every socket but a local one. Landlock's own network rules leave out protocols other than TCP and,
/// on the newest kernels, UDP.
fn network_filter() -> Result<BpfProgram, seccompiler::BackendError> {
    let not_local =
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, libc::AF_UNIX as u64)?;
    // io_uring can open sockets without the system call.
    let mut calls = vec![
        (libc::SYS_socket, vec![SeccompRule::new(vec![not_local])?]),
        (libc::SYS_io_uring_setup, vec![]),
    ];
    if cfg!(target_arch = "x86_64") {
        const X32_ABI: libc::c_long = 0x4000_0000;
        calls.extend(calls.clone().into_iter().map(|(call, rules)| (call | X32_ABI, rules)));
    }
    let refuse = SeccompAction::Errno(libc::EACCES as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(calls.into_iter().collect(), SeccompAction::Allow, refuse, architecture)?.try_into()
}

struct Grants {
    rules: RulesetCreated,
    hidden: BTreeSet<PathBuf>,
    own: Option<PathBuf>,
    /// Where files can be read.
    opened: Vec<PathBuf>,
}

impl Grants {
    fn hides(&self, path: &Path) -> bool {
        let mut up_to_own = path.ancestors().take_while(|above| Some(*above) != self.own.as_deref());
        up_to_own.any(|above| self.hidden.contains(above))
    }

    /// Landlock cannot take back part of a grant, so a folder that holds a hidden path is granted entry by entry.
    fn allow_around_hidden(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<(), String> {
        if self.hidden.contains(path) {
            return Ok(());
        }
        let beneath = || self.hidden.range(path.to_owned()..).take_while(|hidden| hidden.starts_with(path));
        if beneath().next().is_none() {
            return self.allow(path, access);
        }
        // The right to list is inherited, and would show what a hidden folder holds.
        let is_own = self.own.as_ref().is_some_and(|own| path.starts_with(own));
        if is_own || beneath().all(|hidden| hidden.is_file()) {
            self.allow(path, AccessFs::ReadDir.into())?;
        }
        let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
        entries.try_for_each(|entry| self.allow_around_hidden(&entry.path(), access))
    }

    /// A link grants nothing, and neither does a path that has gone or is closed to us too.
    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<(), String> {
        let failed = |error: &dyn std::error::Error| {
            format!(
                "cannot add {} to the sandbox: {error}; correct that, or set `sandbox: false`",
                path.display()
            )
        };
        let file =
            match rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
                Ok(file) => file,
                Err(Errno::NOENT | Errno::ACCESS) => return Ok(()),
                Err(error) => return Err(failed(&error)),
            };
        let mode = rustix::fs::fstat(&file).map_err(|error| failed(&error))?.st_mode;
        let access = match FileType::from_raw_mode(mode) {
            FileType::Symlink => return Ok(()),
            FileType::Directory => access,
            _ => access & AccessFs::from_file(WANTED),
        };
        if access.contains(AccessFs::ReadFile) {
            self.opened.push(path.to_owned());
        }
        if !access.is_empty() {
            (&mut self.rules).add_rule(PathBeneath::new(file, access)).map_err(|error| failed(&error))?;
        }
        Ok(())
    }
}
