//! Servers and daemons that end and come back, and clients that never finish.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;

use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::raw::*;
use crate::site::*;

fn assert_refused(address: std::net::SocketAddr) {
    assert_eq!(
        TcpStream::connect(address).unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
}

/// Waits until nothing that was sent is still in either socket's buffer.
pub fn wait_until_read(sandbox: &Sandbox, connection: &Connection) {
    let ours = connection.socket().local_addr().unwrap();
    let list = format!("ss -Htn state established src {ours} or dst {ours}");
    wait_until("the daemon to read", || {
        let sockets = sandbox.root().sh(&list).success().stdout;
        assert_eq!(sockets.lines().count(), 2, "{sockets}");
        let mut queues = sockets
            .lines()
            .flat_map(|row| row.split_whitespace().take(2));
        queues.all(|bytes| bytes == "0")
    });
}

#[test]
fn a_dead_server_s_port_refuses_and_its_successor_is_governed() {
    for start in [enforcing, declaring] {
        let sandbox = Sandbox::new();
        let _daemon = start(&sandbox);
        for _ in 0..3 {
            let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
            let (address, mut idle, mut waiting) = (site.address(), site.connect(), site.connect());
            idle.call("forbidden").denied();
            idle.call("allowed").allowed();
            assert_refused(site.at("::1"));
            waiting.send(post_call("slow", &site.script(json!({"status": 0}))));
            wait_until("the call to arrive", || site.saw("slow") == 1);
            drop(site);
            assert_refused(address);
            idle.expect_end();
            waiting.expect_end();
        }
    }
}

#[test]
fn the_next_program_on_a_discovered_port_is_not_steered() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    drop(Site::fixture(&sandbox, "127.0.0.1", PORT).discovered());
    let next = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let mut connection = next.connect();
    connection.ask(message("GET /", "", ""));
    wait_until("no connection to be relayed", || {
        relayed_connections(&daemon) == 0
    });
    wait_until("the dead server's session to end", || {
        daemon.cli(&["sessions", "--json"]).rows().is_empty()
    });
}

#[test]
fn after_a_restart_clients_carry_on_in_their_sessions_with_their_counts() {
    let sandbox = Sandbox::new();
    let mut daemon = enforcing(&sandbox);
    let site = Site::node(&sandbox, "1", "127.0.0.1");
    let mut clients = [Sdk::TypeScript1, Sdk::Python1]
        .map(|sdk| sandbox.user(USER_A).sdk_http(sdk, &site.url("/mcp")));
    for expected in [true, true, false] {
        for client in &mut clients {
            assert_eq!(client.call("limited", json!({})).is_allowed(), expected);
            client.call("forbidden", json!({})).denied();
        }
        daemon.restart();
    }
    let sessions: std::collections::HashSet<_> = daemon
        .trail()
        .records("call")
        .iter()
        .map(|call| call["session"].to_string())
        .collect();
    assert_eq!((sessions.len(), site.saw("forbidden")), (2, 0));
}

