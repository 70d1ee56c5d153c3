//! The servers of these tests, and the policy that they run under.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use mcpfence_tests::*;

use crate::raw::Connection;

pub const POLICY: &str = r#"
version: "1"
default: allow
hide: [hidden]
tools:
  forbidden: {action: deny}
  limited: {rate_limit: {max: 2, window: hour}}
"#;

/// The port that [`declaring`] names.
pub const PORT: u16 = 8080;

pub fn enforcing(sandbox: &Sandbox) -> Daemon {
    sandbox.daemon().policy(POLICY).start()
}

pub fn declaring(sandbox: &Sandbox) -> Daemon {
    sandbox
        .daemon()
        .policy(POLICY)
        .config(&format!("[http]\nports = [{PORT}]"))
        .start()
}

pub fn holds(daemon: &Daemon) -> u64 {
    wait_for("open holds to end", || {
        let status = daemon.status();
        (status["capture"]["holds_open"] == 0).then(|| status["capture"]["holds"].as_u64().unwrap())
    })
}

pub fn relayed_connections(daemon: &Daemon) -> u64 {
    daemon.status()["capture"]["maps"]["http_connections"]
        .as_u64()
        .unwrap()
}

/// A running server. Dropping it kills it.
pub struct Site {
    pub server: Server,
    pub ports: Vec<u16>,
    pub process: Child,
}

impl Site {
    /// `argv` is a program that prints its ports, and takes a folder for its log.
    #[track_caller]
    pub fn start(sandbox: &Sandbox, actor: &Actor, argv: &[&str]) -> Self {
        let server = sandbox.recording(argv);
        let mut command = actor.command(&server.argv[0]);
        let mut process = command
            .args(&server.argv[1..])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ports =
            serde_json::from_value(Lines::new(process.stdout.take().unwrap()).json()).unwrap();
        Self {
            server,
            ports,
            process,
        }
    }

    /// The fixture, run by `USER_A`. Port 0 is any.
    pub fn fixture(sandbox: &Sandbox, host: &str, port: u16) -> Self {
        Self::fixtures(sandbox, &sandbox.user(USER_A), host, port, 1)
    }

    pub fn fixtures(sandbox: &Sandbox, actor: &Actor, host: &str, port: u16, count: usize) -> Self {
        let (port, count) = (port.to_string(), count.to_string());
        Self::start(
            sandbox,
            actor,
            &["node", "peers/node/http-fixture.mjs", host, &port, &count],
        )
    }

    pub fn node(sandbox: &Sandbox, major: &str, host: &str) -> Self {
        Self::start(
            sandbox,
            &sandbox.user(USER_A),
            &["node", "peers/node/http-server.mjs", major, host],
        )
    }

    pub fn python(sandbox: &Sandbox, major: &str, script: &str, args: [&str; 2]) -> Self {
        let python = cache_dir().join(format!("python-{major}/bin/python"));
        let script = format!("peers/python/{script}");
        Self::start(
            sandbox,
            &sandbox.user(USER_A),
            &[python.to_str().unwrap(), &script, args[0], args[1]],
        )
    }

    pub fn at(&self, ip: &str) -> SocketAddr {
        SocketAddr::new(ip.parse::<IpAddr>().unwrap(), self.ports[0])
    }

    pub fn address(&self) -> SocketAddr {
        self.at("127.0.0.1")
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::to(self.address())
    }

    /// Has the fixture discovered, by one allowed call.
    #[track_caller]
    pub fn discovered(self) -> Self {
        self.connect().call("allowed").allowed();
        self
    }

    /// The fixture's log entries that have this key.
    pub fn logged(&self, key: &str) -> Vec<Value> {
        let mut bytes = self.server.received();
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
        json_lines(&bytes)
            .into_iter()
            .filter(|entry| entry.get(key).is_some())
            .collect()
    }

    pub fn last_request(&self) -> Value {
        self.logged("body").pop().unwrap()
    }

    /// How often this word has reached the server.
    pub fn saw(&self, word: &str) -> usize {
        self.server.received_text().matches(word).count()
    }

    /// Returns the header that has the fixture respond in this way.
    pub fn script(&self, script: Value) -> String {
        let name = BuildHasherDefault::<DefaultHasher>::new()
            .hash_one(script.to_string())
            .to_string();
        std::fs::write(
            PathBuf::from(self.server.argv.last().unwrap()).join(&name),
            script.to_string(),
        )
        .unwrap();
        format!("X-Script: {name}\r\n")
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
