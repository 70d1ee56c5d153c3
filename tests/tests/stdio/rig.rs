//! What most tests here start from.

use mcpfence_tests::fixture::Options;
use mcpfence_tests::*;

/// How often each race is run.
pub const RACES: usize = 200;

pub const CHANNELS: [Channel; 3] = [Channel::Pipes, Channel::Sockets, Channel::OneSocket];

pub const POLICY: &str = r#"
version: "1"
default: allow
hide: ["hidden*"]
tools:
  forbidden: { action: deny, reason: Not here. }
"#;

pub const DENY_ALL: &str = "{ version: '1', default: deny }";

pub struct Rig {
    pub daemon: Daemon,
    pub sandbox: Sandbox,
    /// An ordinary user's client in the scope.
    pub client: Client,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|daemon| daemon.policy(POLICY))
    }

    pub fn with(describe: impl FnOnce(DaemonBuilder) -> DaemonBuilder) -> Self {
        let sandbox = Sandbox::new();
        Self {
            daemon: describe(sandbox.daemon()).start(),
            client: sandbox.user(USER_A).client(),
            sandbox,
        }
    }

    #[track_caller]
    pub fn connect(&self, server: &Server) -> Session {
        self.client.connect(server, Channel::Pipes)
    }

    /// Over each kind of channel in turn.
    #[track_caller]
    pub fn connect_for_round(&self, server: &Server, round: usize) -> Session {
        self.client
            .connect(server, CHANNELS[round % CHANNELS.len()])
    }

    /// A count from `status`, by JSON pointer.
    #[track_caller]
    pub fn count(&self, pointer: &str) -> u64 {
        let status = self.daemon.status();
        let count = status.pointer(pointer).and_then(Value::as_u64);
        count.unwrap_or_else(|| panic!("no {pointer} in {status}"))
    }

    pub fn holds(&self) -> u64 {
        self.count("/capture/holds")
    }

    pub fn misses(&self, reason: &str) -> u64 {
        let count = &self.daemon.status()["misses"][reason];
        count.as_u64().unwrap_or(0)
    }

    /// Waits for a miss to be both recorded and counted, and returns its record.
    #[track_caller]
    pub fn wait_for_miss(&self, reason: &str) -> Value {
        wait_until(&format!("status to count {reason}"), || {
            self.misses(reason) > 0
        });
        wait_for(&format!("a record of {reason}"), || {
            let misses = self.daemon.trail().records("miss");
            misses.into_iter().find(|miss| miss["reason"] == reason)
        })
    }

    #[track_caller]
    pub fn assert_no_miss(&self) {
        assert_eq!(self.daemon.trail().records("miss"), [] as [Value; 0]);
    }

    /// Has the kernel hold a server on a forbidden call, and runs `meddle` before the daemon can act.
    pub fn while_held<T>(
        &self,
        session: &mut Session,
        meddle: impl FnOnce(&mut Session) -> T,
    ) -> T {
        self.daemon.while_stopped(|| {
            session.send(&forbidden(0));
            wait_until("the hold", || process::is_held(session.pid));
            meddle(session)
        })
    }

    pub fn resident_mib(&self) -> u64 {
        self.daemon.usage("RssAnon") / 1024
    }
}

pub fn allowed(id: impl Into<Value>) -> Value {
    call(id, "allowed", json!({}))
}

pub fn forbidden(id: impl Into<Value>) -> Value {
    call(id, "forbidden", json!({}))
}

/// The very first message is a forbidden call. Then allow, deny, and a clean end.
#[track_caller]
pub fn assert_governed(mut session: Session) {
    session.exchange(&forbidden(101)).denied();
    session.exchange(&allowed(102)).allowed();
    session.exchange(&forbidden(103)).denied();
    session.finish();
}

/// For a server that was joined late. A denial waits until that server ends a line or has been
/// silent for a while, so an allowed call goes with it.
#[track_caller]
pub fn assert_caught(mut session: Session) {
    session.write(line(&forbidden(105)) + &line(&allowed(106)));
    for _ in 0..2 {
        match session.receive() {
            reply if reply.0["id"] == 105 => reply.denied(),
            reply => reply.allowed(),
        };
    }
    assert_governed(session);
}

