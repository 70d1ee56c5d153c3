//! A connection to a known host is recorded, and no connection is changed.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use mcpfence_tests::*;

use crate::{HOST, SERVER, is_kept, setup};

const HELLO: &str = "python3 peers/python/hello.py";

/// A stop waits for every report, so that a test can say what was not recorded.
fn servers_at_the_stop(daemon: &mut Daemon) -> Vec<String> {
    daemon.stop();
    let records = daemon.trail().records("hosted");
    let names = records.iter().map(|it| it["server"].as_str().unwrap());
    let mut names: Vec<_> = names.map(str::to_owned).collect();
    names.sort();
    names
}

#[test]
fn each_client_is_named_and_gets_the_real_server_s_certificate_and_bytes() {
    let sandbox = Sandbox::new();
    sandbox.resolve_locally(&[HOST]);
    let certificate = sandbox.certificate();
    let mut server = sandbox.outside(ROOT).command("python3");
    server.arg("peers/python/tls_server.py");
    let mut server = server
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let port = Lines::new(server.stdout.take().unwrap()).json();
    let daemon = setup(&sandbox).start();

    let body = line(&call(1, "forbidden", json!({}))).repeat(50_000);
    sandbox.write("body", &body);
    let url = format!("https://{HOST}:{port}/mcp");
    let fetch = "const body = require('fs').readFileSync('body');\n\
        fetch(process.argv[2], {method: 'POST', body}).then(async (it) => process.stdout.write(await it.text()));";
    let urlopen = "import sys, urllib.request as r\n\
        sys.stdout.buffer.write(r.urlopen(sys.argv[1], open('body', 'rb').read()).read())";
    sandbox.write("post.cjs", fetch);
    sandbox.write("post.py", urlopen);
    let curl = "curl -sS -H Expect: --data-binary @body";
    let clients = [
        (curl.to_owned(), "/curl"),
        (format!("{curl} --tls-max 1.2"), "/curl"),
        (format!("{curl} --resolve {HOST}:{port}:[::1]"), "/curl"),
        (format!("{curl} --tcp-fastopen"), "/curl"),
        ("node post.cjs".to_owned(), "/post.cjs"),
        ("bun post.cjs".to_owned(), "/post.cjs"),
        ("python3 post.py".to_owned(), "/post.py"),
    ];
    for (done, (line, program)) in clients.iter().enumerate() {
        let words: Vec<_> = line.split(' ').collect();
        let mut client = sandbox.user(USER_A).command(words[0]);
        client.args(&words[1..]).arg(&url);
        client
            .env("SSL_CERT_FILE", &certificate)
            .env("NODE_EXTRA_CA_CERTS", &certificate);
        client.stdout(fs::File::create(sandbox.path("answer")).unwrap());
        let mut client = client.spawn().unwrap();

        let record = daemon.trail().wait_for("hosted", done + 1).pop().unwrap();
        writeln!(server.stdin.as_ref().unwrap()).unwrap();
        assert!(
            wait_for(line, || client.try_wait().unwrap()).success(),
            "{line}"
        );
        assert!(
            fs::read(sandbox.path("answer")).unwrap() == body.as_bytes(),
            "{line}"
        );
        assert_eq!([&record["server"], &record["user"]], [SERVER, USER_A.name]);
        assert_eq!(record["client"]["pid"], client.id(), "{line}");
        assert!(
            record["client_program"]
                .as_str()
                .unwrap()
                .ends_with(program),
            "{record}"
        );
    }
    assert_eq!(daemon.trail().records("hosted").len(), clients.len());
    assert_eq!(daemon.trail().verdicts(), [] as [&str; 0]);
    server.kill().unwrap();
    server.wait().unwrap();
}

#[test]
fn it_is_shown_as_not_inspected_to_its_user_and_fails_no_check() {
    let sandbox = Sandbox::new();
    let mut daemon = setup(&sandbox).start();
    let script = format!("{HELLO} whole {HOST} api.githubcopilot.com");
    sandbox.user(USER_A).sh(&script).success();
    daemon.trail().wait_for("hosted", 2);
    daemon.restart();

    let rows = daemon
        .cli_as(USER_A, &["servers", "--json"])
        .success()
        .rows();
    let [shared, own] = &rows[..] else {
        panic!("{rows:?}");
    };
    assert_eq!(own["name"], SERVER);
    assert_eq!(
        [&own["coverage"], &own["known_from"]],
        ["not_covered", "connection"]
    );
    assert_eq!(own["users"], json!([USER_A.name]));
    assert!(shared["reason"].as_str().unwrap().contains("other use"));
    assert_eq!(daemon.cli_as(USER_B, &["servers", "--json"]).stdout, "");

    let shown = |args: &[&str]| daemon.cli(args).success().stdout;
    assert!(shown(&["servers"]).contains("not inspected: seen over TLS"));
    assert!(shown(&["status"]).contains("2 servers seen and not inspected"));
    assert!(shown(&["audit", "--server", SERVER]).contains("TLS from python3, not inspected"));
    assert!(
        daemon
            .get("/v1/metrics")
            .contains("mcpfence_hosted_uninspected 2\n")
    );
    shown(&["audit", "verify"]);
}

