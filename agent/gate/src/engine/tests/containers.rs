//! The hop that `docker run -i` makes where its two ends could not be joined.

use mcpfence_core::identity::ProcessId;

use super::*;

/// Its processes have pids above the kernel's limit, so /proc shows no tie between them.
fn session(number: u32, server: &str, uid: u32, command: &str) -> SessionInfo {
    let process = |pid| Some(ProcessId { pid, start: 1 });
    let mut info = info(&number.to_string());
    info.server = ServerName::new(server);
    info.server_process = process(5_000_000 + number);
    info.caller.process = process(6_000_000 + number);
    info.caller.uid = Some(uid);
    info.caller.command = Some(command.into());
    info
}

#[test]
fn only_a_container_s_shim_can_claim_its_call_and_only_once() {
    for (outer, uid, command, is_hop) in [
        ("oci:tools", 0, "containerd-shim", true),
        ("oci:tools", 1000, "conmon", true),
        ("oci:tools", 1001, "conmon", false),
        ("oci:tools", 0, "node", false),
        ("npm:tools", 0, "containerd-shim", false),
    ] {
        let host =
            Host::new("all_tools: {limits: [{counter: n, max: 1, window: day, scope: host}]}");
        let engine = host.open().unwrap();
        let mut first = Judges::open(&engine, session(1, outer, 1000, "agent"));
        let mut second = Judges::open(&engine, session(2, "npm:tools", uid, command));
        assert_eq!(call(&mut first, "t"), None);
        assert!(call(&mut second, "other").is_some());
        assert_eq!(
            room(&mut second, "t"),
            usize::from(is_hop),
            "{outer} {uid} {command}"
        );
    }
}

#[test]
fn a_call_enters_one_container_at_most() {
    let host = Host::new("all_tools: {limits: [{counter: n, max: 1, window: day}]}");
    let engine = host.open().unwrap();
    let mut chain =
        [1, 2, 3].map(|number| Judges::open(&engine, session(number, "oci:tools", 1000, "conmon")));
    assert_eq!(
        chain.each_mut().map(|judge| call(judge, "t").is_none()),
        [true, true, false]
    );
}
