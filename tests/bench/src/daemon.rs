//! A daemon that governs the lab's scope, with a fresh audit trail.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{Contender, Lab, Process, retry};

pub struct Daemon {
    process: Process,
    dir: tempfile::TempDir,
}

impl Daemon {
    pub fn start(lab: &Lab) -> Result<Self> {
        Self::start_program(lab, &lab.setup.mcpfence)
    }

    /// `None` for a contender that is no daemon.
    pub fn start_for(lab: &Lab, who: Contender) -> Result<Option<Self>> {
        match who {
            Contender::Mcpfence => Self::start(lab).map(Some),
            Contender::FirstRelease => Self::start_program(lab, &lab.setup.first_release).map(Some),
            _ => Ok(None),
        }
    }

    fn start_program(lab: &Lab, program: &Path) -> Result<Self> {
        let dir = tempfile::tempdir_in(lab.file(""))?;
        let [config, state, socket, log] =
            ["config.toml", "state", "control.sock", "log"].map(|name| dir.path().join(name));
        fs::write(&config, &*lab.daemon_config.borrow())?;

        let mut command = Command::new("sh");
        command.args(["-c", r#"echo 0 >"$0/cgroup.procs" && exec "$@""#]);
        command.arg(&lab.beside.path).arg(program).arg("daemon");
        for (option, path) in [
            ("--cgroup", &lab.scope.path),
            ("--policy", &lab.file(lab.daemon_policy.get())),
            ("--config", &config),
            ("--state-dir", &state),
            ("--socket", &socket),
        ] {
            command.arg(option).arg(path);
        }
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let mut process = Process::spawn(command.stderr(File::create(&log)?))?;

        let ended = retry(|| {
            if process.0.try_wait()?.is_some() {
                return Ok(true);
            }
            let mut control = UnixStream::connect(&socket)?;
            control
                .write_all(b"GET /v1/status HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n")?;
            let mut reply = String::new();
            control.read_to_string(&mut reply)?;
            ensure!(reply.starts_with("HTTP/1.1 200"), "{reply}");
            Ok(false)
        })?;
        ensure!(!ended, "the daemon ended: {}", fs::read_to_string(log)?);
        Ok(Self { process, dir })
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.path().join("state")
    }

    /// A number from /proc/PID/status, for the monitor and the gate together. Sizes are in KiB.
    pub fn status(&self, field: &str) -> Result<f64> {
        let mut total = 0.0;
        for process in self.processes()? {
            let status = fs::read_to_string(format!("/proc/{process}/status"))?;
            total +=
                number(&status, field).with_context(|| format!("the daemon has no {field}"))?;
        }
        Ok(total)
    }

    /// The KiB of the eBPF maps and programs that it has open, which its resident size leaves out.
    pub fn kernel_memory(&self) -> Result<f64> {
        let mut objects = std::collections::HashMap::new();
        for entry in fs::read_dir(self.proc("fdinfo"))? {
            let info = fs::read_to_string(entry?.path()).unwrap_or_default();
            let id = ["map_id", "prog_id"].map(|kind| number(&info, kind).map(|id| id as u64));
            objects.extend(number(&info, "memlock").map(|bytes| (id, bytes)));
        }
        Ok(objects.values().sum::<f64>() / 1024.0)
    }

    /// Lets `VmHWM` start again from the present size.
    pub fn forget_peak(&self) -> Result<()> {
        for process in self.processes()? {
            fs::write(format!("/proc/{process}/clear_refs"), "5")?;
        }
        Ok(())
    }

    /// The monitor and its gate.
    fn processes(&self) -> Result<Vec<String>> {
        let mut processes = vec![self.process.0.id().to_string()];
        for thread in fs::read_dir(self.proc("task"))? {
            let children = fs::read_to_string(thread?.path().join("children")).unwrap_or_default();
            for child in children.split_whitespace() {
                if fs::read_to_string(format!("/proc/{child}/comm"))? == "mcpfence-gate\n" {
                    processes.push(child.to_owned());
                }
            }
        }
        Ok(processes)
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.process.0.id())
    }
}

fn number(fields: &str, name: &str) -> Option<f64> {
    let value = fields
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Ok(None) = self.process.0.try_wait() {
            let _ = kill(Pid::from_raw(self.process.0.id() as i32), Signal::SIGTERM);
            let _ = self.process.0.wait();
        }
    }
}
