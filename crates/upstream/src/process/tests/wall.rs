use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};

use super::*;
use crate::config::Sandbox;

/// A gateway's files, and a wall whose home lies in the hidden data folder.
fn yard() -> (TempDir, Sandbox) {
    let root = TempDir::new().unwrap();
    for file in [
        "data/master.key",
        "data/homes/b/note",
        "shared/open",
        "shared/deep/.env",
        "shared/deep/open",
        "out/old",
    ] {
        install(&root.path().join(file), "text");
    }
    let hidden = ["data", "shared/deep/.env", "shared/later"].map(|path| root.path().join(path)).into();
    let sandbox = Sandbox { home: Some(root.path().join("data/homes/a")), hidden, ..Sandbox::default() };
    (root, sandbox)
}

/// Runs each command inside the wall, with `$R` as the yard, and checks whether it succeeds.
async fn check(root: &TempDir, sandbox: &Sandbox, cases: &[(&str, bool)]) {
    for (command, allowed) in cases {
        let mut stdio = shell(&format!("if ({command}) >/dev/null; then echo true; else echo false; fi"));
        stdio.env.push(("R".into(), root.path().to_str().unwrap().into()));
        stdio.sandbox = Some(sandbox.clone());
        let host = Host::default();
        assert_eq!(
            run(&stdio, &host).await.trim(),
            allowed.to_string(),
            "{command}: {:?}",
            host.log("server").tail()
        );
    }
}

fn kernel() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

