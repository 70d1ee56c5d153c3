//! Finding servers by their traffic.

use std::net::SocketAddr;

use mcpfence_tests::*;

use crate::raw::*;
use crate::site::*;

const SERVERS: usize = 200;

/// Eight clients at once, of which half send the head and the body apart, as Python does.
fn first_requests_are_judged(site: &Site, daemon: &Daemon) {
    parallel(8, |client| {
        for &port in site.ports.iter().skip(client).step_by(8) {
            let request = post_call("forbidden", "");
            let body_start = request.iter().position(|&byte| byte == b'{').unwrap();
            let (head, body) = request.split_at(if client % 2 == 0 {
                body_start
            } else {
                request.len()
            });
            let mut connection = Connection::to(SocketAddr::from(([127, 0, 0, 1], port)));
            connection.send(head).ask(body).reply().denied();
            connection.call("allowed").allowed();
        }
    });
    assert_eq!((site.saw("forbidden"), site.saw("allowed")), (0, SERVERS));
    assert_eq!(daemon.trail().records("call").len(), 2 * SERVERS);
    assert_eq!(holds(daemon), SERVERS as u64);
    assert!(!process::is_held(site.process.id()));
}

#[test]
fn a_forbidden_first_request_reaches_none_of_200_event_loop_servers() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    first_requests_are_judged(
        &Site::fixtures(&sandbox, &sandbox.user(USER_A), "127.0.0.1", 0, SERVERS),
        &daemon,
    );
}

#[test]
fn a_forbidden_first_request_reaches_none_of_200_threaded_servers() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::python(
        &sandbox,
        "2",
        "http_threads.py",
        [&SERVERS.to_string(), "tcp"],
    );
    first_requests_are_judged(&site, &daemon);
}

#[test]
fn a_server_is_steered_once_it_has_answered_and_then_never_held() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    site.connect().call("forbidden").denied();
    site.connect().call("allowed").allowed();
    assert_eq!(holds(&daemon), 2);
    for _ in 0..20 {
        site.connect().call("forbidden").denied();
        site.connect().call("allowed").allowed();
    }
    assert_eq!(holds(&daemon), 2);
    let server = daemon.trail().records("call")[0]["server"].clone();
    assert!(
        server.as_str().unwrap().ends_with("http-fixture.mjs"),
        "{server}"
    );
}

#[test]
fn connections_older_than_the_daemon_are_caught_one_by_one() {
    let sandbox = Sandbox::new();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let mut old = [USER_A, ROOT, USER_B].map(|user| Connection::as_user(user, site.address()));
    for connection in &mut old {
        connection.call("allowed").allowed();
    }
    let daemon = enforcing(&sandbox);
    for connection in &mut old {
        connection.call("forbidden").denied();
        connection.call("allowed").allowed();
    }
    let users: Vec<_> = daemon
        .trail()
        .records("call")
        .iter()
        .step_by(2)
        .map(|call| call["user"].clone())
        .collect();
    assert_eq!(users, [USER_A.name, ROOT.name, USER_B.name]);
}

/// Go's servers listen in this way by default.
#[test]
fn a_multipath_listener_is_governed() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::python(&sandbox, "2", "http_threads.py", ["1", "mptcp"]).discovered();
    let mut connection = site.connect();
    connection.call("forbidden").denied();
    connection.call("allowed").allowed();
    assert_eq!(
        site.last_request()["peer"][1],
        connection.socket().local_addr().unwrap().port()
    );
    assert_eq!(holds(&daemon), 1);
}

#[test]
fn a_shell_s_job_is_not_stopped_and_its_first_request_is_recorded_as_escaped() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let job = r#"set -m; node peers/node/http-fixture.mjs 127.0.0.1 0 1 "$0" & wait"#;
    let site = Site::start(&sandbox, &sandbox.user(USER_A), &["bash", "-c", job]);
    let mut connection = site.connect();
    let pieces = [vec![" "; 300], vec!["{}"]].concat();
    let slow = site.script(json!({"type": "application/json", "pieces": pieces}));
    // A daemon that is quick enough catches the server before it acts on the request.
    daemon.while_stopped(|| connection.send(post_call("allowed", &slow)).head());
    assert_eq!(connection.chunked_body(), pieces.concat().as_bytes());
    assert_eq!(daemon.trail().wait_for("miss", 1)[0]["reason"], "escaped");
    connection.call("forbidden").denied();
    connection.call("allowed").allowed();
    site.connect().call("forbidden").denied();
    assert_eq!((site.saw("forbidden"), site.saw("continued")), (0, 0));
}

#[test]
fn discovery_can_be_switched_off() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .policy(POLICY)
        .config("[http]\ndiscover = false\nports = [8080]")
        .start();
    Site::fixture(&sandbox, "127.0.0.1", 0)
        .connect()
        .call("forbidden")
        .allowed();
    Site::fixture(&sandbox, "127.0.0.1", PORT)
        .connect()
        .call("forbidden")
        .denied();
    assert_eq!(holds(&daemon), 0);
}

#[test]
fn run_governs_the_http_server_of_its_command() {
    let sandbox = Sandbox::new();
    let options = sandbox.daemon().policy(POLICY).options();
    let mut argv = vec!["mcpfence", "run"];
    argv.extend(options.iter().map(|word| word.to_str().unwrap()));
    argv.extend([
        "--",
        "node",
        "peers/node/http-fixture.mjs",
        "127.0.0.1",
        "0",
        "1",
    ]);
    let site = Site::start(&sandbox, &sandbox.root(), &argv).discovered();
    site.connect().call("forbidden").denied();
}

#[test]
fn a_listener_that_was_made_outside_the_scope_is_reported_and_not_relayed_to() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::fixtures(&sandbox, &sandbox.outside(USER_A), "127.0.0.1", 0, 1);
    std::fs::write(
        sandbox.scope.path.join("cgroup.procs"),
        site.process.id().to_string(),
    )
    .unwrap();
    site.connect().call("forbidden").allowed();
    assert_eq!(
        daemon.trail().wait_for("miss", 1)[0]["reason"],
        "splice_failed"
    );
    assert_eq!(holds(&daemon), 0);
}
