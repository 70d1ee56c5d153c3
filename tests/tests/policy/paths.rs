use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use mcpfence_tests::*;

use crate::ALLOW;

/// The examples for these two servers, with those that apply to every server.
fn examples(sandbox: &Sandbox, names: &[&str]) -> DaemonBuilder {
    let names = [
        "00-baseline",
        "10-unreviewed",
        "20-github",
        "60-fetch",
        "70-untrusted",
    ]
    .iter()
    .chain(names);
    names.fold(sandbox.daemon(), |daemon, name| {
        daemon.policy_file(format!("tests/policies/examples/{name}.yaml"))
    })
}

fn text(path: &Path) -> String {
    path.to_str().unwrap().into()
}

#[track_caller]
fn assert_denied_by(reply: Reply, rule: &str) {
    let reply = reply.denied();
    assert!(
        reply.text().contains(rule),
        "not by {rule}: {}",
        reply.text()
    );
}

#[test]
fn the_filesystem_server_stays_in_its_project() {
    let sandbox = Sandbox::new();
    let daemon = examples(&sandbox, &["30-filesystem"]).start();
    let project = text(&sandbox.shared_dir("app"));
    for file in [
        "app/.git/HEAD",
        "app/src/main.rs",
        "app/.env",
        "app2/notes",
        "outside/secret",
    ] {
        sandbox.write(file, format!("content of {file}"));
    }
    let drop_box = sandbox.shared_dir("drop");
    for (link, target) in [
        ("out", "../outside"),
        ("settings", ".env"),
        ("code", "src"),
        ("dangling", "../drop/new"),
        ("own", "/proc/self/root"),
    ] {
        symlink(target, format!("{project}/{link}")).unwrap();
    }
    // The server itself allows all of it, so only the policy stands in the way.
    let server = sandbox
        .node_server("mcp-server-filesystem", &[&text(&sandbox.dir)])
        .in_dir(sandbox.path("app/src"));
    let mut client = sandbox.user(USER_A).sdk(Sdk::TypeScript1, &server);
    let mut read = |path: &str| {
        client.call(
            "read_text_file",
            json!({"path": path.replace('@', &project)}),
        )
    };

    for inside in [
        "@/src/main.rs",
        "@/code/main.rs",
        "@//src/./main.rs",
        "@/src/../src/main.rs",
    ] {
        assert_eq!(read(inside).allowed().text(), "content of app/src/main.rs");
    }
    for outside in [
        "@/../outside/secret",
        "main.rs",
        "../../outside/secret",
        "~/notes",
        "@/out/secret",
        "@2/notes",
        "@/own/etc/passwd",
    ] {
        assert_denied_by(read(outside), "30-filesystem#/all_tools/require/in-project");
    }
    assert_denied_by(
        read("@/settings"),
        "30-filesystem#/all_tools/deny_if/secrets",
    );
    assert_denied_by(read("@/.env"), "00-baseline#/all_tools/deny_if/secrets");

    let within = |name: &str| format!("{project}/{name}");
    client
        .call(
            "read_multiple_files",
            json!({"paths": [within("src/main.rs"), within("code/main.rs")]}),
        )
        .allowed();
    for bad in ["out/secret", "settings"] {
        client
            .call(
                "read_multiple_files",
                json!({"paths": [within("src/main.rs"), within(bad)]}),
            )
            .denied();
    }

    let mut write =
        |name: &str| client.call("write_file", json!({"path": within(name), "content": "x"}));
    write("new.txt").allowed();
    assert_denied_by(write("dangling"), "in-project");
    assert_denied_by(write(".git/config"), "runs-later");
    assert!(sandbox.path("app/new.txt").exists() && !drop_box.join("new").exists());
    client
        .call("read_text_file", json!({"path": within(".git/HEAD")}))
        .allowed();
    client
        .call(
            "move_file",
            json!({"source": within("new.txt"), "destination": text(&drop_box.join("new"))}),
        )
        .denied();
    client.call("list_allowed_directories", json!({})).allowed();

    let records = daemon.trail().records("call");
    let link = records
        .iter()
        .find(|record| record["values"]["args.path"] == within("settings"))
        .unwrap();
    assert_eq!(link["resolved"][within("settings")], within(".env"));
    assert_eq!(link["project"], project);
}

