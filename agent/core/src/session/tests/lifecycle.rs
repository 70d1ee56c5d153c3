//! Joining a session late, saving it and ending it.

use super::rig::*;
use crate::judge::Outcome::*;
use crate::session::conversation::MAX_OPEN;
use crate::session::{Limits, StdioSession};

fn adopted() -> Rig {
    Rig::of(StdioSession::new(Limits::default(), true))
}

#[test]
fn an_adopted_server_may_be_mid_reply_so_a_denial_waits_for_its_line_end() {
    let mut rig = adopted();
    assert_eq!(rig.client(call("1", "forbidden")).delivered(), "");
    assert!(rig.session.awaits_boundary());
    assert_eq!(rig.server("xx").delivered(), "xx");
    rig.session.assume_boundary(&mut rig.out);
    assert_eq!(rig.delivered(), "");
    assert!(
        rig.server("\"}\n")
            .delivered()
            .starts_with("\"}\n{\"jsonrpc\"")
    );
}

#[test]
fn a_silent_adopted_server_is_taken_to_be_between_lines() {
    let mut rig = adopted();
    rig.client(call("1", "forbidden"));
    rig.session.assume_boundary(&mut rig.out);
    assert_eq!(rig.answer()["id"], 1);
}

#[test]
fn the_rest_of_a_skipped_line_passes_and_the_next_is_judged() {
    let mut rig = Rig::new();
    rig.session.skip_line();
    assert!(rig.client("the ").session.partial_line());
    assert!(
        !rig.client(format!("rest\n{}", call("1", "forbidden")))
            .session
            .partial_line()
    );
    assert_eq!(rig.forwarded(), "the rest\n");
    assert_eq!((rig.judge.calls.len(), rig.judge.refusals.len()), (1, 0));
}

#[test]
fn a_shed_line_is_refused_under_its_id() {
    let line = call("5", "a");
    let mut rig = Rig::new();
    rig.client(&line[..30]);
    rig.session.shed(&mut rig.judge, &mut rig.out);
    assert_eq!(rig.session.buffered(), 0);
    assert_eq!(rig.client(&line[30..]).answer()["id"], 5);
    assert_eq!(rig.forwarded(), "");
}

#[test]
fn open_calls_are_bounded_and_each_ends_once() {
    let mut rig = Rig::new();
    for id in 0..=MAX_OPEN {
        rig.client(call(&id.to_string(), "a"));
    }
    assert_eq!(rig.judge.outcomes, [(0, Unanswered)]);
    rig.session.close(&mut rig.judge);
    assert!(
        rig.judge
            .outcomes
            .iter()
            .map(|(seq, _)| *seq)
            .eq(0..=MAX_OPEN as u64)
    );
}

#[test]
fn after_a_crash_a_list_that_was_asked_for_earlier_is_still_filtered() {
    let mut rig = Rig::of(StdioSession::recovered(Limits::default()));
    rig.server(result("1", r#"{"tools":[{"name":"hidden"}]}"#));
    assert_eq!(rig.delivered(), result("1", r#"{"tools":[]}"#));
}

#[test]
fn switching_off_gives_up_the_bytes_held_in_both_directions() {
    let mut rig = Rig::new();
    rig.client(request("1", "tools/list", "{}")).forwarded();
    rig.client("{\"meth").server("{\"resu");
    let Rig {
        session,
        mut judge,
        mut out,
    } = rig;
    session.into_passthrough(&mut judge, &mut out);
    assert_eq!(
        (&out.to_server[..], &out.to_client[..]),
        (&b"{\"meth"[..], &b"{\"resu"[..])
    );
}

#[test]
fn a_saved_buffer_takes_about_its_own_size() {
    let mut rig = Rig::new();
    rig.client(&"é".repeat(50_000).as_bytes()[..99_999]);
    assert!(serde_json::to_vec(&rig.session).unwrap().len() < 101_000);
}

/// The fixture has an open call, half of the call `2`, half of a list and no more.
#[test]
fn a_session_saved_in_format_1_carries_on() {
    let saved = include_str!("session-v1.json");
    let mut rig = Rig::of(serde_json::from_str(saved).unwrap());
    rig.client(&call("2", "b")[20..])
        .server("dden\"}]},\"jsonrpc\":\"2.0\",\"id\":3}\n");
    assert_eq!(rig.forwarded(), call("2", "b"));
    assert_eq!(rig.delivered(), result("3", r#"{"tools":[]}"#));
    assert_eq!(rig.server(result("1", "{}")).judge.outcomes, [(0, Ok)]);

    let newer = saved.replace(r#""version":1"#, r#""version":2"#);
    let error = serde_json::from_str::<StdioSession>(&newer).unwrap_err();
    assert!(error.to_string().contains("saved in format 2"));
}
