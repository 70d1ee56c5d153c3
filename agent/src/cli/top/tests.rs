use jiff::Timestamp;
use mcpfence_core::record::{CallRecord, Party, Verdict};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use serde_json::{Value, from_value, json};

use super::draw;
use super::feed::{MAX_CALLS, RecordedCall, Snapshot, Update};
use super::state::{Choice, KeyAction, Screen};
use crate::judge::ApprovalView;

const HOSTILE: &str = "\x1b[2J\x1b]0;x\x07\u{9b}1m\r\n\u{202e}";
const START: Timestamp = Timestamp::UNIX_EPOCH;

fn approval(id: &str, tool: &str, arguments: &Value) -> ApprovalView {
    from_value(json!({
        "id": id, "state": "pending", "user": "alice", "server": "npm:pay", "kind": "tool",
        "tool": tool, "arguments": arguments.to_string(), "rule": "pay#/default", "reason": "",
        "approvers": [], "requested": START, "expires": START,
    }))
    .unwrap()
}

fn waiting(approvals: Vec<ApprovalView>) -> Snapshot {
    Snapshot {
        approvals,
        ..Snapshot::default()
    }
}

fn calls(tool: &str, verdict: Verdict, count: usize) -> Update {
    let call = |_| RecordedCall {
        seq: 7,
        time: START,
        effect: None,
        record: CallRecord {
            party: Party {
                user: Some("alice".into()),
                server: Some("npm:pay".into()),
                ..Party::default()
            },
            tool: tool.into(),
            verdict,
            ..CallRecord::default()
        },
    };
    Update::Calls((0..count).map(call).collect())
}

/// Every panel has rows, with `text` wherever a client or a server chooses it.
fn full(text: &str) -> Screen {
    let session = json!({
        "id": "s", "user": text, "server": text, "transport": "stdio", "coverage": "enforced", "files": [],
        "started": START, "adopted": false, "client_name": text, "calls": 3, "denied": 1, "grade": "D",
    });
    let limit = json!({
        "rule": text, "counter": text, "scope": "grant", "user": text, "enforced": true,
        "window_seconds": 60, "used": "27", "max": "30", "share": 0.9,
    });
    let mut state = Screen::new(Snapshot {
        sessions: vec![from_value(session).unwrap(); 30],
        limits: vec![from_value(limit).unwrap(); 30],
        ..waiting(vec![approval("a1", text, &json!({text: text})); 30])
    });
    state.update(calls(text, Verdict::Deny, 30));
    state
}

fn screen(state: &mut Screen, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    let now = Timestamp::from_second(1).unwrap();
    terminal
        .draw(|frame| draw::screen(frame, state, now))
        .unwrap();
    terminal
        .backend()
        .buffer()
        .content
        .iter()
        .map(|cell| cell.symbol())
        .collect()
}

fn press(state: &mut Screen, keys: &str) -> Option<KeyAction> {
    let code = |key| match key {
        '\t' => KeyCode::Tab,
        '\n' => KeyCode::Enter,
        '$' => KeyCode::End,
        key => KeyCode::Char(key),
    };
    keys.chars()
        .filter_map(|key| state.press(code(key).into()))
        .last()
}

#[test]
fn all_four_panels_and_every_key_fit_in_80_by_24() {
    let shown = screen(&mut full("fetch"), 80, 24);
    for part in [
        "Sessions: 30",
        "27/30",
        " D ",
        r#"{"fetch":"fetch"}"#,
        "deny",
        "3.0 calls/s",
        "q quit",
    ] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
}

#[test]
fn an_effect_is_shown_beside_its_call_as_text() {
    let mut state = Screen::new(Snapshot::default());
    state.update(calls("add", Verdict::Allow, 1));
    let effect = json!({"call": 7, "programs": [format!("/bin/{HOSTILE}")]});
    state.update(Update::Effects(vec![from_value(effect).unwrap()]));
    let shown = screen(&mut state, 240, 40);
    assert!(shown.contains(r"run /bin/\u{1b}[2J"), "{shown}");
}

#[test]
fn escape_sequences_are_text_in_every_panel_and_dialog() {
    let mut state = full(HOSTILE);
    for keys in ["", "\n", "q\t\n", "q\t\n", "q\t\n"] {
        press(&mut state, keys);
        let shown = screen(&mut state, 240, 40);
        assert!(shown.contains(r"\u{1b}[2J"), "{shown}");
        assert!(
            !shown.contains(|c: char| c.is_control() || c == '\u{202e}'),
            "{shown:?}"
        );
    }
}

#[test]
fn the_smallest_screens_are_drawn_without_a_panic() {
    let mut state = full(&"語x".repeat(50));
    for keys in ["$", "a$"] {
        press(&mut state, keys);
        for (width, height) in (0..30)
            .step_by(3)
            .flat_map(|width| (0..14).map(move |height| (width, height)))
        {
            assert!(
                screen(&mut state, width, height).chars().count() <= usize::from(width * height)
            );
        }
    }
}

#[test]
fn a_decision_needs_a_yes_and_is_about_the_call_that_was_shown() {
    let [first, second, third] = ["a1", "a2", "a3"].map(|id| approval(id, "pay", &json!({})));
    let mut state = Screen::new(waiting(vec![first, second, third.clone()]));
    assert_eq!(press(&mut state, "yaa\nny"), None);

    assert_eq!(press(&mut state, "ja"), None);
    state.update(Update::Snapshot(Box::new(waiting(vec![third]))));
    assert_eq!(
        press(&mut state, "y"),
        Some(KeyAction::Decide(Choice::Approve, "a2".into()))
    );
    assert_eq!(
        press(&mut state, "ry"),
        Some(KeyAction::Decide(Choice::Reject, "a3".into()))
    );
}

#[test]
fn an_approver_is_told_of_arguments_below_the_fold_and_can_reach_them() {
    let arguments = json!({"memo": " ".repeat(5000), "to": "mallory"});
    let mut state = Screen::new(waiting(vec![approval("a1", "pay", &arguments)]));
    press(&mut state, "a");
    assert!(screen(&mut state, 80, 24).contains("more lines"));
    press(&mut state, "$");
    let shown = screen(&mut state, 80, 24);
    assert!(shown.contains(r#""to": "mallory""#) && !shown.contains("more line"));
}

#[test]
fn a_pause_holds_the_calls_back_and_loses_none() {
    let mut state = Screen::new(Snapshot::default());
    press(&mut state, "p");
    state.update(calls("older", Verdict::Allow, 1));
    state.update(calls("newer", Verdict::Deny, 1));
    assert!(screen(&mut state, 80, 24).contains("paused, 2 new"));
    let tools = |state: &Screen| {
        state
            .calls()
            .map(|call| call.record.tool.clone())
            .collect::<Vec<_>>()
    };
    assert!(tools(&state).is_empty());
    press(&mut state, "p");
    assert_eq!(tools(&state), ["newer", "older"]);
    press(&mut state, "d");
    assert_eq!(tools(&state), ["newer"]);
}

#[test]
fn a_flood_of_calls_is_counted_and_not_kept() {
    let mut state = Screen::new(Snapshot::default());
    state.update(calls("loop", Verdict::Allow, 5 * MAX_CALLS));
    assert_eq!(state.calls().count(), MAX_CALLS);
    assert!(screen(&mut state, 80, 24).contains("500.0 calls/s"));
}
