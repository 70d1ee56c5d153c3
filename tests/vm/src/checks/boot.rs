//! One check in two halves, with a reboot between them.

use std::fs;

use super::policy::{EXTRA, MISSPELT};
use crate::host::{PEERS, assert_says, exists, exits, root, run, wait_until};
use crate::peers::Call;
use crate::service;
use crate::session::Session;
use crate::trail::{self, Trail};

/// Earlier checks kill the daemon on purpose, so the trail may have crashes before the shutdown.
const EARLIER_CRASHES: &str = "/var/lib/earlier-crashes";

pub fn a_session_is_open_and_a_policy_is_bad_at_shutdown() {
    service::enforcing();
    let trail = Trail::from_now();
    let call = Call::new("echo");
    let agent = format!("(echo {}; sleep 1d) | {PEERS} client pipes", call.order());
    exits(0, root("systemd-run --uid alice sh -c").arg(agent));
    wait_until("the session is governed", || {
        trail.calls().contains_key(&call.id)
    });
    fs::write(EARLIER_CRASHES, Trail::whole().crashes().to_string()).unwrap();
    fs::write(EXTRA, MISSPELT).unwrap();
}

pub fn is_prepared() -> bool {
    exists(EXTRA)
}

pub fn the_last_good_policy_is_enforced_from_boot() {
    assert_eq!(service::property("ActiveState"), "active");
    Session::governed("pipes").close();
    assert_says(&exits(1, &mut root("mcpfence status")), "extra.yaml");
    assert_says(&service::journal(), "toosl");

    let earlier = fs::read_to_string(EARLIER_CRASHES).unwrap();
    assert_eq!(Trail::whole().crashes().to_string(), earlier);
    trail::assert_chain_verifies();
    fs::remove_file(EXTRA).unwrap();
    run("systemctl reload mcpfence");
}
