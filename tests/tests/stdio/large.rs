//! Large calls and lists: whose thread they take, and how much memory.

use std::sync::Mutex;

use mcpfence_tests::*;

use crate::framing::call_of_size;
use crate::rig::*;

const SESSIONS: usize = 8;
const MESSAGE_BYTES: usize = 7 << 20;
/// `memory_per_user`, and 1 MiB for each session.
const BOUND_MIB: u64 = 32 + SESSIONS as u64;

fn with_small_budget() -> Rig {
    let config = "[capture]\nmemory_per_user = '32MiB'\nmax_message_size = '8MiB'";
    Rig::with(|daemon| daemon.policy(POLICY).config(config))
}

/// Runs `job` in many sessions of one user at once, and returns the daemon's peak growth.
fn growth_in_sessions(rig: &Rig, server: &Server, job: impl Fn(&mut Session) + Sync) -> u64 {
    let sessions = [(); SESSIONS].map(|()| Mutex::new(rig.connect(server).initialize()));
    rig.daemon.peak_growth_mib(|| {
        parallel(SESSIONS, |n| job(&mut sessions[n].lock().unwrap()));
    })
}

#[test]
fn calls_that_exceed_the_budget_together_all_pass_within_it() {
    let rig = with_small_budget();
    let request = call_of_size(1, MESSAGE_BYTES) + "\n";
    let growth = growth_in_sessions(&rig, &rig.sandbox.fixture(), |session| {
        session.write(&request);
        session.receive().allowed();
    });
    assert!(growth <= BOUND_MIB, "it grew by {growth} MiB");
}

#[test]
fn lists_that_exceed_the_budget_together_are_all_filtered_within_it() {
    let rig = with_small_budget();
    let server = rig.sandbox.fixture();
    let large = json!({"name": "large", "description": "x".repeat(MESSAGE_BYTES)});
    server.set_tools(&[json!({"name": "hidden"}), large]);
    let growth = growth_in_sessions(&rig, &server, |session| {
        assert_eq!(session.tools(), ["large"]);
    });
    assert!(growth <= BOUND_MIB, "it grew by {growth} MiB");
}

#[test]
fn a_list_for_which_no_memory_comes_free_ends_its_session_and_does_not_pass_unfiltered() {
    let rig = with_small_budget();
    let server = rig.sandbox.fixture();
    server.set_tools(&[json!({"name": "hidden", "description": "x".repeat(MESSAGE_BYTES)})]);
    let [mut unfinished, mut lister] = [(); 2].map(|()| rig.connect(&server).initialize());
    unfinished.write(call_of_size(1, MESSAGE_BYTES));
    lister.send(&request(1, "tools/list", json!({})));
    assert!(lister.output.rest().is_empty());
    unfinished.write("\n");
    unfinished.receive().allowed();
}

#[test]
fn a_long_list_is_not_inspected_on_the_thread_of_the_user_s_other_sessions() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut session = rig.connect(&server).initialize();
    rig.daemon.assert_done_by_workers(|round| {
        server.set_tools(&new_tools(round, 200));
        assert_eq!(session.tools().len(), 200);
    });
}

#[test]
fn a_long_batch_is_not_judged_on_the_thread_of_the_user_s_other_sessions() {
    let rig = Rig::new();
    let mut session = rig.connect(&rig.sandbox.fixture()).initialize();
    let batch = line(&Value::from_iter((0..1000).map(forbidden)));
    rig.daemon.assert_done_by_workers(|_| {
        session.write(&batch);
        assert_eq!(session.receive().0.as_array().unwrap().len(), 1000);
    });
}
