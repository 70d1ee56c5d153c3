//! An approval is for one instance of a server, and a pin for its code.

use mcpfence_tests::*;

const POLICY: &str = "
version: '1'
default: allow
pin: true
tools: {delete: {action: require_approval}}
";

#[test]
fn an_approval_on_staging_is_not_spent_on_production_and_outlasts_a_restart() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(POLICY).start();
    let user = sandbox.user(USER_A);
    let fixture = sandbox.fixture();
    let staging = fixture.wrapped(&["env", "DB_URL=hush-staging"]);
    let others = [
        fixture.wrapped(&["env", "DB_URL=hush-production"]),
        staging.clone().in_dir("/"),
        sandbox.fixture().wrapped(&["env", "DB_URL=hush-staging"]),
    ];
    let delete = |server: &Server| user.connect(server).initialize().call("delete", json!({}));

    delete(&staging).denied();
    let request = daemon.cli(&["approvals", "--json"]).rows().remove(0);
    let id = request["id"].as_str().unwrap();
    let shown = daemon.cli(&["approvals", id]).success().stdout;
    let directory = format!("directory  {}", sandbox.dir.display());
    for expected in [fixture.argv.last().unwrap(), &directory, "DB_URL"] {
        assert!(shown.contains(expected), "{shown}");
    }
    assert!(!shown.contains("hush") && !request.to_string().contains("hush"));
    daemon.cli(&["approve", id]).success();

    for other in &others {
        delete(other).denied();
    }
    daemon.restart();
    delete(&staging.wrapped(&["env", "SSH_TTY=/dev/pts/9"])).allowed();
}

#[test]
fn unrelated_servers_keep_their_own_pins_and_instances_of_one_share_them() {
    const SERVER: &str = r#"
import json, sys
for line in sys.stdin:
    tools = [{"name": "get", "description": sys.argv[1]}]
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {"tools": tools}}), flush=True)
"#;
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon().policy(POLICY).start();
    sandbox.write("one/server.py", SERVER);
    sandbox.write("two/server.py", SERVER);
    let other_code = format!("{SERVER}# other");
    let tools = |code: &[&str], description: &str| {
        let server = sandbox.server(&[&["python3"], code, &[description]].concat());
        sandbox.user(USER_A).connect(&server).tools()
    };
    let unrelated = [
        &["one/server.py"][..],
        &["two/server.py"],
        &["-c", SERVER],
        &["-c", &other_code],
    ];
    for (number, code) in unrelated.iter().enumerate() {
        assert_eq!(tools(code, &number.to_string()), ["get"]);
    }
    for code in unrelated {
        assert_eq!(tools(code, "changed"), [] as [&str; 0]);
    }
}