#[test]
fn other_sites_other_protocols_and_other_cgroups_leave_no_trace() {
    let sandbox = Sandbox::new();
    let mut daemon = setup(&sandbox).start();
    let user = sandbox.user(USER_A);
    user.sh(&format!(
        "{HELLO} whole private-site.test a.{HOST} {HOST}.a vendor.test"
    ))
    .success();
    user.sh(&format!(
        "{HELLO} after {} {HOST}",
        hex::encode("POST /upload HTTP/1.1\r\n\r\n")
    ))
    .success();
    sandbox
        .outside(USER_A)
        .sh(&format!("{HELLO} whole {HOST}"))
        .success();
    user.sh(&format!("{HELLO} whole MCP.Linear.app")).success();

    assert_eq!(servers_at_the_stop(&mut daemon), ["url:mcp.linear.app"]);
    assert!(is_kept(&sandbox, &daemon, "mcp.linear.app"));
    assert!(!is_kept(&sandbox, &daemon, "private-site") && !is_kept(&sandbox, &daemon, "vendor"));
}

#[test]
fn a_hello_is_read_wherever_its_packets_are_cut() {
    let sandbox = Sandbox::new();
    let mut daemon = setup(&sandbox).start();
    let cuts = sandbox
        .user(USER_A)
        .sh(&format!("{HELLO} cut {HOST}"))
        .success();
    let cuts: usize = cuts.stdout.trim().parse().unwrap();
    assert!(cuts > 200);
    daemon.trail().wait_for("hosted", cuts);
    assert_eq!(servers_at_the_stop(&mut daemon), vec![SERVER; cuts]);
    // Most had ended before the daemon looked.
    for record in daemon.trail().records("hosted") {
        assert_eq!(
            [&record["user"], &record["command"]],
            [USER_A.name, "python3"]
        );
    }
}

#[test]
fn a_process_that_connects_again_and_again_is_recorded_once() {
    let sandbox = Sandbox::new();
    let mut daemon = setup(&sandbox).start();
    let script = format!("{HELLO} whole{}", format!(" {HOST}").repeat(500));
    sandbox.user(USER_A).sh(&script).success();
    assert_eq!(servers_at_the_stop(&mut daemon), [SERVER]);
}

fn accept_connect(client: &mut TcpStream) {
    let mut lines = BufReader::new(&*client).lines();
    lines.find(|line| line.as_ref().unwrap().is_empty());
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
}

/// With a password. Each of the client's messages is one packet.
fn accept_socks(client: &mut TcpStream) {
    for answer in [&[5, 2][..], &[1, 0], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
        assert!(client.read(&mut [0; 512]).unwrap() > 0);
        client.write_all(answer).unwrap();
    }
}

#[test]
fn a_connection_through_a_proxy_is_seen_and_its_password_is_not() {
    let sandbox = Sandbox::new();
    let mut daemon = setup(&sandbox).start();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = proxy.local_addr().unwrap();
    for scheme in ["http", "socks5h"] {
        let mut curl = sandbox.user(USER_A).command("curl");
        curl.env("HTTPS_PROXY", format!("{scheme}://me:s3cr3t@{address}"));
        let mut curl = curl
            .args(["-s", &format!("https://{HOST}/")])
            .spawn()
            .unwrap();
        let (mut client, _) = proxy.accept().unwrap();
        if scheme == "http" {
            accept_connect(&mut client);
        } else {
            accept_socks(&mut client);
        }
        client.read_exact(&mut [0; 200]).unwrap();
        drop(client);
        curl.wait().unwrap();
    }
    assert_eq!(servers_at_the_stop(&mut daemon), [SERVER; 2]);
    assert!(!is_kept(&sandbox, &daemon, "s3cr3t"));
}

#[test]
fn a_bridge_s_own_connection_is_not_held_against_its_server() {
    let sandbox = Sandbox::new();
    sandbox.resolve_locally(&[HOST]);
    let mut daemon = setup(&sandbox).start();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{HOST}:{}/mcp", silent.local_addr().unwrap().port());
    let _session = sandbox
        .user(USER_A)
        .connect(&sandbox.node_server("mcp-remote", &[&url]));
    let (mut bridge, _) = silent.accept().unwrap();
    bridge.read_exact(&mut [0; 200]).unwrap();
    assert_eq!(servers_at_the_stop(&mut daemon), [] as [&str; 0]);
}

#[test]
fn run_records_its_command_s_last_connection_and_passes() {
    let sandbox = Sandbox::new();
    let setup = setup(&sandbox);
    for round in 1..=20 {
        let mut command = sandbox.root().command("mcpfence");
        command
            .args(["run", "--fail-on-deny"])
            .args(setup.options());
        run(command
            .arg("--")
            .args(HELLO.split(' '))
            .args(["whole", HOST]))
        .success();
        assert_eq!(setup.trail().records("hosted").len(), round);
    }
}

#[test]
fn the_watch_can_be_switched_off_and_a_bad_host_is_named_with_its_line() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().config("[hosted]\nwatch = false").start();
    sandbox
        .user(USER_A)
        .sh(&format!("{HELLO} whole mcp.linear.app"))
        .success();
    assert_eq!(servers_at_the_stop(&mut daemon), [] as [&str; 0]);

    let bad = sandbox.daemon().config("[hosted]\nknown = ['*.corp.test']");
    let refused = run(&mut bad.command(&[])).exits(2).stderr;
    assert!(
        refused.contains("line 2: a host or a path has no wildcard"),
        "{refused}"
    );
}
