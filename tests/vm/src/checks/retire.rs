//! Switching off, stopping and removing.

use std::fs;

use crate::host::{
    self, assert_says, exits, kernel_leftovers, root, run, wait_for_none, wait_until,
};
use crate::load::{LARGE, Load};
use crate::service::{self, POLICY_FILE};
use crate::session::Session;
use crate::trail::{self, Trail};

pub fn off_and_stop_leave_sessions_working() {
    service::enforcing();
    let trail = Trail::from_now();
    for (off, on) in [
        ("mcpfence off", "mcpfence on"),
        ("systemctl stop mcpfence", "systemctl start mcpfence"),
    ] {
        let mut ending = Session::governed("sockets");
        let mut lasting = Session::governed("pipes");
        let busy = Load::of_allowed_calls(Session::governed("pipes"), LARGE);

        run(off);
        assert_says(
            &exits(2, &mut root("mcpfence status")),
            "`sudo mcpfence on`",
        );
        ending.assert_works_ungoverned();
        lasting.assert_works_ungoverned();
        Session::open().assert_works_ungoverned();
        ending.close();

        run(on);
        lasting.assert_governed();

        run(off);
        lasting.assert_works_ungoverned();
        lasting.close();
        busy.finish().expect("a busy session ended").close();
        wait_for_none(kernel_leftovers);
        run(on);
    }
    assert_eq!(
        (trail.records("off").len(), trail.records("on").len()),
        (2, 2)
    );
    assert_eq!(trail.crashes(), 0);
}

pub fn off_works_while_the_daemon_crashes_in_a_loop() {
    service::enforcing();
    let trail = Trail::from_now();
    let mut session = Session::governed("pipes");
    let config = "/etc/mcpfence/config.toml";
    let settings = fs::read(config).unwrap();
    fs::write(config, "not a setting").unwrap();
    let restarts = || service::property("NRestarts").parse::<u32>().unwrap();
    let before = restarts();
    service::signal(service::pid(), "KILL");
    wait_until("the daemon has failed to start twice", || {
        restarts() > before + 2
    });

    run("mcpfence off");

    session.assert_works_ungoverned();
    wait_until("the loop has ended", || {
        service::property("ActiveState") == "inactive"
    });
    assert_eq!(trail.records("off").len(), 1);
    // Off lasts, as over a reboot or an upgrade.
    fs::write(config, settings).unwrap();
    run("systemctl restart mcpfence");
    Session::open().assert_works_ungoverned();

    run("mcpfence on");
    session.assert_governed();
    session.close();
    trail::assert_chain_verifies();
}

pub fn removal_leaves_sessions_working_and_only_the_trail_behind() {
    service::enforcing();
    let mut sessions = ["pipes", "sockets"].map(Session::governed);
    fs::remove_file(POLICY_FILE).unwrap();

    run("dpkg --purge mcpfence");

    for session in &mut sessions {
        session.assert_works_ungoverned();
    }
    drop(sessions.map(Session::close));
    assert_only_the_trail_is_left();
}

pub fn assert_only_the_trail_is_left() {
    wait_for_none(kernel_leftovers);
    let places = [
        "/etc",
        "/run",
        "/usr/bin",
        "/usr/lib/systemd",
        "/usr/local",
        "/usr/share",
    ];
    wait_for_none(|| host::named_after_us(&places));
    assert!(
        !fs::read_to_string("/etc/group")
            .unwrap()
            .contains("mcpfence")
    );
    assert!(
        !fs::read_to_string("/etc/passwd")
            .unwrap()
            .contains("mcpfence")
    );
    assert_eq!(service::property("LoadState"), "not-found");
    assert!(!Trail::whole().records("call").is_empty());
}
