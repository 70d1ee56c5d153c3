//! Changing the policy of the service.

use std::fs;

use crate::host::{Placed, assert_says, exits, root, run, wait_until};
use crate::service;
use crate::session::{Reply, Session};
use crate::trail::Trail;

pub const EXTRA: &str = "/etc/mcpfence/policy.d/extra.yaml";
pub const MISSPELT: &str = "version: \"1\"\ndefault: allow\ntoosl: {}\n";

pub fn denying(tool: &str) -> String {
    format!("version: \"1\"\ndefault: allow\ntools: {{{tool}: {{action: deny}}}}\n")
}

pub fn a_reload_reaches_open_sessions_and_a_bad_one_changes_nothing() {
    service::enforcing();
    let trail = Trail::from_now();
    let daemon = service::pid();
    let mut session = Session::governed("pipes");

    let extra = Placed::new(EXTRA, &denying("first"));
    run("systemctl reload mcpfence");
    assert_eq!(session.call("first"), Reply::Denied);

    fs::write(EXTRA, MISSPELT).unwrap();
    exits(1, &mut root("systemctl reload mcpfence"));
    assert_says(&service::journal(), "toosl");
    assert_eq!(session.call("first"), Reply::Denied);

    fs::write(EXTRA, denying("second")).unwrap();
    run(&format!("chmod o+w {EXTRA}"));
    exits(1, &mut root("systemctl reload mcpfence"));
    assert_eq!(session.call("second"), Reply::Allowed);

    run(&format!("chmod o-w {EXTRA}"));
    service::signal(daemon, "HUP");
    wait_until("SIGHUP has had its effect", || {
        session.call("second") == Reply::Denied
    });
    assert_eq!(session.call("first"), Reply::Allowed);

    drop(extra);
    run("mcpfence policy reload");
    assert_eq!(session.call("second"), Reply::Allowed);
    assert_eq!(service::pid(), daemon);
    let loads = trail.records("policy");
    let refused: Vec<bool> = loads.iter().map(|load| load["error"].is_string()).collect();
    assert_eq!(refused, [false, true, true, false, false]);
}
