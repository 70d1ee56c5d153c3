//! Restarts and upgrades under open sessions.

use crate::host::{run, wait_until};
use crate::load::{LARGE, Load, SMALL};
use crate::peers::Call;
use crate::service;
use crate::session::{Reply, Session};
use crate::trail::{self, Trail};

/// The `max` of both limits in the policy.
const LIMIT: usize = 30;

pub fn twenty_restarts_and_an_upgrade_lose_nothing() {
    service::enforcing();
    let trail = Trail::from_now();
    let loads = [("pipes", LARGE), ("sockets", SMALL)]
        .map(|(channel, size)| Load::start(Session::governed(channel), size));
    let mut counted = Session::governed("sockets");
    let mut spent = 0;

    let restarts = ["systemctl restart mcpfence"; 10];
    for command in [&restarts[..], &["dpkg --install upgrade.deb"], &restarts].concat() {
        run(command);
        for _ in 0..2 {
            let expected = if spent < LIMIT {
                Reply::Allowed
            } else {
                Reply::Denied
            };
            let calls = ["per_user", "per_session"].map(Call::new);
            assert_eq!(
                counted.exchange(&calls),
                Some(vec![expected; 2]),
                "after {spent} of each"
            );
            spent += 1;
        }
    }

    let mut replies = counted.close();
    for load in loads {
        replies.extend(load.finish().expect("a session ended").close());
    }
    trail.assert_records(&replies);
    assert_eq!(trail.calls().len(), replies.len());
    assert_eq!(trail.records("start").len(), 21);
    assert_eq!(trail.crashes(), 0);
    trail::assert_chain_verifies();
    wait_until("the store is empty", || {
        service::property("NFileDescriptorStore") == "0"
    });
    println!("        {} calls over 21 restarts", replies.len());
}
