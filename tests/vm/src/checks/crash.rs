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
const KILLS: usize = 8;

/// Read from the daemon's source, so that a new step cannot go untested.
fn steps() -> Vec<&'static str> {
    let source = include_str!("../../../../agent/src/capture/step.rs");
    let (_, rest) = source.split_once("const NAMES").unwrap();
    let (names, _) = rest.split_once("];").unwrap();
    names.split('"').skip(1).step_by(2).collect()
}

pub fn a_kill_at_each_step_of_a_splice_harms_no_server() {
    service::enforcing();
    let trail = Trail::from_now();
    let mut idle = Session::governed("pipes");

    for (step, channel) in steps()
        .into_iter()
        .zip(["pipes", "sockets"].into_iter().cycle())
    {
        run(&format!(
            "systemctl set-environment MCPFENCE_CRASH_AT={step}"
        ));
        run("systemctl restart mcpfence");
        run("systemctl unset-environment MCPFENCE_CRASH_AT");
        let doomed = service::pid();

        let mut caught = Session::on(channel);
        // Early in a splice nothing is in place yet, and the server goes on as if never seen.
        let first = caught.call("forbidden");
        println!("        killed at {step}: the first call was {first:?}");
        service::wait_for_successor(doomed);

        caught.assert_governed();
        idle.assert_governed();
        assert_undisturbed(caught.server);
        wait_for_none(stopped_processes);
        let replies = caught.close();
        trail.assert_records(&replies[usize::from(first == Reply::Allowed)..]);
    }

    assert_eq!(trail.crashes(), steps().len());
    trail.assert_records(&idle.close());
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
