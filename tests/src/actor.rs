//! Starting processes as a given user in a given cgroup.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::cgroup::Cgroup;
use crate::client::{Channel, Client};
use crate::isolation::GROUNDS;
use crate::sandbox::{append, cache_dir, search_path};
use crate::server::Server;
use crate::session::Session;
use crate::users::User;
use crate::wait::wait_for;

#[derive(Clone)]
pub struct Actor {
    pub user: User,
    pub cgroup: Cgroup,
    pub(crate) dir: PathBuf,
    roots: Option<PathBuf>,
}

impl Actor {
    pub(crate) fn new(dir: &Path, user: User, cgroup: Cgroup) -> Self {
        let dir = dir.to_owned();
        Self {
            user,
            cgroup,
            dir,
            roots: None,
        }
    }

    pub fn in_cgroup(&self, cgroup: &Cgroup) -> Self {
        Self::new(&self.dir, self.user, cgroup.clone())
    }

    /// Its TLS clients trust the certificates in this file.
    pub fn with_roots(self, file: PathBuf) -> Self {
        Self {
            roots: Some(file),
            ..self
        }
    }

    pub fn home(&self) -> PathBuf {
        GROUNDS.dir.join("home").join(self.user.name)
    }

    /// A command that starts in the sandbox's folder with a clean environment. `mcpfence`,
    /// `mcp-fixture` and the installed peers are on its PATH. Its stderr goes to the test's log.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let bin = self.dir.join("bin");
        let mut path = bin.clone().into_os_string();
        path.push(":");
        path.push(search_path());
        let mut command = Command::new(bin.join("mcp-fixture"));
        command
            .arg("enter")
            .arg(&self.cgroup.path)
            .arg(self.user.name)
            .arg(program)
            .current_dir(&self.dir)
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| name == "MCPFENCE_LOG"))
            .env("PATH", path)
            .env("HOME", self.home())
            .env("LANG", "C.UTF-8")
            .env("UV_TOOL_DIR", cache_dir().join("uv-tools"))
            .stdin(Stdio::null())
            .stderr(append(&self.dir.join("logs/stderr")));
        if let Some(roots) = &self.roots {
            command
                .env("SSL_CERT_FILE", roots)
                .env("NODE_EXTRA_CA_CERTS", roots);
        }
        command
    }

    /// Runs a shell script to its end.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Finished {
        run(self.command("sh").args(["-c", script]))
    }

    /// A raw client, which can start several servers.
    pub fn client(&self) -> Client {
        Client::start(self)
    }

    /// Starts `server` over pipes, from a raw client of its own. Nothing is sent yet.
    #[track_caller]
    pub fn connect(&self, server: &Server) -> Session {
        self.client().connect(server, Channel::Pipes)
    }
}

/// A command that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finished {
    /// As a shell shows it: 128 and the number for a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    /// The output of `--json`.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        crate::json_lines(self.stdout.as_bytes())
    }
}

/// Runs a command to its end within the deadline, and collects its output.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(files[0].try_clone().unwrap());
    command.stderr(files[1].try_clone().unwrap());
    let what = format!("{:?} to end", command.get_args().collect::<Vec<_>>());
    let mut child = command.spawn().unwrap();
    let status = wait_for(&what, || child.try_wait().unwrap());
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().unwrap();
        file.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    Finished {
        code: crate::process::shell_code(status),
        stdout,
        stderr,
    }
}
