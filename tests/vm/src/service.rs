//! Bringing mcpfence.service to the state that a check starts from, and asking systemd about it.

use std::fs;

use crate::host::{exists, run, succeeds, wait_until};

const CONFIG_FILE: &str = "/etc/mcpfence/config.toml";
pub const POLICY_FILE: &str = "/etc/mcpfence/policy.d/checks.yaml";
pub const POLICY: &str = include_str!("../policies/checks.yaml");

/// Installed from the package and enforcing [`POLICY`].
pub fn enforcing() {
    let ready = fs::read_to_string(POLICY_FILE).is_ok_and(|text| text == POLICY);
    if !exists("/usr/bin/mcpfence") {
        fs::create_dir_all("/etc/mcpfence/policy.d").unwrap();
        fs::write(POLICY_FILE, POLICY).unwrap();
        run("dpkg --install mcpfence.deb");
    } else if !ready {
        fs::write(POLICY_FILE, POLICY).unwrap();
        run("systemctl restart mcpfence");
    }
    assert_eq!(property("ActiveState"), "active");
}

/// The same with the build that has crash points, until this is dropped.
pub struct Instrumented;

impl Instrumented {
    pub fn install() -> Self {
        enforcing();
        run("dpkg --install instrumented.deb");
        Self
    }
}

impl Drop for Instrumented {
    fn drop(&mut self) {
        succeeds("dpkg --install mcpfence.deb");
    }
}

/// The service runs with these settings until this is dropped.
pub struct Configured(Vec<u8>);

impl Configured {
    pub fn with(settings: &str) -> Self {
        let earlier = Self(fs::read(CONFIG_FILE).unwrap());
        fs::write(CONFIG_FILE, settings).unwrap();
        run("systemctl restart mcpfence");
        earlier
    }
}

impl Drop for Configured {
    fn drop(&mut self) {
        let _ = fs::write(CONFIG_FILE, &self.0);
        succeeds("systemctl restart mcpfence");
    }
}

/// Not installed in any way, with no settings and no state.
pub fn absent() {
    if exists("/usr/local/bin/mcpfence") {
        succeeds("/usr/local/bin/mcpfence uninstall");
    }
    if exists("/etc/mcpfence") {
        succeeds("systemctl unset-environment MCPFENCE_CRASH_AT");
        succeeds("rpm --erase mcpfence");
        succeeds("dpkg --purge mcpfence");
    }
    run("rm -rf /etc/mcpfence /var/lib/mcpfence /run/mcpfence");
}

pub fn property(name: &str) -> String {
    let value = run(&format!(
        "systemctl show --value --property {name} mcpfence"
    ));
    value.trim().to_owned()
}

pub fn pid() -> u32 {
    let pid = property("MainPID").parse().unwrap();
    assert_ne!(pid, 0, "the daemon is not running");
    pid
}

pub fn gate_pid() -> u32 {
    let output = crate::host::root("mcpfence status --json")
        .output()
        .unwrap();
    let status: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    status["capture"]["gate_pid"].as_u64().unwrap() as u32
}

pub fn signal(pid: u32, name: &str) {
    let mut shell = crate::host::root("sh -c");
    crate::host::exits(0, shell.arg(format!("kill -{name} {pid}")));
}

/// Waits until systemd, by itself, has replaced the daemon `old` with one that is ready.
pub fn wait_for_successor(old: u32) {
    wait_until("the daemon has died", || !exists(&format!("/proc/{old}")));
    // The socket is cheap to watch; each `systemctl` takes the emulator a good part of a second.
    wait_until("a new daemon listens", || {
        std::os::unix::net::UnixStream::connect("/run/mcpfence/control.sock").is_ok()
    });
    wait_until("the new daemon is ready", || {
        property("ActiveState") == "active"
    });
}

/// What the daemon, and systemd of it, have logged.
pub fn journal() -> String {
    run("journalctl --sync");
    run("journalctl --unit mcpfence --output cat --lines 30")
}
