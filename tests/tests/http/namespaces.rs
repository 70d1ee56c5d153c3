//! Servers in other network namespaces, as containers have them, and on Unix sockets.

use std::fs;
use std::net::SocketAddr;

use mcpfence_tests::*;

use crate::raw::Connection;
use crate::site::*;

/// From the sandbox's own namespace, which is at 10.7.0.1.
fn linked_network(sandbox: &Sandbox) -> Network {
    let network = sandbox.other_network();
    network.link("10.7.0.1/24", "10.7.0.2/24");
    network
}

fn curl(actor: &Actor, options: &str, tool: &str) -> Reply {
    let body = call(1, tool, json!({}));
    let headers = "-H 'Content-Type: application/json' -H 'Mcp-Method: tools/call'";
    let finished = actor.sh(&format!("curl -sS {headers} -d '{body}' {options}"));
    Reply(serde_json::from_str(&finished.success().stdout).unwrap())
}

fn network_namespaces_held(daemon: &Daemon) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap();
    let targets = descriptors
        .flatten()
        .flat_map(|it| fs::read_link(it.path()));
    targets
        .filter(|it| it.to_string_lossy().starts_with("net:"))
        .count()
}

#[test]
fn two_namespaces_with_the_same_address_are_kept_apart_and_let_go_when_empty() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let networks = [sandbox.other_network(), sandbox.other_network()];
    let sites = networks
        .each_ref()
        .map(|network| network.within(|| Site::fixture(&sandbox, "127.0.0.1", PORT)));
    for (network, site) in networks.iter().zip(&sites) {
        network.within(|| {
            site.connect().call("forbidden").denied();
            site.connect().call("allowed").allowed();
            let mut connection = site.connect();
            connection.call("forbidden").denied();
            connection.call("allowed").allowed();
        });
    }
    for site in &sites {
        assert_eq!((site.saw("forbidden"), site.logged("body").len()), (0, 2));
    }
    assert_eq!(daemon.trail().records("miss"), [] as [Value; 0]);
    assert_eq!(network_namespaces_held(&daemon), 2);
    drop(sites);
    wait_until("the namespaces to be let go", || {
        network_namespaces_held(&daemon) == 0
    });
}

#[test]
fn a_user_outside_the_namespace_is_the_caller_and_no_miss() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = linked_network(&sandbox).within(|| Site::fixture(&sandbox, "0.0.0.0", PORT));
    let url = format!("http://{}/mcp", site.at("10.7.0.2"));
    for _ in 0..100 {
        curl(&sandbox.user(USER_B), &url, "forbidden").denied();
        curl(&sandbox.user(USER_B), &url, "allowed").allowed();
    }
    let calls = daemon.trail().records("call");
    assert_eq!(calls.len(), 200);
    assert!(calls.iter().all(|call| call["user"] == USER_B.name));
    assert_eq!(daemon.trail().records("miss"), [] as [Value; 0]);
}

#[test]
fn a_stranger_s_miss_is_shown_until_naming_the_port_has_cured_it() {
    let sandbox = Sandbox::new();
    let mut daemon = enforcing(&sandbox);
    let site = linked_network(&sandbox).within(|| Site::fixture(&sandbox, "0.0.0.0", PORT));
    let address: SocketAddr = site.at("10.7.0.2");
    // The test itself is outside the scope, so the kernel notes no caller.
    Connection::to(address).call("forbidden").allowed();
    assert_eq!(daemon.trail().wait_for("miss", 1)[0]["reason"], "stranger");
    assert!(
        daemon
            .cli(&["servers"])
            .exits(1)
            .stdout
            .contains("not covered")
    );

    daemon
        .setup
        .rewrite_config(&format!("[http]\nports = [{PORT}]"));
    daemon.restart();
    curl(
        &sandbox.user(USER_B),
        &format!("http://{address}/mcp"),
        "forbidden",
    )
    .denied();
    daemon.cli(&["servers"]).success();
    Connection::to(address).call("forbidden").denied();
    assert_eq!(site.saw("continued"), 0);
}

#[test]
fn a_named_port_in_a_new_namespace_lets_no_first_call_through() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    for _ in 0..20 {
        sandbox.other_network().within(|| {
            let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
            Connection::as_user(USER_B, site.address())
                .call("forbidden")
                .denied();
            assert_eq!(site.saw("forbidden"), 0);
        });
    }
    assert_eq!(daemon.trail().records("miss"), [] as [Value; 0]);
}

#[test]
fn a_server_outside_the_scope_is_left_alone_in_a_steered_namespace() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    sandbox.other_network().within(|| {
        let inside = Site::fixture(&sandbox, "127.0.0.1", PORT);
        let outside = Site::fixtures(&sandbox, &sandbox.outside(USER_A), "::1", PORT, 1);
        inside.connect().call("forbidden").denied();
        Connection::to(outside.at("::1"))
            .call("forbidden")
            .allowed();
    });
    assert_eq!(daemon.trail().records("call").len(), 1);
}

#[test]
fn mcp_on_a_unix_socket_is_reported_once_and_other_requests_there_are_not() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let user = sandbox.user(USER_A);
    let socket = user.home().join("http.sock");
    let script = "require('http').createServer((request, response) => \
        request.resume().on('end', () => response.end('{\"result\":{}}'))).listen(process.argv[1])";
    let mut server = user
        .command("node")
        .args(["-e", script])
        .arg(&socket)
        .spawn()
        .unwrap();
    wait_until("the server to listen", || socket.exists());
    let target = format!("--unix-socket {} http://localhost/mcp", socket.display());

    user.sh(&format!(
        "curl -sS -d '{{\"Image\":\"tools/call\"}}' {target}"
    ))
    .success();
    daemon.status();
    assert_eq!(daemon.trail().records("miss"), [] as [Value; 0]);
    for _ in 0..3 {
        curl(&user, &target, "forbidden");
    }
    let misses = daemon.trail().wait_for("miss", 1);
    assert_eq!(
        (misses.len(), &misses[0]["reason"]),
        (1, &json!("unreadable"))
    );
    assert!(
        misses[0]["detail"]
            .as_str()
            .unwrap()
            .contains("Unix socket")
    );
    server.kill().unwrap();
    server.wait().unwrap();
}
