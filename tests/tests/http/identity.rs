//! Who the caller is, to the server and to the policy.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;

use mcpfence_tests::process::Signal;
use mcpfence_tests::*;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn};

use crate::raw::*;
use crate::site::*;

fn connect_from(source: &str, server: SocketAddr) -> Connection {
    let fd = socket::socket(
        AddressFamily::Inet,
        SockType::Stream,
        SockFlag::SOCK_CLOEXEC,
        None,
    )
    .unwrap();
    let address = |text: &str| text.parse::<SockaddrIn>().unwrap();
    socket::bind(fd.as_raw_fd(), &address(source)).unwrap();
    socket::connect(fd.as_raw_fd(), &address(&server.to_string())).unwrap();
    Connection::of(TcpStream::from(fd))
}

fn assert_server_sees(site: &Site, connection: &Connection) {
    let (ours, peer) = (
        connection.socket().local_addr().unwrap(),
        &site.last_request()["peer"],
    );
    let seen: std::net::IpAddr = peer[0].as_str().unwrap().parse().unwrap();
    assert_eq!(
        (seen.to_canonical(), &peer[1]),
        (ours.ip(), &json!(ours.port()))
    );
}

fn open_session(site: &Site) -> String {
    let response = site.connect().ask(post(&initialize(0), ""));
    format!(
        "Mcp-Session-Id: {}\r\n",
        response.header("mcp-session-id").unwrap()
    )
}

#[test]
fn a_named_port_is_governed_for_every_peer_and_the_server_sees_each_one_s_address() {
    let sandbox = Sandbox::new();
    let remote = sandbox.other_network();
    remote.link("10.0.0.1/24", "10.0.0.2/24");
    let daemon = declaring(&sandbox);
    for (host, local) in [("0.0.0.0", "127.0.0.1"), ("::", "::1")] {
        let site = Site::fixture(&sandbox, host, PORT);
        let far = remote.within(|| Connection::to(site.at("10.0.0.1")));
        for mut connection in [far, Connection::as_user(USER_B, site.at(local))] {
            connection.call("forbidden").denied();
            connection.call("allowed").allowed();
            assert_server_sees(&site, &connection);
        }
    }
    let users: Vec<_> = daemon
        .trail()
        .records("call")
        .iter()
        .step_by(2)
        .map(|call| call["user"].clone())
        .collect();
    assert_eq!(json!(users), json!([null, USER_B.name, null, USER_B.name]));
    assert_eq!(holds(&daemon), 0);
}

#[test]
fn a_server_that_accepts_after_its_client_has_left_still_sees_that_client() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    process::stop(site.process.id());
    connect_from("127.9.9.9:4000", site.address()).send(post_call("allowed", ""));
    daemon.trail().wait_for("call", 1);
    process::signal(site.process.id(), Signal::SIGCONT);
    let request = wait_for("the request", || site.logged("body").pop());
    assert_eq!(request["peer"], json!(["127.9.9.9", 4000]));
}

#[test]
fn credentials_reach_the_server_and_never_the_trail() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox
        .daemon()
        .policy(POLICY)
        .config("[audit]\nkeep_values = 'all'")
        .env("MCPFENCE_LOG", "debug")
        .start();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let headers = format!(
        "{MCP_HEADERS}Authorization: Bearer secret-1\r\nCookie: secret-2\r\n{}",
        open_session(&site)
    );
    let mut connection = site.connect();
    for tool in ["forbidden", "allowed"] {
        connection.ask(message(
            "POST /mcp/secret-3?key=secret-4",
            &headers,
            call(1, tool, json!({})).to_string(),
        ));
    }
    let seen = site.last_request()["headers"].to_string();
    assert!(
        seen.contains(r#""Host","localhost:1""#)
            && seen.contains(r#""Authorization","Bearer secret-1""#)
    );
    daemon.stop();
    assert_eq!(
        daemon.trail().verdicts(),
        ["forbidden deny", "allowed allow"]
    );
    sandbox
        .root()
        .sh(&format!(
            "grep -r secret- {}",
            daemon.setup.state_dir.display()
        ))
        .exits(1);
    assert!(!daemon.log().contains("secret-"));
}

#[test]
fn no_source_address_skips_the_daemon() {
    let sandbox = Sandbox::new();
    let remote = sandbox.other_network();
    remote.link("10.0.0.1/24", "10.0.0.2/24");
    remote.link("10.0.1.1/24", "10.0.1.2/24");
    let daemon = enforcing(&sandbox);
    let site = Site::fixture(&sandbox, "0.0.0.0", 0).discovered();
    for source in [
        "127.0.0.1:0",
        "127.255.255.254:0",
        "10.0.0.1:0",
        "10.0.1.1:0",
    ] {
        for server in ["127.0.0.1", "127.0.0.2", "10.0.0.1"] {
            connect_from(source, site.at(server))
                .call("forbidden")
                .denied();
        }
    }
    assert_eq!(site.saw("forbidden"), 0);
    assert!(
        daemon
            .trail()
            .records("call")
            .iter()
            .all(|call| call["user"] == ROOT.name)
    );
}

#[test]
fn the_port_of_a_connection_that_the_daemon_has_closed_is_no_way_in() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let mut connection = site.connect();
    connection.call("allowed").allowed();
    let ours = connection.socket().local_addr().unwrap().to_string();
    let listed = sandbox
        .root()
        .sh(&format!("ss -Htn state established dst {}", site.address()))
        .stdout;
    let daemons = listed
        .lines()
        .map(|line| line.split_whitespace().nth(2).unwrap())
        .find(|&it| it != ours)
        .unwrap();
    assert!(std::net::TcpListener::bind(daemons).is_err());
    drop(connection);
    wait_until("the port to be free", || {
        sandbox
            .root()
            .sh(&format!("ss -Htan src {daemons}"))
            .stdout
            .is_empty()
    });
    connect_from(daemons, site.address())
        .call("forbidden")
        .denied();
    assert_eq!(holds(&daemon), 0);
}

