//! A daemon that is killed, or hangs.

use std::thread;
use std::time::{Duration, Instant};

use crate::host::{self, run, stopped_processes, wait_for_none};
use crate::load::{LARGE, Load, SMALL};
use crate::peers::{self, Call};
use crate::service;
use crate::session::{Reply, Session};
use crate::trail::{self, Trail};

const LEASE: Duration = Duration::from_secs(5);
const KILLS: usize = 6;

/// Read from the daemon's source, so that a new step cannot go untested.
pub fn steps(list: &str) -> Vec<&'static str> {
    let source = include_str!("../../../../agent/monitor/src/capture/step.rs");
    let (_, rest) = source.split_once(&format!("const {list}")).unwrap();
    let (names, _) = rest.split_once("];").unwrap();
    names.split('"').skip(1).step_by(2).collect()
}

pub fn a_kill_at_each_step_of_a_splice_harms_no_server() {
    let _instrumented = service::Instrumented::install();
    let trail = Trail::from_now();
    let mut idle = Session::governed("pipes");

    let steps = steps("NAMES");
    // Each daemon is told its step before it starts, so that one start serves for one step.
    let doom_next = |step: &str| {
        run(&format!(
            "systemctl set-environment MCPFENCE_CRASH_AT={step}"
        ))
    };
    doom_next(steps[0]);
    run("systemctl restart mcpfence");

    let mut caught = Vec::new();
    let mut is_committed = false;
    for (index, step) in steps.iter().enumerate() {
        doom_next(steps.get(index + 1).unwrap_or(&""));
        let doomed = service::pid();
        let mut session = Session::on(["pipes", "sockets"][index % 2]);

        let first = session.call("forbidden");

        // Until then the server goes on as if never seen, like any that starts during a gap.
        is_committed |= *step == "committed";
        assert!(
            first == Reply::Denied || !is_committed,
            "a call leaked at {step}"
        );
        service::wait_for_successor(doomed);
        wait_for_none(stopped_processes);
        assert_undisturbed(session.server);
        idle.assert_governed();
        caught.push((session, first));
    }

    let mut recorded = idle.close();
    for (mut session, first) in caught {
        session.assert_governed();
        recorded.extend(&session.close()[usize::from(first == Reply::Allowed)..]);
    }
    trail.assert_records(&recorded);
    assert!(is_committed);
    assert_eq!(trail.crashes(), steps.len());
}

/// The splice blocks a server's signals and traces it for a moment.
fn assert_undisturbed(server: u32) {
    let field = |name| host::process_field(server, name).unwrap();
    assert_eq!(field("TracerPid"), "0");
    assert_eq!(field("SigBlk"), "0000000000000000");
    // Its three streams and its log.
    assert_eq!(host::entries(format!("/proc/{server}/fd")).len(), 4);
}

pub fn kills_under_load_let_no_call_through_unjudged() {
    service::enforcing();
    let trail = Trail::from_now();
    let mut idle = Session::governed("sockets");
    let mut random = fastrand::Rng::with_seed(1);
    let (mut servers, mut closed) = (Vec::new(), 0);

    for _ in 0..KILLS {
        let doomed = service::pid();
        let loads = [("pipes", LARGE), ("sockets", SMALL)]
            .map(|(channel, size)| Load::start(Session::governed(channel), size));
        let mut newcomer = Session::open();
        let first = [Call::new("echo")];
        thread::sleep(Duration::from_millis(random.u64(..300)));
        // Its splice is under way, or nearly, when the signal comes.
        newcomer.send(&first[0]);
        thread::sleep(Duration::from_millis(random.u64(..50)));

        service::signal(doomed, "KILL");
        service::wait_for_successor(doomed);

        idle.assert_governed();
        if newcomer.receive(&first).is_some() {
            newcomer.assert_governed();
            assert_undisturbed(newcomer.server);
            newcomer.close();
        }
        for load in loads {
            servers.push(load.server());
            match load.finish() {
                Some(session) => drop(session.close()),
                None => closed += 1,
            }
        }
        wait_for_none(stopped_processes);
    }

    let received = servers
        .iter()
        .flat_map(|server| peers::received_by(*server));
    let received: Vec<_> = received.map(|id| (id, Reply::Allowed)).collect();
    trail.assert_records(&[&received[..], &idle.close()].concat());
    assert_eq!(trail.crashes(), KILLS);
    trail::assert_chain_verifies();
    let (calls, busy) = (received.len(), servers.len());
    println!(
        "        {KILLS} kills, {calls} calls run; {closed} of {busy} busy sessions were closed"
    );
}

pub fn a_hung_daemon_holds_no_server_past_its_lease() {
    service::enforcing();
    let trail = Trail::from_now();
    let mut idle = Session::governed("pipes");
    let (mut early, mut late) = (Session::open(), Session::open());
    let hung = service::pid();

    service::signal(hung, "STOP");
    let start = Instant::now();
    let held = [Call::new("echo")];
    early.send(&held[0]);
    thread::sleep(LEASE);

    assert_eq!(late.call("forbidden"), Reply::Allowed);
    let state = host::process_field(hung, "State");
    assert_eq!(
        state.as_deref(),
        Some("T (stopped)"),
        "the reply waited for the watchdog"
    );
    assert_eq!(early.receive(&held), Some(vec![Reply::Allowed]));
    println!(
        "        a server held as the daemon hung went on after {:.0?}",
        start.elapsed()
    );

    service::wait_for_successor(hung);
    for session in [&mut idle, &mut early, &mut late] {
        session.assert_governed();
    }
    wait_for_none(stopped_processes);
    assert_eq!(trail.crashes(), 1);
}
