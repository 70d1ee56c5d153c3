//! The monitor and the gate under systemd.

use std::fs;

use crate::host::{self, run, wait_until};
use crate::service;
use crate::session::{Reply, Session};
use crate::trail::Trail;

pub fn the_gate_has_no_rights_and_is_replaced_without_systemd() {
    service::enforcing();
    let trail = Trail::from_now();
    let monitor = service::pid();
    let mut session = Session::governed("pipes");
    let gate = service::gate_pid();
    let field = |name| host::process_field(gate, name).unwrap();
    assert!(field("Uid").starts_with(run("id --user mcpfence-gate").trim()));
    assert_eq!(field("CapPrm"), "0000000000000000");
    assert_eq!([field("NoNewPrivs"), field("Seccomp")], ["1", "2"]);

    // systemd must leave the state directory to the gate, which writes the policy's copy there.
    run("systemctl reload mcpfence");
    assert_eq!(run("stat --format %U /var/lib/mcpfence"), "mcpfence-gate\n");
    service::signal(gate, "KILL");
    wait_until("the gate has died", || {
        !host::exists(&format!("/proc/{gate}"))
    });
    session.assert_governed();
    let new = Session::governed("sockets");

    assert_eq!(service::pid(), monitor);
    trail.assert_records(&[session.close(), new.close()].concat());
}

/// The emulator can take longer than the lease to start a daemon. The server is then let go, and
/// that must be on record.
pub fn a_server_that_starts_during_a_restart_waits() {
    service::enforcing();
    let trail = Trail::from_now();
    let mut session = Session::open();
    // The next daemon stops before it can do anything, until we write to its configuration.
    let config = "/etc/mcpfence/config.toml";
    run(&format!("mv {config} {config}.kept"));
    run(&format!("mkfifo -m 600 {config}"));
    let old = service::pid();
    run("systemctl restart --no-block mcpfence");
    wait_until("the old daemon has gone", || {
        !host::exists(&format!("/proc/{old}"))
    });

    let call = crate::peers::Call::new("forbidden");
    session.send(&call);
    wait_until("the server is held", || {
        host::process_field(session.server, "State").is_some_and(|state| state.starts_with('T'))
    });
    fs::write(config, "").unwrap();
    run(&format!("mv {config}.kept {config}"));
    let reply = session.receive(&[call]).unwrap();
    service::wait_for_successor(old);

    println!("        its first call was {reply:?}");
    if reply != [Reply::Denied] {
        wait_until("the miss is recorded", || !trail.records("miss").is_empty());
    }
    session.assert_governed();
    session.close();
}