#[test]
fn a_user_who_closes_early_does_not_pass_for_root() {
    const ROUNDS: usize = 200;
    let sandbox = Sandbox::new();
    let policy = "version: '1'\ndefault: deny\nunless: {user: [root]}\n";
    let daemon = sandbox
        .daemon()
        .policy(policy)
        .config("[http]\nports = [8080]")
        .start();
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    site.connect().call("allowed").allowed();
    // Each connection is closed before the daemon can look at it.
    daemon.while_stopped(|| {
        for _ in 0..ROUNDS {
            Connection::as_user(USER_B, site.address()).send(post_call("forbidden", ""));
        }
    });
    let calls = daemon.trail().wait_for("call", ROUNDS + 1);
    assert!(
        calls[1..]
            .iter()
            .all(|call| call["user"] == USER_B.name && call["verdict"] == "deny")
    );
    assert_eq!(site.saw("forbidden"), 0);
}

#[test]
fn a_session_that_spans_connections_is_one_session() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let passes = |session: &str| {
        site.connect()
            .ask(post_call("limited", session))
            .reply()
            .is_allowed()
    };
    for session in [open_session(&site), open_session(&site)] {
        assert_eq!([(); 3].map(|()| passes(&session)), [true, true, false]);
        site.connect().ask(message("DELETE /mcp", &session, ""));
    }
    let calls = daemon.trail().records("call");
    assert_eq!(
        calls
            .chunk_by(|a, b| a["session"] == b["session"])
            .map(<[_]>::len)
            .collect::<Vec<_>>(),
        [3, 3]
    );
    wait_until("the sessions to end", || {
        daemon.cli(&["sessions", "--json"]).rows().is_empty()
    });
}

#[test]
fn a_made_up_or_borrowed_session_id_gains_nothing() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let roots = open_session(&site);
    let ask = |session: &str| {
        Connection::as_user(USER_B, site.address()).ask(post_call("limited", session))
    };
    let passed = [&roots, "Mcp-Session-Id: 1\r\n", "Mcp-Session-Id: 2\r\n"]
        .map(|id| ask(id).reply().is_allowed());
    assert_eq!(passed, [true, true, false]);
    assert!(
        daemon
            .trail()
            .records("call")
            .iter()
            .all(|call| call["user"] == USER_B.name)
    );
}

#[test]
fn what_a_client_called_over_stdio_counts_over_http() {
    let sandbox = Sandbox::new();
    let policy = r#"
version: "1"
default: allow
tools:
  outbound:
    deny_if: [{conditions: [{path: "agent.called[]", op: regex, value: "/fetch$"}]}]
"#;
    let _daemon = sandbox.daemon().policy(policy).start();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let agent = |first_tool| {
        let mut command = sandbox.user(USER_A).command("node");
        command
            .args([
                "peers/node/two-transports.mjs",
                first_tool,
                &site.url("/mcp"),
            ])
            .args(sandbox.fixture().argv);
        Reply(run(&mut command).success().rows().remove(0))
    };
    agent("fetch").denied();
    agent("other").allowed();
    agent("fetch").denied();
}
