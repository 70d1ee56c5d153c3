//! HTTP servers in containers, and hosted servers that are called from one.

use std::process::Command;

use serde_json::Value;

use crate::engine::{
    self, Container, DOCKER, ENGINES, Engine, LOGS, ROOTLESS, new_log, session_of,
};
use crate::host::{self, PEERS, assert_says, exits, run, shell, wait_for_none, wait_until};
use crate::peers::{self, Call};
use crate::service::{self, Configured};
use crate::session::Reply::{self, Allowed, Denied};
use crate::trail::Trail;

const REMOTE: &str = "ip netns exec remote";

struct PublishedServer {
    container: Container,
    log: u32,
}

impl PublishedServer {
    /// On port 8080 of the host, and 3000 inside.
    fn start(engine: Engine) -> Self {
        let (log, path) = new_log();
        let server = format!("-p 8080:3000 echo /srv/echo http-server 0.0.0.0:3000 {path}");
        let container = engine.start("web", &server);
        let pid = engine.run("inspect --format {{.State.Pid}} web");
        wait_until("the server listens", || {
            run(&format!("nsenter --net --target {pid} ss -Hltn")).contains(":3000")
        });
        Self { container, log }
    }
}

/// `as_caller` makes a command of a line. Returns the reply, the call's record, and the address
/// that the server saw.
#[track_caller]
fn call(as_caller: impl Fn(&str) -> Command, address: &str, tool: &str) -> (Reply, Value, String) {
    let trail = Trail::from_now();
    let call = Call::new(tool);
    let mut client = as_caller(&format!("timeout 60 {PEERS} http-client-via-nat {address}"));
    let output = exits(0, client.arg(call.order()));
    let (report, peer) = output.split_once('\n').unwrap();
    let record = trail.calls().remove(&call.id).unwrap_or_default();
    let ip = peer.split(':').next().unwrap().to_owned();
    (Reply::parse(report).unwrap().1, record, ip)
}

fn remote(line: &str) -> Command {
    host::root(&format!("{REMOTE} {line}"))
}

/// Programs that steer in a network namespace, which they keep alive.
fn lookups() -> Vec<String> {
    let programs = run("bpftool prog show");
    let lookups = programs.lines().filter(|line| line.contains("sk_lookup"));
    lookups.map(str::to_owned).collect()
}

pub fn a_published_server_is_governed_by_every_route() {
    let _policy = engine::prepare("");
    run("systemctl restart mcpfence");
    for engine in ENGINES {
        let trail = Trail::from_now();
        let server = PublishedServer::start(engine);
        let mut routes = vec!["127.0.0.1:8080".to_owned(), "10.9.0.1:8080".to_owned()];
        if engine != ROOTLESS {
            routes
                .push(engine.run("inspect --format {{.NetworkSettings.IPAddress}} web") + ":3000");
        }
        for route in &routes {
            for (tool, expected) in [("forbidden", Denied), ("echo", Allowed)] {
                let (reply, record, peer) = call(host::alice, route, tool);
                assert_eq!(reply, expected, "{engine:?} {route}");
                assert_eq!(record["user"], "alice", "{engine:?} {route} {record}");
                assert_eq!(record["server"], "oci:echo");
                assert_eq!(record["container"]["id"], server.container.id);
                assert_ne!(peer, "127.0.0.1");
            }
        }
        let (reply, record, _) = call(remote, "10.9.0.1:8080", "forbidden");
        assert_eq!((reply, &record["user"]), (Denied, &Value::Null), "{record}");
        let (_, _, peer) = call(remote, "10.9.0.1:8080", "echo");
        assert!(engine == ROOTLESS || peer == "10.9.0.2", "{peer}");

        assert_eq!(peers::received_by(server.log).len(), routes.len() + 1);
        assert_eq!(trail.records("miss"), [] as [Value; 0]);
        drop(server);
        wait_for_none(lookups);
    }
}

pub fn naming_a_published_port_governs_another_host_s_first_call() {
    let _policy = engine::prepare("");
    let server = PublishedServer::start(DOCKER);
    let trail = Trail::from_now();
    assert_eq!(call(remote, "10.9.0.1:8080", "forbidden").0, Allowed);
    wait_until("the miss is recorded", || !trail.records("miss").is_empty());
    assert_says(
        &exits(1, &mut host::root("mcpfence servers --server oci:echo")),
        "stranger",
    );

    let _settings = Configured::with("[http]\nports = [8080]\ndiscover = false");
    assert_eq!(call(remote, "10.9.0.1:8080", "forbidden").0, Denied);
    run("mcpfence servers --server oci:echo");
    drop(server);

    run("systemctl restart mcpfence");
    for engine in ENGINES {
        let server = PublishedServer::start(engine);
        let trail = Trail::from_now();
        assert_eq!(call(remote, "10.9.0.1:8080", "forbidden").0, Denied);
        assert_eq!(call(host::alice, "127.0.0.1:8080", "echo").0, Allowed);
        run("systemctl restart mcpfence");
        assert_eq!(call(host::alice, "127.0.0.1:8080", "forbidden").0, Denied);
        assert_eq!(trail.calls().len(), 3);
        assert_eq!(peers::received_by(server.log).len(), 1);
    }
}

