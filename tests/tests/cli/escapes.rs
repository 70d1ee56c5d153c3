//! Text from the wire stays text.

use mcpfence_tests::*;

use crate::terminal::Terminal;
use crate::{fields, tool};

/// Sets the title, clears the screen, colours by an 8-bit code, overwrites the line, and reverses it.
const HOSTILE: &str = "\x1b]2;owned\x07\x1b[2J\u{9b}31m\r\u{202e}\x7f";

const POLICY: &str = r#"
version: "1"
default: allow
all_tools:
  approval_if: [{conditions: [{path: args.text, op: neq, value: plain}]}]
"#;

#[track_caller]
fn assert_plain(text: &str) {
    let acts =
        |character: char| (character.is_control() && character != '\n') || character == '\u{202e}';
    assert!(
        text.contains("]2;owned") && !text.contains(acts),
        "{text:?}"
    );
}

/// Leaves a changed definition and two calls that wait for approval.
fn attack(sandbox: &Sandbox) -> Session {
    let server = sandbox.fixture();
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    for description in ["", HOSTILE] {
        server.set_tools(&[tool(HOSTILE, description)]);
        session.tools();
    }
    for number in 0..2 {
        session
            .call(HOSTILE, json!({"text": HOSTILE, HOSTILE: number}))
            .denied();
    }
    session
}

#[test]
fn no_command_passes_an_escape_sequence_on() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    let _session = attack(&sandbox);
    let _named = sandbox
        .user(USER_A)
        .connect(&sandbox.named_fixture(HOSTILE))
        .initialize();
    sandbox.write("policy.yaml", POLICY);
    sandbox.write("closed.yaml", "version: \"1\"\ndefault: deny\n");
    // Policy and test files may hold these two only as escapes.
    let spelled = |value: Value| {
        value
            .to_string()
            .replace('\u{9b}', r"\u009b")
            .replace('\x7f', r"\u007f")
    };
    sandbox.write(
        "broken.yaml",
        format!("{POLICY}{}: 1", spelled(json!(HOSTILE))),
    );
    sandbox.write(
        "tools.json",
        json!({"tools": [tool(HOSTILE, HOSTILE)]}).to_string(),
    );
    let case = json!({"tool": HOSTILE, "args": {"text": HOSTILE}, "expect": "allow"});
    sandbox.write(
        "tests.json",
        spelled(json!({"policy": "policy.yaml", "tests": [case]})),
    );
    let seq = daemon.trail().records("call")[0]["seq"].to_string();
    let ids = fields(&daemon.cli(&["approvals", "--json"]).rows(), &["id"]);

    let show = |args: &[&str]| {
        let finished = run(sandbox
            .outside(ROOT)
            .command("mcpfence")
            .args(args)
            .env("MCPFENCE_SOCKET", &daemon.setup.socket));
        println!("{args:?}");
        assert_plain(&(finished.stdout + &finished.stderr));
    };
    for args in [
        &["servers"][..],
        &["tools"],
        &["tools", "--from", "tools.json"],
        &["approvals"],
        &["approvals", &ids[0]],
        &["policy", "check", "broken.yaml"],
        &[
            "policy",
            "explain",
            "--policy",
            "policy.yaml",
            "--record",
            &seq,
        ],
        &["policy", "replay", "closed.yaml"],
        &["policy", "test", "tests.json"],
    ] {
        show(args);
        show(&[args, &["--json"]].concat());
    }
    show(&["policy", "suggest"]);
    show(&["tools", "accept"]);
    show(&["approve", &ids[0]]);
    show(&["reject", &ids[1]]);
}

#[test]
fn top_shows_escape_sequences_as_text() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    let _session = attack(&sandbox);
    let terminal = Terminal::top(&sandbox, &daemon, ROOT, 200, 30);
    let escaped = r"\u{1b}]2;owned\u{7}\u{1b}[2J";
    assert_plain(&terminal.shows(&["Sessions: 1", "pending user-a", escaped]));
    terminal.press(&["a"]);
    assert_plain(&terminal.shows(&["Approve this call?", escaped]));
    terminal.press(&["y"]);
    assert_plain(&terminal.shows(&[&format!("is approved: {escaped}")]));
    assert!(
        !terminal
            .tmux(&["display-message", "-p", "#{pane_title}"])
            .contains("owned")
    );
}