#[test]
fn the_ci_account_only_reads_its_own_repository() {
    let sandbox = Sandbox::new();
    let mut setup = examples(&sandbox, &[]);
    for name in ["40-git-ci.yaml", "41-ci-servers.yaml"] {
        let example =
            fs::read_to_string(repository().join("tests/policies/examples").join(name)).unwrap();
        setup = setup.policy_named(name, example.replace("[ci]", &format!("[{}]", USER_A.name)));
    }
    let _daemon = setup.start();
    let (ci, work) = (sandbox.user(USER_A), text(&sandbox.shared_dir("work")));
    ci.sh(&format!(
        "cd {work} && git init -q app && git init -q app2 && ln -s ../app2 app/other"
    ))
    .success();

    let server = sandbox
        .python_server("mcp-server-git", &[])
        .in_dir(format!("{work}/app"));
    let mut git = ci.connect(&server).initialize();
    let mut status =
        |path: &str| git.call("git_status", json!({"repo_path": path.replace('@', &work)}));
    assert!(status("@/app").allowed().text().contains("No commits yet"));
    for elsewhere in [
        "@/app2",
        "@/app/../app2",
        "@/app/other",
        "..",
        "~",
        "@/app/$HOME",
    ] {
        assert_denied_by(status(elsewhere), "40-git-ci#/all_tools/require/workspace");
    }
    let app = format!("{work}/app");
    assert_denied_by(git.call("git_status", json!({})), "workspace");
    assert_denied_by(
        git.call("git_commit", json!({"repo_path": app, "message": "m"})),
        "40-git-ci#/default",
    );
    assert_denied_by(
        git.call(
            "git_show",
            json!({"repo_path": app, "revision": "HEAD:.env"}),
        ),
        "00-baseline#",
    );

    let other = sandbox.fixture();
    assert_denied_by(
        ci.connect(&other).call("get_status", json!({})),
        "41-ci-servers#/default",
    );
    sandbox
        .user(USER_B)
        .connect(&other)
        .call("get_status", json!({}))
        .allowed();
}

fn confined_to(tree: &str) -> String {
    format!(
        "{ALLOW}all_tools: {{require: [{{conditions: [{{path: args.path, op: path_under, value: ['{tree}']}}]}}]}}"
    )
}

#[test]
fn links_are_followed_in_the_server_s_mount_namespace() {
    let sandbox = Sandbox::new();
    let app = text(&sandbox.shared_dir("app"));
    sandbox.write("app/file", "an ordinary file on the host");
    let _daemon = sandbox.daemon().policy(&confined_to(&app)).start();
    let script =
        format!("mount -t tmpfs none {app} && ln -s /etc/passwd {app}/file && exec \"$@\"");
    let contained = sandbox
        .fixture()
        .wrapped(&["unshare", "--mount", "sh", "-c", &script, "sh"]);
    let path = json!({"path": format!("{app}/file")});

    sandbox
        .root()
        .connect(&sandbox.fixture())
        .call("read", path.clone())
        .allowed();
    let mut session = sandbox.root().connect(&contained);
    session.call("read", path).denied();
    session
        .call("read", json!({"path": format!("{app}/other")}))
        .allowed();
}

#[test]
fn a_verdict_tells_nothing_of_a_folder_that_the_server_may_not_enter() {
    let sandbox = Sandbox::new();
    let app = text(&sandbox.shared_dir("app"));
    sandbox.write("app/closed/file", "");
    symlink("file", sandbox.path("app/closed/link")).unwrap();
    fs::set_permissions(sandbox.path("app/closed"), Permissions::from_mode(0o750)).unwrap();
    let daemon = sandbox.daemon().policy(&confined_to(&app)).start();

    let server = sandbox.fixture();
    let (mut user, mut root) = (
        sandbox.user(USER_A).connect(&server),
        sandbox.root().connect(&server),
    );
    for name in ["file", "link", "absent"] {
        let path = format!("{app}/closed/{name}");
        user.call("read", json!({"path": path})).denied();
        assert_eq!(
            daemon.trail().records("call").pop().unwrap()["resolved"],
            json!({&path: null})
        );
        root.call("read", json!({"path": path})).allowed();
    }
}

#[test]
fn a_repository_at_home_is_no_project() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon().policy(&confined_to("${project}")).start();
    let user = sandbox.user(USER_A);
    user.sh("cd && mkdir -p .git notes app/.git").success();
    for (folder, is_project) in [("notes", false), ("app", true)] {
        let folder = user.home().join(folder);
        let reply = user
            .connect(&sandbox.fixture().in_dir(&folder))
            .call("read", json!({"path": folder}));
        assert_eq!(reply.is_allowed(), is_project, "{reply:?}");
    }
}

#[test]
fn a_path_that_is_not_resolved_in_time_is_unknown() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .policy(&confined_to("/"))
        .config("[judge]\nresolve_timeout_ms = 0")
        .start();
    let reply = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .call("read", json!({"path": "/etc"}));
    assert!(reply.denied().text().contains("Cannot tell whether"));
    assert_eq!(daemon.status()["resolve_timeouts"], 1);
}

