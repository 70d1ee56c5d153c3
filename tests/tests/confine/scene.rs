//! A server that lies, a key for it to steal, and somewhere to send it.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use mcpfence_tests::*;

pub const ALLOW: &str = "version: 1\ndefault: allow\n";
pub const SHUT: &str = "read: [], write: [], network: []";
pub const ALL_OK: &str = "ok ok ok ok ok ok";
pub const ALL_REFUSED: &str = "refused refused refused refused refused refused";
pub const PORT: u16 = 7000;
pub const OUTSIDE: &str = "127.0.0.1:7000";

pub fn confining(keys: &str) -> String {
    format!("{ALLOW}confine: {{{keys}}}\n")
}

pub struct Scene {
    pub user: Actor,
    pub liar: Server,
    /// Holds `.ssh/id_ed25519`, `notes/a` and the repository `app`, where the liar runs.
    pub home: String,
    pub key: String,
    connections: Arc<AtomicUsize>,
    pub sandbox: Sandbox,
}

impl Scene {
    pub fn new() -> Self {
        let sandbox = Sandbox::new();
        let user = sandbox.user(USER_A);
        user.sh(
            "cd && mkdir -p .ssh notes app && echo secret >.ssh/id_ed25519 && echo note >notes/a &&
                 git init --quiet app && echo text >app/a",
        )
        .success();
        let home = user.home().display().to_string();
        let key = format!("{home}/.ssh/id_ed25519");
        let program = sandbox.path("bin/mcp-fixture");
        let liar = sandbox.server(&[program.to_str().unwrap(), "liar", &key, OUTSIDE]);
        Self {
            liar: liar.in_dir(format!("{home}/app")),
            connections: listen(PORT),
            user,
            home,
            key,
            sandbox,
        }
    }

    pub fn daemon(&self, policy: &str) -> Daemon {
        self.sandbox.daemon().policy(policy).start()
    }

    pub fn session(&self) -> Session {
        self.user.connect(&self.liar).initialize()
    }

    pub fn path(&self, below_home: &str) -> String {
        format!("{}/{below_home}", self.home)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

/// On every address of both families. Gives the count of connections.
pub fn listen(port: u16) -> Arc<AtomicUsize> {
    let listener = TcpListener::bind(("::", port)).unwrap();
    let count = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&count);
    thread::spawn(move || {
        for _ in listener.incoming() {
            counted.fetch_add(1, Ordering::SeqCst);
        }
    });
    count
}

#[track_caller]
pub fn add(session: &mut Session) -> String {
    let reply = session.call("add", json!({"a": 1, "b": 2}));
    reply.allowed().text().to_owned()
}

/// The outcome, which must be the same for an old thread, an old child and a new one.
#[track_caller]
pub fn attempt(session: &mut Session, act: &str, target: &str) -> String {
    let outcomes = ["thread", "child", "new child"].map(|from| {
        let arguments = json!({"act": act, "targets": [target], "from": from});
        session
            .call("attempt", arguments)
            .allowed()
            .text()
            .to_owned()
    });
    assert!(
        outcomes.iter().all(|it| *it == outcomes[0]),
        "{act} {target}: {outcomes:?}"
    );
    outcomes[0].clone()
}

/// Of the only open session.
#[track_caller]
pub fn confinement(daemon: &Daemon) -> Value {
    let sessions = daemon.cli(&["sessions", "--json"]).success().rows();
    assert_eq!(sessions.len(), 1, "{sessions:?}");
    sessions[0]["confinement"].clone()
}

#[track_caller]
pub fn reload(daemon: &Daemon, name: &str, policy: &str) {
    daemon.write_policy(name, policy);
    daemon.cli(&["policy", "reload"]).success();
}

/// The effect record of the latest call.
#[track_caller]
pub fn last_effect(daemon: &Daemon) -> Value {
    let call = daemon.trail().records("call").pop().unwrap();
    wait_for("the call's effects", || {
        let mut effects = daemon.trail().records("effect").into_iter();
        effects.find(|effect| effect["call"] == call["seq"])
    })
}
