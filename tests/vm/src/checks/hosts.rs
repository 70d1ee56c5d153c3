//! Hosts that differ from a plain Debian: their namespaces, kernels and security modules.

use std::fs;
use std::process::Stdio;

use serde_json::Value;

use super::sandbox::HttpServer;
use crate::engine::{self, DOCKER};
use crate::host::{self, PEERS, Placed, assert_says, exits, root, run, wait_until};
use crate::service::{self, POLICY_FILE};
use crate::session::{Reply, Session};
use crate::trail::Trail;

/// As in a WSL distribution: the daemon is for the whole host, and other namespaces share its network.
pub fn a_daemon_in_a_pid_namespace_governs_just_what_is_in_there() {
    service::enforcing();
    run("systemctl stop mcpfence");
    let older = HttpServer::start("127.0.0.1:0");
    let port = older.address.rsplit(':').next().unwrap();
    let _settings = Placed::new("/tmp/nested.toml", &format!("[http]\nports = [{port}]"));
    let mut namespace = root("unshare --pid --fork --mount-proc --kill-child sh -c");
    let daemon = format!(
        "mcpfence daemon --config /tmp/nested.toml --policy {POLICY_FILE} \
         --state-dir /var/lib/nested --socket /run/nested.sock & exec sleep 1d"
    );
    let mut namespace = namespace.arg(daemon).stderr(Stdio::null()).spawn().unwrap();
    let status = "mcpfence status --socket /run/nested.sock";
    wait_until("the daemon answers", || host::succeeds(status));
    let children = format!("/proc/{0}/task/{0}/children", namespace.id());
    let init = fs::read_to_string(children).unwrap();

    let enter = format!("nsenter --pid --mount --target {init}");
    for deeper in ["", "unshare --pid --fork"] {
        let line = format!("{enter} {deeper} {PEERS} client pipes");
        Session::start(root(&line)).assert_governed();
    }
    Session::open().assert_works_ungoverned();
    assert_eq!(older.call("forbidden").1, Reply::Allowed);
    let calls = run("mcpfence audit --socket /run/nested.sock --kind call --json");
    assert_eq!(calls.lines().count(), 4);

    namespace.kill().unwrap();
    namespace.wait().unwrap();
    host::wait_for_none(host::kernel_leftovers);
    run("rm -r /var/lib/nested");
    run("systemctl start mcpfence");
}

pub fn run_works_in_a_privileged_container() {
    let _policy = engine::prepare("");
    run("systemctl stop mcpfence");
    let job = format!(
        "docker run -i --rm --privileged --network none -v /usr:/usr:ro -v /etc/mcpfence:/etc/mcpfence:ro \
         echo /usr/bin/mcpfence run --policy {POLICY_FILE} -- /srv/echo client pipes /srv/echo server"
    );
    let mut session = Session::start(DOCKER.as_user(&job));
    session.assert_governed();
    drop(session);
    run("systemctl start mcpfence");
}

/// The tables are made as for Linux 5.15, but this kernel's verifier checks the programs.
pub fn the_tables_of_an_old_kernel_serve_too() {
    let _instrumented = service::Instrumented::install();
    run("systemctl set-environment MCPFENCE_OLD_KERNEL=1");
    run("systemctl restart mcpfence");
    run("systemctl unset-environment MCPFENCE_OLD_KERNEL");
    let tables: Vec<Value> = serde_json::from_str(&run("bpftool --json map show")).unwrap();
    let execs = tables
        .iter()
        .find(|table| table["name"] == "EXECS")
        .unwrap();
    assert_eq!(
        (&execs["flags"], &execs["max_entries"]),
        (&0.into(), &4096.into())
    );
    Session::governed("pipes").close();
    let site = HttpServer::start("127.0.0.1:0");
    let replies = ["forbidden", "echo", "forbidden"].map(|tool| site.call(tool).1);
    assert_eq!(replies, [Reply::Denied, Reply::Allowed, Reply::Denied]);
}

/// It lets the server get no signal, not even the one that ends our stop.
const PROFILE: &str = "abi <abi/3.0>,\nprofile strict {\n  file,\n  network unix,\n}\n";

pub fn a_server_under_a_strict_apparmor_profile_is_governed() {
    service::enforcing();
    let _profile = Placed::new("/tmp/strict", PROFILE);
    run("apparmor_parser --replace /tmp/strict");
    for channel in ["pipes", "sockets"].repeat(100) {
        let line = format!("{PEERS} client {channel} aa-exec -p strict {PEERS} server");
        let mut session = Session::start(host::alice(&line));
        session.assert_governed();
        let label = fs::read_to_string(format!("/proc/{}/attr/current", session.server));
        assert_eq!(label.unwrap(), "strict (enforce)\n");
        session.close();
    }
    run("apparmor_parser --remove /tmp/strict");
}

const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";

pub fn yama_s_modes_up_to_2_change_nothing() {
    service::enforcing();
    for mode in ["1", "2", "0"] {
        fs::write(YAMA, mode).unwrap();
        run("systemctl restart mcpfence");
        Session::governed("pipes").close();
    }
}

/// Only a reboot undoes this mode.
pub fn yama_s_mode_3_is_named_and_harms_no_server() {
    service::enforcing();
    let trail = Trail::from_now();
    let mut older = Session::governed("pipes");
    fs::write(YAMA, "3").unwrap();
    older.assert_governed();
    let mut newer = Session::open();
    assert_eq!(newer.call("echo"), Reply::Allowed);
    newer.close();
    wait_until("the miss is recorded", || !trail.records("miss").is_empty());
    assert_says(&exits(1, &mut root("mcpfence doctor")), "ptrace_scope=3");
}
