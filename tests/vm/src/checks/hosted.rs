//! Hosted servers and clients' settings, on a whole host.

use std::net::TcpListener;
use std::process::Stdio;

use crate::host::{self, Placed, assert_says, run, wait_until};
use crate::service;
use crate::trail::Trail;

pub fn a_connection_is_seen_and_an_idle_user_s_settings_are_read() {
    service::enforcing();
    let trail = Trail::from_now();
    // The name is only sent: the connection stays on loopback.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let line = format!("openssl s_client -connect {address} -servername mcp.linear.app");
    let mut client = host::alice(&line).stdout(Stdio::null()).spawn().unwrap();
    wait_until("the connection is recorded", || {
        !trail.records("hosted").is_empty()
    });
    client.kill().unwrap();
    client.wait().unwrap();
    let record = &trail.records("hosted")[0];
    assert_eq!(record["server"], "url:mcp.linear.app");
    assert_eq!(record["user"], "alice");
    assert_eq!(record["client_program"], "exe:/usr/bin/openssl");

    run("useradd --create-home idle");
    let settings = r#"{"mcpServers": {"a": {"url": "https://mcp.corp.test/mcp"}}}"#;
    let file = Placed::new("/home/idle/.claude.json", settings);
    run("chown idle /home/idle/.claude.json");
    run("chmod 600 /home/idle/.claude.json");
    let servers = run("mcpfence servers --server url:");
    drop(file);
    run("userdel --remove idle");
    assert_says(&servers, "url:mcp.linear.app (exe:/usr/bin/openssl)");
    assert_says(&servers, "url:mcp.corp.test (Claude Code)");
}