#[tokio::test]
async fn the_default_wall_gives_the_system_and_a_home_and_nothing_else() {
    let (root, sandbox) = yard();
    let cases = [
        ("ls /usr/bin && cat /etc/passwd /proc/self/environ && head -c1 /dev/urandom", true),
        (
            r#"test "$PWD" -ef $R/data/homes/a && test "$HOME" -ef . && echo x >note && mv note "$(mktemp)""#,
            true,
        ),
        (r#"mkdir -p "$XDG_CACHE_HOME/x" && test -d .cache/x && cp /bin/true . && ./true"#, true),
        ("cat $R/data/master.key", false),
        ("ls $R/data", false),
        ("cat ../b/note", false),
        ("cat $R/shared/open", false),
        ("echo x >$R/out/new", false),
        ("rm $R/out/old", false),
        ("ln -s $R/data/master.key soft && cat soft", false),
        ("ln $R/data/master.key hard", false),
        ("cat /proc/$PPID/environ", false),
        ("cat /proc/$PPID/root$R/data/master.key", false),
        ("grep -q '^CapPrm:.0*$' /proc/self/status", true),
        ("kill -0 $PPID", kernel().scope(Scope::Signal).is_err()),
    ];
    check(&root, &sandbox, &cases).await;
}

#[tokio::test]
async fn listed_paths_open_but_hidden_ones_beneath_them_stay_shut() {
    let (root, mut sandbox) = yard();
    symlink(root.path().join("data"), root.path().join("shared/link")).unwrap();
    sandbox.read.push(root.path().into());
    sandbox.write.push(root.path().join("out"));
    let cases = [
        ("cat $R/shared/open $R/shared/deep/open && ls $R/shared/deep", true),
        ("echo x >$R/out/new && rm $R/out/old && echo x >note", true),
        ("echo x >>$R/shared/open", false),
        ("cat $R/shared/deep/.env", false),
        ("cat $R/data/master.key", false),
        ("ls $R/data", false),
        ("cat $R/shared/link/master.key", false),
    ];
    check(&root, &sandbox, &cases).await;

    sandbox.write.push(root.path().join("shared"));
    let cases = [
        ("echo x >>$R/shared/open", true),
        ("mv $R/shared/deep/.env $R/shared/deep/open", false),
        ("mv $R/shared/deep $R/out/", false),
        ("mkdir $R/shared/later", false),
    ];
    check(&root, &sandbox, &cases).await;
}

#[tokio::test]
async fn a_path_that_cannot_be_granted_is_refused() {
    let (root, sandbox) = yard();
    for (path, words) in [("absent", "create or remove it"), ("data/homes/b", "private to the gateway")] {
        let sandbox = Some(Sandbox { read: vec![root.path().join(path)], ..sandbox.clone() });
        let message = refusal(&StdioConfig { sandbox, ..shell("") }, &Host::default()).await;
        assert!(message.contains(words), "{message}");
    }
    let mut inside = StdioConfig::new(root.path().join("data/master.key").to_str().unwrap(), [""; 0]);
    inside.sandbox = Some(sandbox);
    assert!(refusal(&inside, &Host::default()).await.contains("sandbox: false"));
}

#[tokio::test]
async fn a_commands_installation_is_readable_but_not_the_home_around_it() {
    let (root, sandbox) = yard();
    let path = |name: &str| root.path().join(name);
    install(&path("user/lib/data"), "library");
    install(&path("user/diary"), "private");
    install(&path("runtime/bin/interpreter"), "#!/bin/sh\n. \"$1\"");
    let (interpreter, user) = (path("runtime/bin/interpreter"), path("user"));
    install(
        &path("user/bin/tool"),
        &format!("#!{}\ncat {1}/lib/data {1}/diary", interpreter.display(), user.display()),
    );
    symlink(path("user/bin/tool"), path("link")).unwrap();
    let stdio =
        StdioConfig { sandbox: Some(sandbox), ..StdioConfig::new(path("link").to_str().unwrap(), [""; 0]) };
    assert_eq!(run(&stdio, &Host::default()).await, "library");
}

#[tokio::test]
async fn sockets_and_memory_are_limited_as_asked() {
    let local = |port: &str| SocketAddr::from_abstract_name(format!("toolyard-test-{port}")).unwrap();
    if let (Ok(port), Ok(socket)) = (std::env::var(RERUN), std::env::var("SOCKET")) {
        let reached = [
            TcpStream::connect(format!("127.0.0.1:{port}")).is_ok(),
            UdpSocket::bind("127.0.0.1:0").is_ok(),
            std::hint::black_box(Vec::<u8>::new()).try_reserve(512 << 20).is_ok(),
            UnixStream::connect_addr(&local(&port)).is_ok(),
            UnixStream::connect(socket).is_ok(),
        ];
        return println!("{reached:?}");
    }
    let (root, open) = yard();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, socket) = (listener.local_addr().unwrap().port().to_string(), root.path().join("out/socket"));
    let _listeners = (UnixListener::bind_addr(&local(&port)).unwrap(), UnixListener::bind(&socket).unwrap());
    let by_name = kernel().scope(Scope::AbstractUnixSocket).is_err();
    let by_path = kernel().handle_access(AccessFs::from_all(ABI::V9)).is_err();

    let mut probe = StdioConfig::new(std::env::current_exe().unwrap().to_str().unwrap(), own_test());
    probe.env = vec![(RERUN.into(), port.into()), ("SOCKET".into(), socket.to_str().unwrap().into())];
    let narrow =
        Sandbox { network: false, memory_limit: Some(256 << 20), write: vec![socket], ..open.clone() };
    for (sandbox, expected) in [
        (None, [true; 5]),
        (Some(open), [true, true, true, by_name, by_path]),
        (Some(narrow), [false, false, false, by_name, true]),
    ] {
        let output = run(&StdioConfig { sandbox, ..probe.clone() }, &Host::default()).await;
        assert!(output.contains(&format!("{expected:?}")), "{expected:?}: {output}");
    }
}

#[tokio::test]
async fn without_landlock_a_walled_child_is_refused() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    if let Some(mut test) = rerun() {
        return assert_passes(&mut test);
    }
    let calls = [(libc::SYS_landlock_create_ruleset, Vec::new())].into();
    let (missing, machine) =
        (SeccompAction::Errno(libc::ENOSYS as u32), std::env::consts::ARCH.try_into().unwrap());
    let old_kernel = SeccompFilter::new(calls, SeccompAction::Allow, missing, machine).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(old_kernel).unwrap()).unwrap();

    let walled = StdioConfig { sandbox: Some(Sandbox::default()), ..shell("echo ran") };
    assert!(refusal(&walled, &Host::default()).await.contains("set `sandbox: false`"));
    assert_eq!(run(&shell("echo ran"), &Host::default()).await, "ran\n");
}
