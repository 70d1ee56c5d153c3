//! A Redis server of the test's own, in its network namespace.

use std::path::PathBuf;
use std::process::{Child, Stdio};

use mcpfence_tests::*;

pub const URL: &str = "redis://127.0.0.1:6379";

pub struct Store {
    process: Child,
    pub socket: PathBuf,
}

impl Store {
    pub fn start(sandbox: &Sandbox, options: &[&str]) -> Self {
        let socket = sandbox.path("redis.sock");
        let mut command = sandbox.outside(ROOT).command("redis-server");
        command
            .args(["--bind", "127.0.0.1", "--save", "", "--unixsocket"])
            .arg(&socket);
        let process = command.args(options).stdout(Stdio::null()).spawn().unwrap();
        wait_until("Redis to listen", || {
            std::os::unix::net::UnixStream::connect(&socket).is_ok()
        });
        Self { process, socket }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