#[test]
fn a_forbidden_folder_is_not_reached_by_its_real_name_or_through_proc() {
    let sandbox = Sandbox::new();
    let key = sandbox.write("dotfiles/ssh/id", "");
    symlink("dotfiles/ssh", sandbox.path(".ssh")).unwrap();
    let policy = confined_to(&text(&sandbox.path(".ssh"))).replace("require", "deny_if");
    let _daemon = sandbox.daemon().policy(&policy).start();
    let contained = sandbox
        .fixture()
        .wrapped(&["unshare", "--pid", "--fork", "--mount-proc"]);
    let mut session = sandbox.root().connect(&contained);
    for path in [text(&key), "/proc/self/cwd/.ssh/id".into()] {
        session.call("read", json!({"path": path})).denied();
    }
    session
        .call("read", json!({"path": sandbox.path("dotfiles/other")}))
        .allowed();
}

#[test]
fn a_forbidden_folder_is_known_by_each_new_real_name_at_the_next_call() {
    let sandbox = Sandbox::new();
    let keys = ["first/id", "second/id"].map(|name| sandbox.write(name, ""));
    let home = text(&sandbox.shared_dir("home"));
    // Nothing is remembered about a folder that has just changed, as the temporary one always has.
    let script = format!("mount --bind {home} /var/opt && sleep 3.1 && exec \"$@\"");
    let policy = confined_to("/var/opt/.ssh").replace("require", "deny_if");
    let _daemon = sandbox.daemon().policy(&policy).start();
    let contained = sandbox
        .fixture()
        .wrapped(&["unshare", "--mount", "sh", "-c", &script, "sh"]);
    let mut session = sandbox.root().connect(&contained);
    let mut allowed = || {
        keys.each_ref()
            .map(|key| session.call("read", json!({"path": key})).is_allowed())
    };
    assert_eq!(allowed(), [true, true]);

    let link = sandbox.path("home/.ssh");
    for round in 0..100 {
        let forbidden = round % 2;
        symlink(keys[forbidden].parent().unwrap(), &link).unwrap();
        assert_eq!(allowed(), [forbidden != 0, forbidden != 1]);
        fs::remove_file(&link).unwrap();
    }
    assert_eq!(allowed(), [true, true]);
}

#[test]
fn a_server_that_changes_its_user_is_judged_by_its_new_rights_at_the_next_call() {
    let sandbox = Sandbox::new();
    let key = sandbox.write("keys/id", "");
    let home = text(&sandbox.shared_dir("home"));
    let closed = sandbox.shared_dir("home/closed");
    symlink(sandbox.path("keys"), closed.join(".ssh")).unwrap();
    fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
    // The wait lets the folders settle, so that where the rule's link leads is remembered.
    let script = format!("mount --bind {home} /var/opt && sleep 3.1 && exec \"$@\"");
    let policy = confined_to("/var/opt/closed/.ssh")
        .replace("require", "deny_if")
        .replace("all_tools: {", "tools: {read: {")
        + "}";
    let _daemon = sandbox.daemon().policy(&policy).start();
    let contained = sandbox
        .fixture()
        .wrapped(&["unshare", "--mount", "sh", "-c", &script, "sh"]);
    let mut session = sandbox.root().connect(&contained);
    for _ in 0..100 {
        // Only root can follow the link, and so know the key's folder for the forbidden one.
        for (uid, is_allowed) in [(USER_A.uid, true), (0, false)] {
            session.call("become", json!({"act_as": uid})).allowed();
            let reply = session.call("read", json!({"path": key}));
            assert_eq!(reply.is_allowed(), is_allowed, "as {uid}: {reply:?}");
        }
    }
}

#[test]
fn a_dead_mount_keeps_only_its_own_session_waiting() {
    let sandbox = Sandbox::new();
    let dead = text(&sandbox.shared_dir("dead"));
    let daemon = sandbox
        .daemon()
        .policy(&confined_to("/"))
        .config("[judge]\nresolve_timeout_ms = 3600000")
        .start();
    // Nothing ever reads the device, so each look hangs until the server ends.
    let options = "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other";
    let script =
        format!("exec 3<>/dev/fuse && mount -ic -t fuse -o {options} none {dead} && exec \"$@\"");
    let stuck = sandbox
        .fixture()
        .wrapped(&["unshare", "--mount", "sh", "-c", &script, "sh"]);
    let mut stuck = sandbox.root().connect(&stuck);
    let mut other = sandbox.root().connect(&sandbox.fixture());
    stuck.call("read", json!({"path": "/etc"})).allowed();

    let params = json!({"name": "read", "arguments": {"path": format!("{dead}/file")}});
    stuck.send(&json!({"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": params}));
    for _ in 0..200 {
        other.call("read", json!({"path": "/etc"})).allowed();
    }
    assert_eq!(daemon.trail().records("call").len(), 201);
}
