//! Hosted servers and clients' settings, on a whole host.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Stdio};

use crate::host::{
    self, Placed, assert_says, kernel_leftovers, run, shell, wait_for_none, wait_until,
};
use crate::peers::{self, Call};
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

const CONFIG: &str = "[hosted]\ninspect = ['mcp.vendor.test']\n\
                      [capture]\nexempt = ['socat', 'mcpfence-vm']\n";
const CONNECTIONS: usize = 10;

/// The names and contents of all that `trust install` may touch.
fn trust_files() -> String {
    shell(
        "find /etc/environment /etc/corp.pem /etc/profile.d /etc/ssl/certs \
         /usr/local/share/ca-certificates -print -type f -exec sha256sum {} \\; | sort",
    )
}

fn at_vendor(line: &str) -> Child {
    let mut command = host::root(&format!("ip netns exec vendor {line}"));
    command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

/// Makes the call on several new connections, as alice, with the system's roots.
fn answers(prefix: &str, call: &Call) -> String {
    let line = format!(
        "{prefix} setpriv --reuid alice --regid alice --clear-groups curl -sS -H Connection:close \
         -H Content-Type:application/json https://mcp.vendor.test/mcp?[1-{CONNECTIONS}] -d"
    );
    host::exits(0, host::root(&line).arg(call.request()))
}

pub fn trust_is_installed_a_host_is_inspected_behind_nat_and_removal_undoes_it_all() {
    service::enforcing();
    shell(include_str!("hosted-site.sh"));
    let before = trust_files();
    fs::write("/etc/mcpfence/config.toml", CONFIG).unwrap();
    host::exits(1, &mut host::root("mcpfence trust status"));
    run("mcpfence trust install");
    let installed = trust_files();
    run("mcpfence trust install");
    assert_eq!(trust_files(), installed);
    assert_says(&run("mcpfence trust status"), "/etc/corp.pem");
    assert_says(
        &run("env -i sh -l -c env"),
        "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt",
    );
    run("systemctl restart mcpfence");

    let trail = Trail::from_now();
    let backend = at_vendor("./mcpfence-vm http-server 127.0.0.1:8080");
    let front = at_vendor(
        "socat OPENSSL-LISTEN:443,fork,cert=/etc/corp.pem,key=/run/key.pem,verify=0 TCP:127.0.0.1:8080",
    );
    wait_until("the site listens", || {
        run("ip netns exec vendor ss -Hltn").lines().count() == 2
    });
    for prefix in ["", "ip netns exec container"] {
        let allowed = Call {
            size: 50_000,
            ..Call::new("allowed")
        };
        assert_eq!(
            answers(prefix, &allowed).matches(r#""size":50000"#).count(),
            CONNECTIONS
        );
        let denied = answers(prefix, &Call::new("forbidden"));
        assert_eq!(denied.matches(r#""isError":true"#).count(), CONNECTIONS);
    }
    assert_eq!(peers::received_by(backend.id()).len(), 2 * CONNECTIONS);
    assert_eq!(trail.records("call").len(), 4 * CONNECTIONS);
    assert_eq!(trail.records("miss"), [] as [serde_json::Value; 0]);

    assert_a_connection_from_a_gap_is_reset(&trail);
    run("dpkg --remove mcpfence");
    assert_eq!(trust_files(), before);
    assert!(!host::exists("/etc/mcpfence/hosted") && !host::exists("/etc/mcpfence/trust.json"));
    wait_for_none(kernel_leftovers);
    for mut server in [backend, front] {
        server.kill().unwrap();
        server.wait().unwrap();
    }
    service::absent();
}

fn assert_a_connection_from_a_gap_is_reset(trail: &Trail) {
    run("systemctl stop mcpfence");
    let mut client = host::alice("openssl s_client -connect mcp.vendor.test:443 -ign_eof");
    client.stdout(fs::File::create("/run/client.log").unwrap());
    let mut client = client.stderr(Stdio::null()).spawn().unwrap();
    wait_until("the client has reached the real server", || {
        fs::read_to_string("/run/client.log").is_ok_and(|log| log.contains("Verify return code"))
    });
    run("systemctl start mcpfence");
    wait_until("its connection is reset", || {
        client.try_wait().unwrap().is_some()
    });
    wait_until("the miss is recorded", || !trail.records("miss").is_empty());
}