/// Nothing stands between this client and its server.
#[track_caller]
pub fn assert_ungoverned(session: &mut Session) {
    assert_eq!(session.exchange(&forbidden(104)).text(), "ran forbidden");
}

pub fn mute() -> Options {
    Options {
        mute: true,
        ..Options::default()
    }
}

/// One run of a case that must go the same way with and without the daemon.
pub struct Case<'a> {
    pub sandbox: &'a Sandbox,
    pub daemon: Option<&'a Daemon>,
    pub channel: Channel,
}

impl Case<'_> {
    pub fn connect(&self, server: &Server) -> Session {
        let client = self.sandbox.user(USER_A).client();
        client.connect(server, self.channel)
    }

    /// A session past its handshake, with a server that the test speaks for.
    pub fn puppet(&self) -> (Server, Session) {
        let server = self.sandbox.fixture_with(mute());
        let mut session = self.connect(&server);
        deliver(&mut session, &server, line(&initialize("hello")));
        relay(
            &mut session,
            "{\"jsonrpc\":\"2.0\",\"id\":\"hello\",\"result\":{}}\n",
        );
        (server, session)
    }

    /// The daemon denies this call, and without it the call runs.
    #[track_caller]
    pub fn assert_judged(&self, reply: Reply) {
        match self.daemon {
            Some(_) => reply.denied(),
            None => reply.allowed(),
        };
    }

    /// With the daemon, waits for exactly these outcomes, in the order of their calls.
    #[track_caller]
    pub fn assert_outcomes(&self, expected: &[&str]) {
        let Some(daemon) = self.daemon else { return };
        let mut records = daemon.trail().wait_for("outcome", expected.len());
        records.sort_by_key(|record| record["call"].as_u64());
        let outcomes: Vec<_> = records.iter().map(|record| &record["outcome"]).collect();
        assert_eq!(outcomes, expected);
    }
}

/// Runs a case over pipes and over sockets, without the daemon and with it.
pub fn with_and_without(case: impl Fn(&Case<'_>)) {
    for governed in [false, true] {
        for channel in [Channel::Pipes, Channel::Sockets] {
            eprintln!("{channel:?}, governed: {governed}");
            let sandbox = Sandbox::new();
            let daemon = governed.then(|| sandbox.daemon().policy(POLICY).start());
            case(&Case {
                sandbox: &sandbox,
                daemon: daemon.as_ref(),
                channel,
            });
            // A case that passed only because the daemon stood aside has shown nothing.
            if let Some(daemon) = daemon {
                daemon.trail().wait_for("session_start", 1);
            }
        }
    }
}

/// Sends bytes that must reach the server unchanged.
#[track_caller]
pub fn deliver(session: &mut Session, server: &Server, bytes: impl AsRef<[u8]>) {
    let expected = [&server.received(), bytes.as_ref()].concat();
    session.write(bytes);
    wait_until("the server to read", || {
        server.received().len() >= expected.len()
    });
    assert_same(&server.received(), &expected);
}

/// Has the server write lines that must reach the client unchanged.
#[track_caller]
pub fn relay(session: &mut Session, lines: impl AsRef<[u8]>) {
    session.server_writes(&lines);
    for line in lines.as_ref().split_inclusive(|&byte| byte == b'\n') {
        assert_same(&session.output.line().unwrap(), line);
    }
}

/// `assert_eq` for bytes that may be too many to print.
#[track_caller]
pub fn assert_same(actual: &[u8], expected: &[u8]) {
    if actual == expected {
        return;
    }
    let common = actual
        .iter()
        .zip(expected)
        .take_while(|(a, b)| a == b)
        .count();
    let near = |bytes: &[u8]| {
        let excerpt = &bytes[common.saturating_sub(60)..bytes.len().min(common + 120)];
        format!("{} bytes: {}", bytes.len(), excerpt.escape_ascii())
    };
    panic!(
        "differs at {common}\n  actual {}\nexpected {}",
        near(actual),
        near(expected)
    );
}
