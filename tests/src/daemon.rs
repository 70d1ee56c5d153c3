//! A real daemon that governs one sandbox and nothing else.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;

use serde_json::Value;

use crate::actor::{Actor, Finished, run};
use crate::cgroup::Cgroup;
use crate::process::{self, Signal};
use crate::sandbox::{Sandbox, append, repository, show_end, unique};
use crate::trail::Trail;
use crate::users::{ROOT, User};
use crate::wait::{DEADLINE, wait_for, wait_until};

/// A daemon's files and options. They stay the same across restarts.
#[derive(Clone)]
pub struct DaemonBuilder {
    pub config_file: PathBuf,
    /// Empty at first, which allows and records everything.
    pub policy_dir: PathBuf,
    pub state_dir: PathBuf,
    pub socket: PathBuf,
    scope: Cgroup,
    actor: Actor,
    log: PathBuf,
    wrapper: Vec<String>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

impl DaemonBuilder {
    pub(crate) fn new(sandbox: &Sandbox) -> Self {
        let name = unique("daemon-");
        let dir = sandbox.path(&name);
        fs::create_dir_all(dir.join("policy.d")).unwrap();
        Self {
            config_file: sandbox.write(dir.join("config.toml"), with_patience("")),
            policy_dir: dir.join("policy.d"),
            state_dir: dir.join("state"),
            socket: dir.join("control.sock"),
            scope: sandbox.scope.clone(),
            actor: sandbox.root().in_cgroup(&sandbox.cgroup.child(&name)),
            log: sandbox.path("logs").join(name),
            wrapper: Vec::new(),
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    /// Adds `policy.yaml`, so rule ids start with `policy#/`.
    pub fn policy(self, yaml: &str) -> Self {
        self.policy_named("policy.yaml", yaml)
    }

    pub fn policy_named(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        fs::write(self.policy_dir.join(name), text).unwrap();
        self
    }

    /// Adds a copy of a file, given from the root of the checkout.
    pub fn policy_file(self, path: impl AsRef<Path>) -> Self {
        let path = repository().join(path);
        let name = path.file_name().unwrap().to_str().unwrap();
        self.policy_named(name, fs::read(&path).unwrap())
    }

    pub fn config(self, toml: &str) -> Self {
        self.rewrite_config(toml);
        self
    }

    /// For the daemon's next start.
    pub fn rewrite_config(&self, toml: &str) {
        fs::write(&self.config_file, with_patience(toml)).unwrap();
    }

    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Starts the daemon through a program that execs it, such as `setpriv`.
    pub fn wrapped(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(|&word| word.to_owned()).collect();
        self
    }

    /// Sets the daemon's clock ahead, as by `+31d`. Also gives the file that holds that offset.
    pub fn with_own_clock(self, sandbox: &Sandbox, offset: &str) -> (Self, PathBuf) {
        let arch = std::env::consts::ARCH;
        let library = format!("/usr/lib/{arch}-linux-gnu/faketime/libfaketimeMT.so.1");
        // The gate inherits no LD_PRELOAD, so the daemon gets an /etc of its own that sets the clock.
        sandbox.write("clock/ld.so.preload", library);
        let script = format!(
            r#"mount -t overlay -o lowerdir={}:/etc overlay /etc && exec "$@""#,
            sandbox.path("clock").display()
        );
        let own_etc = ["unshare", "--mount", "sh", "-c", &script, "sh"];
        (
            self.wrapped(&own_etc),
            sandbox.write("clock/faketimerc", offset),
        )
    }

    pub fn state_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.state_dir = dir.into();
        self
    }

    /// The options that `daemon` and `run` share, without `--cgroup`.
    pub fn options(&self) -> Vec<OsString> {
        let paths = [
            ("--config", &self.config_file),
            ("--policy", &self.policy_dir),
            ("--state-dir", &self.state_dir),
            ("--socket", &self.socket),
        ];
        let paths = paths.map(|(flag, path)| [flag.into(), path.into()]);
        [paths.concat(), self.args.clone()].concat()
    }

    /// The daemon's command line behind `wrapper`, for a test that expects it to fail.
    pub fn command(&self, wrapper: &[&str]) -> Command {
        let words = [wrapper, &["mcpfence", "daemon", "--cgroup"]].concat();
        let mut command = self.actor.command(words[0]);
        command.args(&words[1..]).arg(&self.scope.path);
        command.args(self.options()).envs(self.env.clone());
        command
    }

    pub fn trail(&self) -> Trail {
        let state_dir = self.state_dir.clone();
        Trail { state_dir }
    }

    /// Starts the daemon and waits until it answers.
    #[track_caller]
    pub fn start(self) -> Daemon {
        let mut daemon = Daemon {
            setup: self,
            process: None,
        };
        daemon.start();
        daemon
    }
}

/// Gives paths as long to resolve as a test waits, unless `config` says otherwise. With the
/// default, a busy machine would turn an allowed call into a denied one.
fn with_patience(config: &str) -> String {
    let setting = format!("[judge]\nresolve_timeout_ms = {}", DEADLINE.as_millis());
    if config.contains("resolve_timeout_ms") {
        config.to_owned()
    } else if config.contains("[judge]") {
        config.replacen("[judge]", &setting, 1)
    } else {
        format!("{config}\n{setting}\n")
    }
}

/// Dropping it kills the daemon, and fails the test if the daemon panicked.
pub struct Daemon {
    pub setup: DaemonBuilder,
    process: Option<Child>,
}

impl Daemon {
    /// Starts it again after [`Self::stop`] or [`Self::kill`].
    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the daemon is running");
        let wrapper: Vec<_> = self.setup.wrapper.iter().map(String::as_str).collect();
        let mut command = self.setup.command(&wrapper);
        let log = || append(&self.setup.log);
        self.process = Some(command.stdout(log()).stderr(log()).spawn().unwrap());
        wait_until("the daemon to answer", || {
            let ended = self.process.as_mut().unwrap().try_wait().unwrap();
            assert_eq!(ended, None, "the daemon ended");
            matches!(self.http("GET", "/v1/status", ""), Ok((200, _)))
        });
    }

