use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::terminal::Terminal;
use crate::{REFUNDS_NEED_APPROVAL, assert_shows};

#[test]
fn calls_limits_and_approvals_appear_live_and_keys_decide() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(REFUNDS_NEED_APPROVAL).start();
    let terminal = Terminal::top(&sandbox, &daemon, ROOT, 80, 24);
    terminal.shows(&["Sessions: 0", "q quit"]);

    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.named_fixture("shop"))
        .initialize();
    for _ in 0..4 {
        session.call("add_note", json!({})).allowed();
    }
    session.call("delete_shop", json!({})).denied();
    session.call("refund", json!({"order": 1})).denied();
    session.call("refund", json!({"order": 2})).denied();
    terminal.shows(&[
        "Sessions: 1",
        "4/5",
        "deny user-a",
        "shop delete_shop",
        r#"refund {"order":2}"#,
    ]);

    terminal.press(&["a"]);
    terminal.shows(&["Approve this call?", r#""order": 1"#]);
    terminal.press(&["y"]);
    terminal.shows(&["is approved", "Waiting for approval: 1"]);
    terminal.press(&["r"]);
    terminal.shows(&["Reject this call?", r#""order": 2"#]);
    terminal.press(&["y"]);
    terminal.shows(&["is rejected"]);
    session.call("refund", json!({"order": 1})).allowed();
    session.call("refund", json!({"order": 2})).denied();

    terminal.tmux(&["resize-window", "-x", "160", "-y", "40"]);
    terminal.shows(&["CLIENT", "policy#/tools/delete_shop/action"]);
    terminal.press(&["q"]);
    terminal.shows(&["exit 0 echo"]);
}

#[test]
fn a_user_sees_only_their_own_calls_and_cannot_approve_them() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(REFUNDS_NEED_APPROVAL).start();
    let [mut own, mut other] =
        [USER_A, USER_B].map(|user| sandbox.user(user).connect(&sandbox.fixture()).initialize());
    other.call("refund", json!({})).denied();
    own.call("refund", json!({})).denied();

    let terminal = Terminal::top(&sandbox, &daemon, USER_A, 120, 30);
    assert!(!terminal.shows(&["pending user-a"]).contains("user-b"));
    terminal.press(&["a", "y"]);
    terminal.shows(&["your own"]);
    own.call("refund", json!({})).denied();
}

#[test]
fn the_view_outlasts_a_restart_of_the_daemon_and_repeats_no_call() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().start();
    let call = |tool| {
        let mut session = sandbox
            .user(USER_A)
            .connect(&sandbox.fixture())
            .initialize();
        session.call(tool, json!({})).allowed();
        session.finish();
    };
    let terminal = Terminal::top(&sandbox, &daemon, ROOT, 80, 24);
    call("before_it");
    terminal.shows(&["before_it"]);
    daemon.stop();
    terminal.shows(&["Reconnecting"]);
    daemon.start();
    call("after_it");
    assert_eq!(
        terminal
            .shows(&["after_it", "observing only"])
            .matches("before_it")
            .count(),
        1
    );
}

#[test]
fn without_a_terminal_it_says_what_to_use_instead() {
    assert_shows(
        &crate::offline(&Sandbox::new(), &["top"]).exits(2).stderr,
        &["audit --follow"],
    );
}

#[test]
fn it_ends_when_its_terminal_is_gone() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let terminal = Terminal::top(&sandbox, &daemon, ROOT, 80, 24);
    terminal.shows(&["q quit"]);
    let top = pid_of_top(&terminal);
    terminal.tmux(&["kill-server"]);
    wait_until("top to end", || !process::is_alive(top));
}

fn pid_of_top(terminal: &Terminal) -> u32 {
    let shell = terminal.tmux(&["display-message", "-p", "#{pane_pid}"]);
    let children = format!("/proc/{0}/task/{0}/children", shell.trim());
    std::fs::read_to_string(children)
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn a_signal_that_ends_it_leaves_the_terminal_as_it_was() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    // Each user has a tmux of their own.
    for (signal, user) in [
        (Signal::SIGTERM, ROOT),
        (Signal::SIGINT, USER_A),
        (Signal::SIGQUIT, USER_B),
        (Signal::SIGUSR1, USER_AUDITOR),
    ] {
        let terminal = Terminal::top(&sandbox, &daemon, user, 80, 24);
        terminal.shows(&["q quit"]);
        process::signal(pid_of_top(&terminal), signal);
        terminal.shows(&[&format!("exit {} echo", 128 + signal as i32)]);
        let modes = terminal.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]);
        assert_eq!(modes, "0 1\n", "{signal}");
    }
}

#[test]
fn it_carries_on_after_a_signal_that_it_was_told_to_ignore() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let terminal = Terminal::top(&sandbox, &daemon, ROOT, 80, 24);
    terminal.shows(&["Sessions: 0"]);
    process::signal(pid_of_top(&terminal), Signal::SIGHUP);
    let _session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    terminal.shows(&["Sessions: 1"]);
    terminal.press(&["q"]);
    terminal.shows(&["exit 0 echo"]);
}

#[test]
fn a_hosted_server_appears_as_seen_and_not_inspected() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .config("[hosted]\nknown = ['mcp.vendor.test']")
        .start();
    let terminal = Terminal::top(&sandbox, &daemon, ROOT, 80, 24);
    assert!(!terminal.shows(&["Sessions: 0"]).contains("hosted"));
    let script = "python3 peers/python/hello.py whole mcp.vendor.test";
    sandbox.user(USER_A).sh(script).success();
    terminal.shows(&["1 hosted, seen and not inspected: url:mcp.vendor.test (user-a)"]);
}
