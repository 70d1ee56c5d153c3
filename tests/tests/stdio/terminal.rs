//! An interactive shell takes a stopped job for Ctrl-Z, so its jobs must get no stop signal.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

use mcpfence_tests::*;
use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

use crate::rig::*;

struct Terminal {
    path: String,
    keyboard: File,
    screen: Lines,
    /// Keeps the terminal from hanging up between programs.
    _device: File,
}

impl Terminal {
    fn open(user: User) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let path = ptsname_r(&master).unwrap();
        std::os::unix::fs::chown(&path, Some(user.uid), None).unwrap();
        let keyboard = File::from(OwnedFd::from(master));
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        Self {
            _device: nix::fcntl::open(&*path, flags, nix::sys::stat::Mode::empty())
                .unwrap()
                .into(),
            screen: Lines::new(keyboard.try_clone().unwrap()),
            keyboard,
            path,
        }
    }

    /// What the screen shows up to a line that is just `end`.
    fn shown_until_end(&mut self) -> String {
        let lines = std::iter::from_fn(|| self.screen.line());
        let lines = lines.map(|line| String::from_utf8(line).unwrap());
        lines.take_while(|line| line != "end\r\n").collect()
    }
}

/// Types a line at an interactive bash, `RACES` times, and returns what it showed each time.
fn type_repeatedly(actor: &Actor, command: &str) -> Vec<String> {
    let mut terminal = Terminal::open(actor.user);
    let shell =
        r#"exec <>"$0" >&0 2>&0; stty -echo; echo end; PS1= exec bash --norc --noediting -i"#;
    let mut bash = actor.command("setsid");
    let mut bash = bash
        .args(["sh", "-c", shell, &terminal.path])
        .spawn()
        .unwrap();
    terminal.shown_until_end();
    let type_once = |_| {
        write!(terminal.keyboard, "{command}\necho $?; jobs; echo end\n").unwrap();
        terminal.shown_until_end()
    };
    let shown = (0..RACES).map(type_once).collect();
    writeln!(terminal.keyboard, "exit").unwrap();
    assert!(wait_for("bash to end", || bash.try_wait().unwrap()).success());
    shown
}

#[test]
fn a_typed_pipeline_over_mcp_messages_is_not_stopped() {
    let rig = Rig::with(|daemon| daemon.policy(DENY_ALL));
    rig.sandbox
        .write("calls.jsonl", line(&initialize(0)) + &line(&forbidden(1)));
    let pipeline = "cat calls.jsonl | grep jsonrpc | sort";
    let expected = type_repeatedly(&rig.sandbox.outside(USER_A), pipeline);
    assert!(expected[0].contains("forbidden") && !expected[0].contains("job control"));
    assert_eq!(
        type_repeatedly(&rig.sandbox.user(USER_A), pipeline),
        expected
    );
}

#[test]
fn a_server_started_by_an_interactive_shell_is_spliced_without_a_stop() {
    let rig = Rig::new();
    let fixture = rig.sandbox.fixture();
    let mut terminal = Terminal::open(USER_A);
    let job = format!(
        "{}; status=$?; echo end >&2; exit $status",
        fixture.shell_words()
    );
    let shell = r#"exec 2<>"$0"; exec bash --norc -ic "$1""#;
    let server = rig
        .sandbox
        .server(&["setsid", "sh", "-c", shell, &terminal.path, &job]);
    let mut leaks = 0;
    for round in 0..RACES {
        let mut session = rig.client.connect(&server, CHANNELS[round % 2]);
        leaks += u64::from(!session.exchange(&forbidden(1)).is_denied());
        wait_until("the splice", || rig.count("/sessions") == 1);
        assert_caught(session);
        assert_eq!(terminal.shown_until_end(), "");
        assert_eq!(terminal.screen.line().unwrap(), b"exit\r\n");
        wait_until("the session to end", || rig.count("/sessions") == 0);
    }
    assert_eq!(fixture.calls_of("forbidden") as u64, leaks);
    wait_until("the escapes to be counted", || {
        rig.misses("escaped") >= leaks
    });
    assert_eq!(rig.misses("escaped"), leaks);
}
