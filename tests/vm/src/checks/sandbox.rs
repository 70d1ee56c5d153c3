//! What the daemon must still be able to do inside the unit's sandbox, and what runs beside it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use super::policy::denying;
use crate::host::{self, PEERS, Placed, alice, assert_says, exits, root, run, wait_until};
use crate::peers::{self, Call};
use crate::service;
use crate::session::{Reply, Session};
use crate::trail::Trail;

fn passwordless_sudo() -> Placed {
    Placed::new("/etc/sudoers.d/alice", "alice ALL=(ALL) NOPASSWD: ALL\n")
}

pub fn doctor_passes_and_warns_of_passwordless_sudo() {
    service::enforcing();
    let trail = Trail::from_now();
    let servers = run("mcpfence servers --json").lines().count();
    run("mcpfence doctor");
    assert_eq!(run("mcpfence servers --json").lines().count(), servers);
    let _sudo = passwordless_sudo();
    assert_says(
        &exits(1, &mut root("mcpfence doctor")),
        "/etc/sudoers.d/alice",
    );
    let misses = trail.records("miss");
    assert!(
        misses.is_empty(),
        "the service fought the doctor for its child: {misses:?}"
    );
}

pub fn a_confined_server_is_governed_and_its_links_are_followed() {
    service::enforcing();
    let mut session = Session::start(root(&format!(
        "systemd-run --quiet --pipe --collect --uid alice -p PrivateTmp=yes \
         -p SystemCallFilter=@system-service {PEERS} client pipes"
    )));
    let server = session.server;
    assert_eq!(host::process_field(server, "Seccomp").unwrap(), "2");
    session.assert_governed();

    // Neither the daemon nor the host has this /tmp.
    let tmp = format!("/proc/{server}/root/tmp");
    run(&format!("mkdir {tmp}/.ssh {tmp}/notes"));
    run(&format!("ln -s /tmp/.ssh {tmp}/link"));
    let calls = ["/tmp/link/key", "/tmp/notes/key"].map(|path| Call {
        path: path.to_owned(),
        ..Call::new("open")
    });
    assert_eq!(
        session.exchange(&calls),
        Some(vec![Reply::Denied, Reply::Allowed])
    );
    session.close();
}

pub fn a_server_at_its_hard_descriptor_limit_is_governed() {
    service::enforcing();
    let mut session = Session::open();
    let server = session.server;
    wait_until("the server has opened its log", || {
        host::exists(&format!("/proc/{server}/fd/3"))
    });
    run(&format!("prlimit --pid {server} --nofile=4:4"));

    session.assert_governed();

    let limits = run(&format!(
        "prlimit --pid {server} --nofile --raw --output SOFT,HARD"
    ));
    assert_eq!(limits, "SOFT HARD\n4 4\n");
    session.close();
}

pub fn an_http_server_is_governed_across_a_restart() {
    service::enforcing();
    let trail = Trail::from_now();
    let servers = ["127.0.0.1:0", "[::1]:0"].map(HttpServer::start);
    let mut replies = Vec::new();
    for restart in [false, true] {
        if restart {
            run("systemctl restart mcpfence");
        }
        for server in &servers {
            let calls = ["forbidden", "echo", "forbidden", "echo"].map(|tool| server.call(tool));
            let verdicts = calls.map(|(_, reply)| reply);
            assert_eq!(verdicts[..], [Reply::Denied, Reply::Allowed].repeat(2));
            replies.extend(calls);
        }
    }
    trail.assert_records(&replies);
    for server in &servers {
        assert_eq!(peers::received_by(server.process.id()).len(), 4);
    }
}

pub struct HttpServer {
    process: Child,
    pub address: String,
}

impl HttpServer {
    pub fn start(address: &str) -> Self {
        let mut command = alice(&format!("{PEERS} http-server {address}"));
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = lines.next().unwrap().unwrap();
        Self { process, address }
    }

    pub fn call(&self, tool: &str) -> (u64, Reply) {
        let mut client = alice(&format!("timeout 60 {PEERS} http-client {}", self.address));
        Reply::parse(&exits(0, client.arg(Call::new(tool).order()))).unwrap()
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn run_beside_the_service_only_adds_restrictions() {
    service::enforcing();
    let trail = Trail::from_now();
    let _sudo = passwordless_sudo();
    let _policy = Placed::new("/tmp/job.yaml", &denying("deploy"));
    let mut job = Session::start(alice(&format!(
        "sudo mcpfence run --policy /tmp/job.yaml -- {PEERS} client pipes"
    )));
    let mut other = Session::governed("pipes");

    job.assert_governed();
    assert_eq!(job.call("deploy"), Reply::Denied);
    assert_eq!(other.call("deploy"), Reply::Allowed);

    // An upgrade in the middle of a job must not lift the job's policy.
    run("systemctl restart mcpfence");
    assert_eq!(job.call("deploy"), Reply::Denied);

    trail.assert_records(&[job.close(), other.close()].concat());
}