#[test]
fn after_a_crash_the_port_works_and_a_known_listener_is_steered_again() {
    let sandbox = Sandbox::new();
    let mut daemon = enforcing(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", 0).discovered();
    daemon.kill();
    let mut meanwhile = site.connect();
    meanwhile.call("allowed").allowed();
    daemon.start();
    Connection::as_user(USER_B, site.address())
        .call("forbidden")
        .denied();
    assert_eq!(holds(&daemon), 0);
    meanwhile.call("forbidden").denied();
}

#[test]
fn a_stopping_daemon_lets_a_call_under_way_finish() {
    let sandbox = Sandbox::new();
    let mut daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let mut idle = site.connect();
    idle.call("allowed").allowed();
    process::stop(site.process.id());
    let mut connection = site.connect();
    connection.send(post_call("slow", ""));
    daemon.trail().wait_for("call", 2);

    daemon.signal(Signal::SIGTERM);
    // The daemon closes idle connections as it begins to stop.
    idle.expect_end();
    process::signal(site.process.id(), Signal::SIGCONT);
    connection.response().reply().allowed();
    assert_eq!(daemon.exit_code(), 0);
    assert_eq!(daemon.trail().records("outcome")[1]["outcome"], "ok");
    site.connect().call("allowed").allowed();
}

#[test]
fn slow_and_half_open_clients_cannot_exhaust_the_daemon() {
    let sandbox = Sandbox::new();
    let config = "[http]\nports = [8080]\nmax_connections = 96\nmax_connections_per_peer = 64";
    let daemon = sandbox.daemon().policy(POLICY).config(config).start();
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let mut stream = site.connect();
    let script =
        site.script(json!({"type": "text/event-stream", "pieces": [": hi\n\n"], "open": true}));
    stream.send(post_call("allowed", &script)).head();
    let before = daemon.descriptor_count();

    let request = post_call("allowed", "");
    let starts = [&b""[..], &request[..20], &request[..request.len() - 5]];
    let mut slow = Vec::new();
    for (index, user) in [ROOT, USER_A, USER_B]
        .into_iter()
        .cycle()
        .take(900)
        .enumerate()
    {
        let connection = Connection::as_user(user, site.address());
        let _ = connection.socket().write_all(starts[index / 3 % 3]);
        slow.push(connection);
    }
    for user in [ROOT, USER_B, USER_AUDITOR] {
        Connection::as_user(user, site.address())
            .call("allowed")
            .allowed();
    }
    assert!(relayed_connections(&daemon) <= 96);
    wait_until("the surplus to be closed", || {
        daemon.descriptor_count() <= before + 100
    });
    assert_eq!(
        site.logged("closed").len(),
        0,
        "a busy connection was closed"
    );
    drop(slow);
    wait_until("descriptors to return to baseline", || {
        daemon.descriptor_count() <= before
    });
}

#[test]
fn unfinished_bodies_and_unread_responses_take_bounded_memory() {
    let sandbox = Sandbox::new();
    let config = "[http]\nports = [8080]\n[capture]\nmax_message_size = '4MiB'";
    let daemon = sandbox.daemon().policy(POLICY).config(config).start();
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT).discovered();
    let before = daemon.usage("VmRSS");
    let flood = site.script(json!({"type": "application/json", "pieces": ["x".repeat(48 << 20)]}));
    let mut deaf = site.connect();
    deaf.send(post_call("allowed", &flood)).head();
    let large = post(
        &call(1, "allowed", json!({"text": "x".repeat(3 << 20)})),
        "",
    );
    let mut unfinished = [(); 30].map(|()| site.connect());
    for connection in &mut unfinished {
        connection.send(&large[..large.len() - 1]);
        wait_until_read(&sandbox, connection);
    }
    site.connect().call("allowed").allowed();
    let refused = unfinished
        .iter_mut()
        .filter_map(|it| it.ask("}").reply().0.get("error").cloned());
    assert!(refused.count() >= 20);
    let growth = daemon.usage("VmHWM") - before;
    assert!(growth < 40 << 10, "it grew by {growth} KiB");
}

#[test]
fn a_call_survives_the_server_s_idle_timer_firing_while_we_read_it() {
    let sandbox = Sandbox::new();
    let _daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let request = post_call("allowed", "");
    let (start, end) = request.split_at(request.len() - 1);
    let mut connection = site.connect();
    connection.ask([&post_call("allowed", "X-Hang-Up: 1\r\n"), start].concat());
    process::signal(site.process.id(), Signal::SIGUSR2);
    let open = format!("ss -Htn state established dst {}", site.address());
    wait_until("the server to hang up", || {
        sandbox.root().sh(&open).stdout.lines().count() == 1
    });
    connection.ask(end).reply().allowed();
}

#[test]
fn bodies_that_a_frozen_server_does_not_read_still_count() {
    let sandbox = Sandbox::new();
    let config = "[http]\nports = [8080]\n[capture]\nmax_message_size = '12MiB'";
    let daemon = sandbox.daemon().policy(POLICY).config(config).start();
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT).discovered();
    process::stop(site.process.id());
    let large = post(
        &call(1, "allowed", json!({"text": "x".repeat(11 << 20)})),
        "",
    );
    let mut connections = [(); 3].map(|()| site.connect());
    for (index, connection) in connections[..2].iter_mut().enumerate() {
        connection.send(&large);
        daemon.trail().wait_for("call", index + 2);
    }
    assert!(
        connections[2]
            .ask(&large)
            .reply()
            .text()
            .contains("may have buffered")
    );
}

#[test]
fn a_connection_to_the_daemon_s_own_port_is_reset_even_when_it_is_in_its_scope() {
    let sandbox = Sandbox::new();
    let setup = sandbox.daemon().config("[http]\nports = [8080]");
    let mut command = sandbox.root().command("mcpfence");
    command
        .args(["daemon", "--cgroup"])
        .arg(&sandbox.scope.path);
    let mut daemon = command.args(setup.options()).spawn().unwrap();
    let door = wait_for("the daemon to listen", || {
        let listed = sandbox.root().sh("ss -Hltn4").stdout;
        listed.split_whitespace().nth(3)?.parse().ok()
    });
    if let Ok(stream) = TcpStream::connect::<std::net::SocketAddr>(door) {
        Connection::of(stream).expect_end();
    }
    daemon.kill().unwrap();
    daemon.wait().unwrap();
}