    /// SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.exit_code(), 0, "the daemon's exit code");
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.exit_code();
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        let mut child = self.process.take().expect("the daemon is not running");
        process::shell_code(wait_for("the daemon to end", || child.try_wait().unwrap()))
    }

    /// The process that carries the sessions. Waits for one if the last has died.
    #[track_caller]
    pub fn gate_pid(&self) -> u32 {
        wait_for("a gate", || {
            process::child_named(self.pid(), "mcpfence-gate")
        })
    }

    /// Kills the gate, and waits until the next one answers.
    #[track_caller]
    pub fn kill_gate(&self) {
        let gate = self.gate_pid();
        process::signal(gate, Signal::SIGKILL);
        self.wait_for_gate_after(gate);
    }

    #[track_caller]
    pub fn wait_for_gate_after(&self, old: u32) {
        wait_until("the gate to end", || !process::is_alive(old));
        wait_until("the next gate to answer", || {
            matches!(self.http("GET", "/v1/status", ""), Ok((200, _)))
        });
    }

    /// The monitor.
    pub fn pid(&self) -> u32 {
        let process = self.process.as_ref();
        process.expect("the daemon is not running").id()
    }

    pub fn signal(&self, signal: Signal) {
        process::signal(self.pid(), signal);
    }

    /// Runs `action` with the daemon stopped, so that the daemon loses every race.
    ///
    /// Keep it short: the kernel stops holding servers once the daemon's lease runs out.
    pub fn while_stopped<T>(&self, action: impl FnOnce() -> T) -> T {
        let gate = self.gate_pid();
        process::stop(self.pid());
        process::stop(gate);
        let outcome = action();
        // The action may have killed the monitor, and with it the gate.
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(gate as i32), Signal::SIGCONT);
        self.signal(Signal::SIGCONT);
        outcome
    }

    /// The cgroup that the daemon itself runs in.
    pub fn cgroup(&self) -> &Cgroup {
        &self.setup.actor.cgroup
    }

    /// Writes a policy file. The daemon is not told.
    pub fn write_policy(&self, name: &str, text: &str) {
        fs::write(self.setup.policy_dir.join(name), text).unwrap();
    }

    /// Runs `mcpfence ARGS --socket SOCKET` as root.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Finished {
        run(&mut self.cli_command(ROOT, args))
    }

    #[track_caller]
    pub fn cli_as(&self, user: User, args: &[&str]) -> Finished {
        run(&mut self.cli_command(user, args))
    }

    pub fn cli_command(&self, user: User, args: &[&str]) -> Command {
        let mut actor = self.setup.actor.clone();
        actor.user = user;
        let mut command = actor.command("mcpfence");
        command.args(args).arg("--socket").arg(&self.setup.socket);
        command
    }

    /// One request to the control socket, as root. Returns the status and the body.
    pub fn http(&self, method: &str, route: &str, body: &str) -> io::Result<(u16, String)> {
        let mut stream = UnixStream::connect(&self.setup.socket)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        let headers = format!("Host: localhost\r\nContent-Length: {}", body.len());
        stream.write_all(
            format!("{method} {route} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes(),
        )?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let parts = response.split_once("\r\n\r\n");
        let parts =
            parts.and_then(|(head, body)| Some((head.get(9..12)?.parse().ok()?, body.into())));
        parts.ok_or_else(|| io::Error::other(format!("not HTTP: {response}")))
    }

    /// The body of a successful GET.
    #[track_caller]
    pub fn get(&self, route: &str) -> String {
        let (status, body) = self.http("GET", route, "").unwrap();
        assert_eq!(status, 200, "{body}");
        body
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        crate::message::parse(self.get("/v1/status").as_bytes())
    }

    pub fn trail(&self) -> Trail {
        self.setup.trail()
    }

    /// All that it has printed, over every run.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.setup.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some(mut child) = self.process.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if thread::panicking() {
            show_end("audit trail", self.trail().text().as_bytes());
        } else {
            assert!(!self.log().contains("panicked"), "the daemon panicked");
        }
    }
}