pub fn an_engine_that_hangs_or_is_gone_delays_no_call() {
    let _policy = engine::prepare("");
    for (cause, cure) in [
        (
            "systemctl kill --kill-who main -s STOP docker",
            "systemctl kill -s CONT docker",
        ),
        (
            "systemctl stop docker.socket docker",
            "systemctl start docker",
        ),
    ] {
        let server = PublishedServer::start(DOCKER);
        let address = DOCKER.run("inspect --format {{.NetworkSettings.IPAddress}} web") + ":3000";
        run(cause);
        let outcome = std::panic::catch_unwind(|| call(host::alice, &address, "forbidden"));
        run(cure);
        let (reply, record, _) = outcome.unwrap();
        assert_eq!(reply, Denied);
        assert_eq!(record["container"]["id"], server.container.id);
    }
}

pub fn a_client_and_its_servers_in_one_container_are_governed() {
    let _policy = engine::prepare("");
    for engine in [DOCKER, ROOTLESS] {
        let dev = engine.start("dev", "--network none other /bin/sleep 1d");
        let trail = Trail::from_now();
        let inside = format!("{} exec -i dev /srv/echo", engine.program);
        let mut session =
            session_of(engine.as_user(&format!("{inside} client pipes /srv/echo server")));
        session.assert_governed();
        session.close();

        let (log, path) = new_log();
        engine.run(&format!(
            "exec -d dev /srv/echo http-server 127.0.0.1:3000 {path}"
        ));
        let pid = engine.run("inspect --format {{.State.Pid}} dev");
        wait_until("the server listens", || {
            run(&format!("nsenter --net --target {pid} ss -Hltn")).contains(":3000")
        });
        for (tool, expected) in [
            ("forbidden", Denied),
            ("echo", Allowed),
            ("forbidden", Denied),
        ] {
            let mut client = engine.as_user(&format!("{inside} http-client 127.0.0.1:3000"));
            let report = exits(0, client.arg(Call::new(tool).order()));
            assert_eq!(Reply::parse(&report).unwrap().1, expected);
        }
        assert_eq!(peers::received_by(log).len(), 1);

        let calls = trail.calls();
        assert_eq!(calls.len(), 5);
        for record in calls.values() {
            assert_eq!(record["server"], "exe:/srv/echo");
            assert_eq!(record["container"]["id"], dev.id);
        }
    }
}

pub fn a_hosted_server_is_seen_from_inside_and_inspected_where_trusted() {
    let _policy = engine::prepare("");
    shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=far \
         -keyout /run/far.key -out /dev/shm/far.pem -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=DNS:mcp.far.test",
    );
    let mut site = [
        format!("{PEERS} http-server 127.0.0.1:8080"),
        "socat OPENSSL-LISTEN:443,fork,cert=/dev/shm/far.pem,key=/run/far.key,verify=0 TCP:127.0.0.1:8080"
            .to_owned(),
    ]
    .map(|line| {
        let mut command = remote(&line);
        command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null());
        command.spawn().unwrap()
    });
    wait_until("the site listens", || {
        run(&format!("{REMOTE} ss -Hltn")).lines().count() == 2
    });
    let post = |roots: &str, tool: &str| {
        let curl = format!(
            "docker run --rm {LOGS} echo /bin/curl -sS --cacert /logs/{roots} --resolve \
             mcp.far.test:443:10.9.0.2 -H Content-Type:application/json https://mcp.far.test/mcp -d"
        );
        let output = DOCKER
            .as_user(&curl)
            .arg(Call::new(tool).request())
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let exempt = "[capture]\nexempt = ['socat', 'mcpfence-vm']";

    let seeing = Configured::with(&format!("[hosted]\nknown = ['mcp.far.test']\n{exempt}"));
    let trail = Trail::from_now();
    assert_says(&post("far.pem", "forbidden"), r#""size":8"#);
    wait_until("the connection is recorded", || {
        !trail.records("hosted").is_empty()
    });
    assert_eq!(trail.records("hosted")[0]["server"], "url:mcp.far.test");
    drop(seeing);

    let _inspecting = Configured::with(&format!("[hosted]\ninspect = ['mcp.far.test']\n{exempt}"));
    shell("mcpfence trust create >/dev/shm/ours.pem");
    run("cp /dev/shm/far.pem /etc/mcpfence/hosted/extra+roots.pem");
    run("systemctl restart mcpfence");
    let trail = Trail::from_now();
    assert_eq!(post("far.pem", "echo"), "");
    wait_until("the miss is recorded", || !trail.records("miss").is_empty());
    let miss = &trail.records("miss")[0];
    assert_eq!(
        (&miss["reason"], &miss["container"]["image"]),
        (&"untrusted".into(), &"echo".into())
    );
    assert_says(&post("ours.pem", "forbidden"), r#""isError":true"#);
    assert_says(&post("ours.pem", "echo"), r#""size":8"#);
    assert_eq!(trail.records("call")[0]["container"]["image"], "echo");

    for server in &mut site {
        server.kill().unwrap();
        server.wait().unwrap();
    }
    run("mcpfence trust remove");
    assert_eq!(service::property("ActiveState"), "active");
}
