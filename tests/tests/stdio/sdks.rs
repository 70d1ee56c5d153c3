//! The official clients against the reference servers, with nothing changed in either.

use mcpfence_tests::*;

use crate::rig::Rig;

const POLICY: &str = r#"
version: "1"
default: allow
hide: [get-env, move_file, convert_time]
tools:
  get-sum: { action: deny }
  write_file: { action: deny, reason: This project is read-only. }
"#;

struct Reference {
    server: Server,
    name: &'static str,
    allowed: (&'static str, Value),
    denied: (&'static str, Value),
    hidden: &'static str,
}

fn everything(sandbox: &Sandbox) -> Reference {
    Reference {
        server: sandbox.node_server("mcp-server-everything", &["stdio"]),
        name: "npm:@modelcontextprotocol/server-everything",
        allowed: ("echo", json!({"message": "hello"})),
        denied: ("get-sum", json!({"a": 1, "b": 2})),
        hidden: "get-env",
    }
}

fn everything_through_npx(sandbox: &Sandbox) -> Reference {
    let package = "@modelcontextprotocol/server-everything";
    Reference {
        server: sandbox.server(&["npx", "--offline", "-y", package, "stdio"]),
        ..everything(sandbox)
    }
}

fn filesystem(sandbox: &Sandbox) -> Reference {
    let project = sandbox.shared_dir("project");
    let write = json!({"path": project.join("new.txt"), "content": "written"});
    Reference {
        server: sandbox.node_server("mcp-server-filesystem", &[project.to_str().unwrap()]),
        name: "npm:@modelcontextprotocol/server-filesystem",
        allowed: ("list_directory", json!({"path": project})),
        denied: ("write_file", write),
        hidden: "move_file",
    }
}

fn time(sandbox: &Sandbox) -> Reference {
    let convert = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "UTC"});
    Reference {
        server: sandbox.python_server("mcp-server-time", &["--local-timezone=UTC"]),
        name: "py:mcp-server-time",
        allowed: ("get_current_time", json!({"timezone": "UTC"})),
        denied: ("convert_time", convert),
        hidden: "convert_time",
    }
}

fn time_through_uvx(sandbox: &Sandbox) -> Reference {
    Reference {
        server: sandbox.server(&[
            "uvx",
            "--offline",
            "mcp-server-time",
            "--local-timezone=UTC",
        ]),
        ..time(sandbox)
    }
}

/// Allow, deny, allow on one connection, compared with the same pair outside the scope.
/// Returns the protocol version that they spoke.
fn govern(sdk: Sdk, reference: fn(&Sandbox) -> Reference) -> String {
    let rig = Rig::with(|daemon| daemon.policy(POLICY));
    let reference = reference(&rig.sandbox);
    let ((allowed, input), (denied, denied_input)) = (reference.allowed, reference.denied);

    let mut free = rig.sandbox.outside(USER_A).sdk(sdk, &reference.server);
    let (mut tools, protocol) = (free.tools(), free.protocol.clone());
    let exit = free.close();
    assert!(exit.is_some() && tools.iter().any(|tool| tool == reference.hidden));
    tools.retain(|tool| tool != reference.hidden);

    let mut client = rig.sandbox.user(USER_A).sdk(sdk, &reference.server);
    assert_eq!(client.protocol, protocol);
    assert_eq!(client.tools(), tools);
    client.call(allowed, input.clone()).allowed();
    client.call(denied, denied_input).denied();
    client.call(allowed, input).allowed();
    assert_eq!(client.close(), exit, "the server's exit status");

    let trail = rig.daemon.trail();
    let verdicts = [(allowed, "allow"), (denied, "deny"), (allowed, "allow")];
    assert_eq!(
        trail.verdicts(),
        verdicts.map(|(tool, verdict)| format!("{tool} {verdict}"))
    );
    for record in [trail.records("call"), trail.records("session_start")].concat() {
        assert_eq!(record["server"], reference.name);
        assert_eq!(record["user"], USER_A.name);
    }
    protocol
}

macro_rules! pairs {
    ($($client:ident = $sdk:ident: $($server:ident),+;)+) => {$(
        mod $client {$(
            #[test]
            fn $server() {
                super::govern(mcpfence_tests::Sdk::$sdk, super::$server);
            }
        )+}
    )+};
}

pairs! {
    typescript_1_is_governed_with = TypeScript1: everything, everything_through_npx, filesystem, time;
    typescript_2_is_governed_with = TypeScript2: everything, everything_through_npx, filesystem, time;
    python_2_is_governed_with = Python2: everything, everything_through_npx, filesystem, time;
    rmcp_is_governed_with = Rmcp: everything, everything_through_npx, filesystem, time;
    python_1_is_governed_with = Python1: filesystem;
    bun_is_governed_with = Bun: filesystem;
}

#[test]
fn protocol_2026_07_28_is_governed_through_uvx() {
    assert_eq!(govern(Sdk::RmcpDiscover, time_through_uvx), "2026-07-28");
}

#[test]
fn a_denied_write_file_leaves_no_file() {
    let rig = Rig::with(|daemon| daemon.policy(POLICY));
    let Reference {
        server,
        denied: (tool, input),
        ..
    } = filesystem(&rig.sandbox);
    let file = rig.sandbox.path("project/new.txt");

    let mut client = rig.sandbox.user(USER_A).sdk(Sdk::TypeScript1, &server);
    let denial = client.call(tool, input.clone()).denied();
    assert!(denial.text().contains("This project is read-only."));
    assert!(denial.text().contains("policy#/tools/write_file/action"));
    client.close();
    // This server runs a call that comes with no handshake.
    let mut bare = rig.connect(&server);
    bare.call(tool, input.clone()).denied();
    bare.finish();
    assert!(!file.exists());

    rig.sandbox
        .outside(USER_A)
        .connect(&server)
        .call(tool, input)
        .allowed();
    assert!(file.exists());
}
