use super::*;

#[tokio::test]
async fn a_child_gets_only_harmless_variables_and_its_own() {
    if let Some(mut test) = rerun() {
        let variables =
            [("SECRET", "x"), ("XDG_DATA_HOME", "/data"), ("LANG", "C"), ("PATH", "/usr/bin:/bin")];
        return assert_passes(test.env_clear().env(RERUN, "1").envs(variables));
    }
    let mut stdio = StdioConfig::new("env", [""; 0]);
    stdio.env = vec![("odd-name".into(), "v".into()), ("LANG".into(), "own".into())];
    let seen = run(&stdio, &Host::default()).await;
    assert_eq!(seen, "LANG=own\nPATH=/usr/bin:/bin\nXDG_DATA_HOME=/data\nodd-name=v\n");
}

#[tokio::test]
async fn a_command_is_found_on_the_childs_path_or_from_its_working_directory() {
    let folder = TempDir::new().unwrap();
    let tools = folder.path().join("tools");
    install(&tools.join("launcher"), "#!/bin/sh\nsibling");
    install(&tools.join("sibling"), "#!/bin/sh\npwd");

    let mut relative = StdioConfig::new(" tools/launcher ", [""; 0]);
    relative.cwd = Some(folder.path().into());
    let mut bare = StdioConfig { command: "launcher".into(), ..relative.clone() };
    bare.env.push(("PATH".into(), tools.to_str().unwrap().into()));
    for stdio in [relative, bare] {
        assert_eq!(
            Path::new(run(&stdio, &Host::default()).await.trim()),
            folder.path().canonicalize().unwrap()
        );
    }
}

#[tokio::test]
async fn an_entry_that_cannot_run_is_explained() {
    let folder = TempDir::new().unwrap();
    let file = |name: &str| StdioConfig::new(folder.path().join(name).to_str().unwrap(), [""; 0]);
    fs::write(folder.path().join("plain"), "").unwrap();
    install(&folder.path().join("orphan"), "#!/absent/interpreter\n");
    for (stdio, words) in [
        (StdioConfig::new("no-such-server", [""; 0]), "`no-such-server` was not found on PATH"),
        (StdioConfig::new("server --word hush", [""; 0]), "its arguments as `args`"),
        (StdioConfig::new(" ", [""; 0]), "is empty"),
        (file("npx"), "install Node.js"),
        (file("plain"), "chmod +x"),
        (file(""), "is a folder"),
        (file("orphan"), "interpreter"),
        (shell("hush\0"), "NUL"),
        (shell("echo hush >>.bashrc.absent/x"), "suspicious"),
        (StdioConfig { cwd: Some(folder.path().join("absent")), ..shell("") }, "correct `cwd`"),
        (StdioConfig { env: vec![("A=hush".into(), "".into())], ..shell("") }, "variable \"A\""),
    ] {
        let message = refusal(&stdio, &Host::default()).await;
        assert!(message.contains(words) && !message.contains("hush"), "{message}");
    }
}

#[tokio::test]
async fn each_host_has_its_own_cap() {
    let host = Host::new(HostOptions { max_processes: 1, ..HostOptions::default() });
    let first = start(&shell("cat"), &host).await.unwrap();
    assert_eq!(start(&shell("cat"), &host).await.unwrap_err().kind, SpawnErrorKind::AtCapacity);
    assert_eq!(run(&shell("echo other"), &Host::default()).await, "other\n");
    host.set_max_processes(2);
    assert_eq!(run(&shell("echo second"), &host).await, "second\n");
    assert_eq!(host.processes(), 1);
    drop(first);
    eventually("the slot is free", || host.processes() == 0).await;
}
