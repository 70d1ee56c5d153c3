//! Docker and Podman, as their users run them.

use std::process::Command;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::host::{self, PEERS, Placed, run};
use crate::service;
use crate::session::Session;

/// The guest's /dev/shm, where servers keep their logs, is /logs in each container.
pub const LOGS: &str = "-v /dev/shm:/logs";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Engine {
    pub program: &'static str,
    pub user: &'static str,
}

pub const DOCKER: Engine = Engine {
    program: "docker",
    user: "alice",
};
pub const PODMAN: Engine = Engine {
    program: "podman",
    user: "root",
};
pub const ROOTLESS: Engine = Engine {
    program: "podman",
    user: "alice",
};
pub const ENGINES: [Engine; 3] = [DOCKER, PODMAN, ROOTLESS];

/// Has the engines running, and the service enforcing these rules beside its own.
pub fn prepare(rules: &str) -> Placed {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(host::shell(include_str!("engines.sh"))));
    service::enforcing();
    let policy = format!("version: '1'\ndefault: allow\n{rules}\n");
    let placed = Placed::new("/etc/mcpfence/policy.d/containers.yaml", &policy);
    run("mcpfence policy reload");
    placed
}

/// A number for a server's log that is no pid, and the log's path in a container.
pub fn new_log() -> (u32, String) {
    static NEXT: AtomicU32 = AtomicU32::new(5_000_000);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    (number, format!("/logs/server-{number}.log"))
}

impl Engine {
    /// Any command line, for this engine's user, in their home.
    pub fn as_user(self, line: &str) -> Command {
        let user = self.user;
        let mut command = host::root(&format!(
            "setpriv --reuid {user} --regid {user} --init-groups {line}"
        ));
        if user != "root" {
            command.env("HOME", format!("/home/{user}"));
            command.env("XDG_RUNTIME_DIR", "/run/user/1000");
        }
        command.current_dir("/");
        command
    }

    /// What the engine's command prints on its output.
    #[track_caller]
    pub fn run(self, arguments: &str) -> String {
        let output = self
            .as_user(&format!("{} {arguments}", self.program))
            .output()
            .unwrap();
        assert!(output.status.success(), "{self:?} {arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// A container that runs until this is dropped.
    #[track_caller]
    pub fn start(self, name: &str, rest: &str) -> Container {
        self.container(&format!("run -d --name {name} {LOGS} {rest}"))
    }

    /// For a command that prints the id of a new container.
    #[track_caller]
    pub fn container(self, arguments: &str) -> Container {
        Container {
            engine: self,
            id: self.run(arguments),
        }
    }

    /// Our client, with these arguments for the engine as its server.
    pub fn client(self, arguments: &str) -> Command {
        self.as_user(&format!(
            "{PEERS} client pipes {} {arguments}",
            self.program
        ))
    }

    /// A session with the server that `arguments` lead up to, such as `run -i IMAGE`.
    pub fn session(self, arguments: &str) -> Session {
        session_of(self.client(&format!("{arguments} /srv/echo server")))
    }
}

/// `client` ends in the server's command line, which is given a log.
pub fn session_of(mut client: Command) -> Session {
    let (number, path) = new_log();
    client.arg(path);
    let mut session = Session::start(client);
    session.log = number;
    session
}

pub struct Container {
    engine: Engine,
    pub id: String,
}

impl Drop for Container {
    fn drop(&mut self) {
        let program = self.engine.program;
        for verb in ["kill", "rm -f"] {
            let _ = self
                .engine
                .as_user(&format!("{program} {verb} {}", self.id))
                .output();
        }
    }
}
