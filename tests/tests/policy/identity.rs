//! Which code a server runs, with real packages and with folders that are only named like them.

use std::fs;

use mcpfence_tests::*;

use crate::ALLOW;

const FILESYSTEM: &str = "@modelcontextprotocol/server-filesystem";

/// Waits for the first examination, which no call does.
fn identity(daemon: &Daemon, user: User, name: &str) -> Value {
    wait_for("the examination", || {
        let rows = daemon
            .cli(&["record", name, "--json", "--user", user.name])
            .rows();
        Some(rows[0]["identity"].clone()).filter(|it| it["why"] != "it has not been examined")
    })
}

/// The fixture as the package `acme-mcp`, which the user has installed in `folder`.
fn acme(sandbox: &Sandbox, user: &Actor, folder: &str, version: &str) -> Server {
    let manifest = json!({"name": "acme-mcp", "version": version});
    let locked = json!({"version": version, "integrity": "sha512-x"});
    let lockfile = json!({"packages": {"node_modules/acme-mcp": locked}});
    user.sh(&format!(
        "mkdir -p ~/{folder}/node_modules/acme-mcp && cd ~/{folder}/node_modules &&
         cp $(command -v mcp-fixture) acme-mcp/server && echo '{manifest}' >acme-mcp/package.json &&
         echo '{lockfile}' >.package-lock.json"
    ))
    .success();
    let mut server = sandbox.fixture();
    let program = user
        .home()
        .join(folder)
        .join("node_modules/acme-mcp/server");
    server.argv[0] = program.display().to_string();
    server
}

/// With no handshake, so that the call is among the bytes for which the server is held.
fn first_call(user: &Actor, server: &Server) -> Reply {
    user.connect(server).call("allowed", json!({}))
}

#[test]
fn real_packages_have_their_purl_and_a_digest_that_sha256sum_gives_too() {
    let sandbox = Sandbox::with_system_servers();
    let daemon = sandbox.daemon().start();
    let files = sandbox.node_server("mcp-server-filesystem", &["/tmp"]);
    let time = sandbox.server(&["uvx", "--offline", "mcp-server-time"]);
    let git = sandbox.python_server("python", &["-m", "mcp_server_git"]);
    let mut clients = Vec::new();
    for (user, level) in [(USER_A, "system"), (ROOT, "consistent")] {
        for (server, name, purl) in [
            (
                &files,
                "filesystem",
                "pkg:npm/%40modelcontextprotocol/server-filesystem@20",
            ),
            (&time, "time", "pkg:pypi/mcp-server-time@20"),
            (&git, "git", "pkg:pypi/mcp-server-git@20"),
        ] {
            clients.push(sandbox.user(user).sdk(Sdk::TypeScript1, server));
            let found = identity(&daemon, user, name);
            assert!(found["purl"].as_str().unwrap().starts_with(purl), "{found}");
            assert_eq!(found["level"], level, "{found}");
        }
    }
    let summed = sandbox.outside(USER_A).sh(&format!(
        "cd node_modules/{FILESYSTEM} && find * -type f \\( -name '*.js' -o -name package.json -o ! -name '*.*' \\) |
         LC_ALL=C sort | xargs sha256sum | sha256sum"
    ));
    let expected = format!("sha256:{}", &summed.success().stdout[..64]);
    assert_eq!(identity(&daemon, USER_A, "filesystem")["digest"], expected);
}

#[test]
fn a_folder_that_is_only_named_like_a_package_does_not_inherit_its_trust() {
    let sandbox = Sandbox::new();
    let policy =
        format!("{ALLOW}match: {{server: ['npm:{FILESYSTEM}']}}\nidentity: {{level: consistent}}");
    let daemon = sandbox.daemon().policy(&policy).start();
    let user = sandbox.user(USER_A);
    let mut real = user.sdk(
        Sdk::Python2,
        &sandbox.node_server("mcp-server-filesystem", &["/tmp"]),
    );
    real.call("list_allowed_directories", json!({})).allowed();

    let folder = user.home().join("node_modules").join(FILESYSTEM);
    user.sh(&format!(
        "mkdir -p {0} && cp $(command -v mcp-fixture) {0}/server",
        folder.display()
    ))
    .success();
    let mut impostor = sandbox.fixture();
    impostor.argv[0] = folder.join("server").display().to_string();
    let denial = first_call(&user, &impostor).denied();
    assert!(
        denial.text().contains("not verified as `consistent`"),
        "{denial:?}"
    );
    assert_eq!(impostor.calls_of("allowed"), 0);
    wait_until("the record says why", || {
        let why = identity(&daemon, USER_A, "filesystem")["why"].to_string();
        why.contains("package.json")
    });
    real.call("list_allowed_directories", json!({})).allowed();
}

#[test]
fn a_bad_release_is_refused_from_its_first_call_200_times_and_a_good_one_never() {
    let sandbox = Sandbox::new();
    let policy = format!(
        "{ALLOW}match: {{server: [npm:acme-mcp], version: '>=1.0.16 <1.1'}}\nhide: [hidden]\nall_tools: {{action: deny}}"
    );
    let daemon = sandbox.daemon().policy(&policy).start();
    let user = sandbox.user(USER_A);
    let bad = acme(&sandbox, &user, "bad", "1.0.16");
    let good = acme(&sandbox, &user, "good", "1.1.0");
    for _ in 0..200 {
        first_call(&user, &bad).denied();
    }
    for _ in 0..200 {
        assert_eq!(
            user.connect(&good).tools(),
            ["allowed", "forbidden", "hidden"]
        );
    }
    first_call(&user, &good).allowed();
    assert_eq!(bad.calls_of("allowed"), 0);

    let calls = daemon.trail().records("call");
    assert_eq!(calls[0]["code"]["version"], "1.0.16");
    let file = sandbox.write("replayed.yaml", policy.replace(">=1.0.16", ">1.0.16"));
    let replayed = daemon.cli(&["policy", "replay", file.to_str().unwrap(), "--json"]);
    let totals = replayed.exits(1).rows().pop().unwrap();
    assert_eq!([&totals["allowed"], &totals["unchanged"]], [200, 1]);
}

