//! Real runtimes start a server in many ways, and it has the right name in each.

use mcpfence_tests::*;

use crate::rig::*;

/// Answers every line, once it has changed its title and its directory.
const NODE_SERVER: &str = r#"#!/usr/bin/env node
process.title = "something-else";
process.chdir("/");
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  if (line.trim()) console.log(JSON.stringify({ jsonrpc: "2.0", id: JSON.parse(line).id, result: {} }));
});
"#;

const PYTHON_SERVER: &str = r#"
import json, os, sys
os.chdir("/")
for line in sys.stdin:
    if line.strip():
        print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {}}), flush=True)
"#;

/// The name in the record of a call to this command.
#[track_caller]
fn name_of(rig: &Rig, server: &Server) -> String {
    let mut session = rig.connect(server);
    session.exchange(&forbidden(1)).denied();
    let call = rig.daemon.trail().records("call").pop().unwrap();
    let name = call["server"].as_str().unwrap();
    name.replace(rig.sandbox.dir.to_str().unwrap(), "DIR")
}

#[track_caller]
fn assert_names(rig: &Rig, table: &[(&str, &str)]) {
    for (command, expected) in table {
        let words: Vec<_> = command.split(' ').collect();
        let name = name_of(rig, &rig.sandbox.server(&words));
        assert_eq!(name, *expected, "{command}");
    }
}

fn executable(sandbox: &Sandbox, path: &str, text: &str) {
    let path = sandbox.write(path, text);
    let mode = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(path, mode).unwrap();
}

#[test]
fn javascript_keeps_its_name_when_it_changes_its_title_and_directory() {
    let rig = Rig::new();
    let sandbox = &rig.sandbox;
    executable(sandbox, "app/node_modules/acme/index.js", NODE_SERVER);
    sandbox.write("app/dist/main.js", NODE_SERVER);
    let long_option = format!("node --title={} app/dist/main.js", "x".repeat(1500));
    assert_names(
        &rig,
        &[
            ("node app/node_modules/acme/index.js --headless", "npm:acme"),
            ("./app/node_modules/acme/index.js", "npm:acme"),
            ("node app/node_modules/acme", "npm:acme"),
            (
                "node --disable-warning X app/node_modules/acme/index",
                "npm:acme",
            ),
            ("node app/dist/main", "exe:DIR/app/dist/main.js"),
            (&long_option, "exe:DIR/app/dist/main.js"),
            ("bun --bun run app/dist/main.js", "exe:DIR/app/dist/main.js"),
            (
                "bun x --bun mcp-server-everything",
                "npm:@modelcontextprotocol/server-everything",
            ),
        ],
    );
}

#[test]
fn python_has_one_name_however_it_is_started_and_unrelated_scripts_have_two() {
    let rig = Rig::new();
    let sandbox = &rig.sandbox;
    sandbox.write("one/server.py", PYTHON_SERVER);
    sandbox.write("two/server.py", PYTHON_SERVER);
    let python = |args: &[&str]| sandbox.python_server("python", args);
    for (server, expected) in [
        (
            sandbox.server(&["uvx", "--offline", "mcp-server-time"]),
            "py:mcp-server-time",
        ),
        (python(&["-m", "mcp_server_time"]), "py:mcp-server-time"),
        (
            python(&["server.py"]).in_dir(sandbox.path("one")),
            "py:DIR/one/server.py",
        ),
        (
            python(&["-mserver"]).in_dir(sandbox.path("two")),
            "py:DIR/two/server.py",
        ),
    ] {
        assert_eq!(name_of(&rig, &server), expected, "{:?}", server.argv);
    }
}

#[test]
fn java_and_go_are_named_by_what_they_run() {
    let rig = Rig::new();
    let classes = rig.sandbox.shared_dir("classes");
    let source = rig.sandbox.path("peers/java/Reader.java");
    let mut javac = rig.sandbox.outside(USER_A).command("javac");
    run(javac.arg("-d").arg(&classes).arg(source)).success();
    let java = rig.sandbox.recording(&["java", "-cp", "classes", "Reader"]);
    assert_eq!(name_of(&rig, &java), "java:DIR/classes/Reader");
    let go = rig.sandbox.recording(&["go", "run", "peers/go/reader.go"]);
    assert_eq!(name_of(&rig, &go), "go:DIR/peers/go/reader.go");
}

#[test]
fn no_option_s_value_becomes_a_container_s_name() {
    let rig = Rig::new();
    // Only the client's command line matters here, so any program that reads will do.
    let docker = rig.sandbox.path("docker");
    std::fs::copy("/bin/sh", &docker).unwrap();
    rig.sandbox
        .write("compose", "while read -r line; do :; done");
    let words = "compose run --no-deps -e DB_PASS=hunter2 db".split(' ');
    let words: Vec<_> = [docker.to_str().unwrap()]
        .into_iter()
        .chain(words)
        .collect();
    assert_eq!(name_of(&rig, &rig.sandbox.server(&words)), "oci:db");
    let mut grep = rig.sandbox.outside(ROOT).command("grep");
    run(grep
        .args(["-r", "hunter2"])
        .arg(&rig.daemon.setup.state_dir))
    .exits(1);
}

#[test]
fn a_policy_for_the_name_that_the_first_release_gave_still_applies() {
    let policy = |name: &str| {
        json!({"version": "1", "match": {"server": [name]}, "default": "deny"}).to_string()
    };
    for (name, command) in [
        ("py:server.py", "python3 server.py"),
        ("exe:/", "node node.js --an-option-to-make-room"),
    ] {
        let rig = Rig::with(|daemon| daemon.policy(&policy(name)));
        rig.sandbox.write("server.py", PYTHON_SERVER);
        rig.sandbox.write("node.js", NODE_SERVER);
        let server = rig.sandbox.server(&command.split(' ').collect::<Vec<_>>());
        assert_ne!(name_of(&rig, &server), name);
        let servers = rig.daemon.cli(&["servers", "--json"]).success().rows();
        assert_eq!(servers[0]["coverage"], "enforced");
    }
}

#[test]
fn the_trail_and_the_policy_know_the_client() {
    let policy = "{version: '1', match: {client: ['py:*/client.py']}, default: deny}";
    let rig = Rig::with(|daemon| daemon.policy(policy));
    let user = rig.sandbox.user(USER_A);
    let server = rig.sandbox.node_server("mcp-server-everything", &[]);
    let arguments = json!({"message": "hello"});
    let mut python = user.sdk(Sdk::Python1, &server);
    python.call("echo", arguments.clone()).denied();
    user.sdk(Sdk::TypeScript1, &server)
        .call("echo", arguments)
        .allowed();

    let calls = rig.daemon.trail().records("call");
    let peers = rig.sandbox.path("peers").display().to_string();
    let program = format!("py:{peers}/python/client.py");
    assert_eq!(calls[0]["client_program"], program);
    assert_eq!(
        calls[1]["client_program"],
        format!("exe:{peers}/node/client.mjs")
    );
    let said = calls[0]["client_name"].as_str().unwrap();
    for client in ["py:*", said, said.rsplit_once(' ').unwrap().0] {
        let found = rig
            .daemon
            .cli(&["audit", "--json", "--kind", "call", "--client", client]);
        assert_eq!(found.success().rows(), calls[..1], "{client}");
    }
    for args in [
        &["audit"][..],
        &["audit", "export", "--format", "csv"],
        &["sessions"],
    ] {
        let shown = rig.daemon.cli(args).success().stdout;
        assert!(shown.contains(&program), "{shown}");
    }
}
