//! A raw client: a real process that makes the channels and starts the server, as an editor would.
//!
//! The test reads and writes through copies of that process's descriptors, so it controls every
//! byte, while mcpfence sees a client with the right user and cgroup.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::actor::Actor;
use crate::fixture::Order;
use crate::lines::Lines;
use crate::sandbox::append;
use crate::server::Server;
use crate::session::Session;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    Pipes,
    /// A socketpair each way, as Node makes.
    Sockets,
    /// One socketpair for both ways.
    OneSocket,
}

/// The process ends when this and all of its sessions are dropped.
#[derive(Clone)]
pub struct Client {
    pub pid: u32,
    process: Arc<Mutex<Process>>,
}

struct Process {
    child: Child,
    orders: UnixStream,
    answers: Lines,
}

impl Client {
    pub(crate) fn start(actor: &Actor) -> Self {
        let (orders, theirs) = UnixStream::pair().unwrap();
        let mut command = actor.command("mcp-fixture");
        command.arg("client").stdin(OwnedFd::from(theirs));
        command.stdout(append(&actor.dir.join("logs/stderr")));
        let process = Process {
            child: command.spawn().unwrap(),
            answers: Lines::new(orders.try_clone().unwrap()),
            orders,
        };
        Self {
            pid: process.child.id(),
            process: Arc::new(Mutex::new(process)),
        }
    }

    /// Starts `server`. Nothing is sent yet.
    #[track_caller]
    pub fn connect(&self, server: &Server, channel: Channel) -> Session {
        let (argv, cwd) = (server.argv.clone(), server.cwd.clone());
        let answer = self.order(&Order::Spawn { argv, cwd, channel });
        let (pid, input, output) =
            serde_json::from_value(answer).expect("the server did not start");
        Session::new(self.clone(), pid, input, output)
    }

    /// SIGKILL. Drop its sessions too, since they hold copies of its descriptors.
    pub fn kill(&self) {
        self.lock().end();
    }

    /// Null if the process has ended.
    pub(crate) fn order(&self, order: &Order) -> Value {
        let mut process = self.lock();
        let sent = process
            .orders
            .write_all(crate::line(&json!(order)).as_bytes());
        let answer = sent.ok().and_then(|()| process.answers.line());
        answer.map_or(Value::Null, |line| crate::message::parse(&line))
    }

    fn lock(&self) -> MutexGuard<'_, Process> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Process {
    fn end(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