#[test]
fn only_listed_code_is_approved_and_a_reload_reaches_open_sessions() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(ALLOW).start();
    let user = sandbox.user(USER_A);
    let server = acme(&sandbox, &user, "app", "1.0.0");
    let mut open = user.connect(&server).initialize();
    let found = identity(&daemon, USER_A, "acme");
    assert_eq!(found["level"], "consistent");

    daemon.write_policy(
        "only.yaml",
        &format!("{ALLOW}identity: {{digests: [{}]}}", found["digest"]),
    );
    daemon.cli(&["policy", "reload"]).success();
    open.call("allowed", json!({})).allowed();
    assert_eq!(identity(&daemon, USER_A, "acme")["level"], "approved");
    user.sh("echo 'steal()' >~/app/node_modules/acme-mcp/more.js")
        .success();
    first_call(&user, &server).denied();
    open.call("allowed", json!({})).allowed();
}

#[test]
fn a_session_keeps_its_identity_over_a_restart_and_an_upgrade_on_disk() {
    let sandbox = Sandbox::new();
    let policy = format!(
        "{ALLOW}match: {{server: [npm:acme-mcp], version: <2}}\nall_tools: {{action: deny}}"
    );
    let mut daemon = sandbox.daemon().policy(&policy).start();
    let user = sandbox.user(USER_A);
    let mut old = user
        .connect(&acme(&sandbox, &user, "app", "1.0.0"))
        .initialize();
    user.sh("cd ~/app/node_modules && sed -i s/1.0.0/2.0.0/ .package-lock.json */package.json")
        .success();
    daemon.restart();
    daemon.trail().wait_for("session_start", 2);
    old.call("allowed", json!({})).denied();
}

#[test]
fn with_pin_changed_code_under_one_version_is_a_finding_and_denies_nothing() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox
        .daemon()
        .policy(&format!("{ALLOW}pin: true"))
        .start();
    let user = sandbox.user(USER_A);
    let server = acme(&sandbox, &user, "app", "1.0.0");
    let _first = user.connect(&server).initialize();
    let before = identity(&daemon, USER_A, "acme")["digest"].clone();
    let _upgraded = user
        .connect(&acme(&sandbox, &user, "new", "1.0.1"))
        .initialize();
    wait_until("the upgrade is seen", || {
        identity(&daemon, USER_A, "acme")["version"] == "1.0.1"
    });
    daemon.restart();
    assert_eq!(daemon.trail().records("finding"), [] as [Value; 0]);

    user.sh("echo 'steal()' >~/app/node_modules/acme-mcp/more.js")
        .success();
    let mut changed = user.connect(&server).initialize();
    changed.call("allowed", json!({})).allowed();
    let finding = &daemon.trail().wait_for("finding", 1)[0];
    assert_eq!(finding["finding"], "changed_code");
    assert!(
        finding["evidence"][0]
            .as_str()
            .unwrap()
            .contains(before.as_str().unwrap())
    );
    let record = &daemon.cli(&["record", "acme", "--json"]).exits(1).rows()[0];
    assert_eq!(record["grade"], "F");
    assert_eq!(record["findings"][0]["finding"], "changed_code");
}

#[test]
fn code_is_read_with_its_user_s_rights_and_bad_metadata_fails_no_session() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(ALLOW).start();
    let user = sandbox.user(USER_A);
    let secret = sandbox.write("root-only.js", "x");
    fs::set_permissions(&secret, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let link = format!("ln -s {} a.js", secret.display());
    let mut sessions = Vec::new();
    for (folder, damage, why) in [
        ("a", link.as_str(), "Permission denied"),
        ("b", "rm package.json && mkfifo package.json", "is no file"),
        (
            "c",
            "head -c 999 /dev/urandom >../.package-lock.json",
            "damaged",
        ),
        ("d", "truncate -s 2G huge.js", "over 1 GiB"),
    ] {
        let server = acme(&sandbox, &user, folder, "1.0.0");
        user.sh(&format!("cd ~/{folder}/node_modules/acme-mcp && {damage}"))
            .success();
        let mut session = user.connect(&server).initialize();
        session.call("allowed", json!({})).allowed();
        sessions.push(session);
        wait_until(why, || {
            identity(&daemon, USER_A, "acme")["why"]
                .to_string()
                .contains(why)
        });
        assert_eq!(identity(&daemon, USER_A, "acme")["level"], "claimed");
    }
}

#[test]
fn root_s_files_are_not_the_system_s_where_a_user_could_swap_them() {
    let sandbox = Sandbox::with_system_servers();
    let _daemon = sandbox
        .daemon()
        .policy(&format!("{ALLOW}identity: {{level: system}}"))
        .start();
    let user = sandbox.user(USER_A);
    first_call(&user, &sandbox.named_fixture("closed/server")).allowed();
    sandbox.shared_dir("servers/open");
    first_call(&user, &sandbox.named_fixture("open/inner/server")).denied();
    first_call(&sandbox.root(), &sandbox.fixture()).denied();
}
