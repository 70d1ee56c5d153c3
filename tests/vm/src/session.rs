//! A stdio session between a client and a server of an ordinary user.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::host::{self, PATIENCE, PEERS};
use crate::peers::{self, Call};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Allowed,
    Denied,
}

impl Reply {
    /// Reads a client's report. `None` when the session has closed.
    pub fn parse(report: &str) -> Option<(u64, Self)> {
        match report.trim_end().split_once(' ') {
            Some((id, "allowed")) => Some((id.parse().unwrap(), Self::Allowed)),
            Some((id, "denied")) => Some((id.parse().unwrap(), Self::Denied)),
            Some(("closed", "exit status: 0")) => None,
            _ => panic!("the client reports: {report}"),
        }
    }
}

pub struct Session {
    client: Child,
    reports: Receiver<String>,
    pub server: u32,
    /// The number in the name of the server's log.
    pub log: u32,
    /// Every reply so far, in the order of the calls.
    pub replies: Vec<(u64, Reply)>,
}

impl Session {
    /// On pipes, as Python and Rust clients use. Nothing is sent yet.
    pub fn open() -> Self {
        Self::on("pipes")
    }

    /// On `pipes`, or on `sockets` as Node uses.
    pub fn on(channel: &str) -> Self {
        Self::start(host::alice(&format!("{PEERS} client {channel}")))
    }

    /// A session that has had a call denied, and so is in the daemon's hands.
    #[track_caller]
    pub fn governed(channel: &str) -> Self {
        let mut session = Self::on(channel);
        session.assert_governed();
        session
    }

    /// `command` ends in running our client.
    pub fn start(mut command: Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut client = command.spawn().unwrap();
        let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
        let (sender, reports) = mpsc::channel();
        thread::spawn(move || lines.try_for_each(|line| sender.send(line.ok()?).ok()));
        let server = reports
            .recv_timeout(PATIENCE)
            .expect("the client did not start");
        let server = server.parse().unwrap();
        Self {
            client,
            reports,
            server,
            log: server,
            replies: Vec::new(),
        }
    }

    pub fn send(&mut self, call: &Call) {
        let orders = self.client.stdin.as_mut().unwrap();
        // A client that has gone has said so, and `receive` will tell.
        let _ = orders.write_all((call.order() + "\n").as_bytes());
    }

    /// Takes one reply for each of the calls, which were sent. `None` if the session closed.
    #[track_caller]
    pub fn receive(&mut self, calls: &[Call]) -> Option<Vec<Reply>> {
        let mut replies = Vec::new();
        for _ in calls {
            let Ok(report) = self.reports.recv_timeout(PATIENCE) else {
                let state = host::process_field(self.server, "State");
                panic!(
                    "only {replies:?} came for {calls:?}; server {} is {state:?}",
                    self.server
                );
            };
            replies.push(Reply::parse(&report)?);
        }
        // A denial may overtake the server's reply to an earlier call.
        replies.sort_by_key(|(id, _)| *id);
        let answered = replies.iter().map(|(id, _)| *id);
        assert!(
            answered.eq(calls.iter().map(|call| call.id)),
            "{replies:?} came for {calls:?}"
        );
        self.replies.extend(&replies);
        Some(replies.into_iter().map(|(_, reply)| reply).collect())
    }

    /// Sends all the calls before it waits for any reply.
    #[track_caller]
    pub fn exchange(&mut self, calls: &[Call]) -> Option<Vec<Reply>> {
        calls.iter().for_each(|call| self.send(call));
        self.receive(calls)
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str) -> Reply {
        self.exchange(&[Call::new(tool)])
            .expect("the session has closed")[0]
    }

    #[track_caller]
    pub fn assert_governed(&mut self) {
        assert_eq!(self.call("forbidden"), Reply::Denied);
        assert_eq!(self.call("echo"), Reply::Allowed);
    }

    /// Large and small messages pass both ways, forbidden or not.
    #[track_caller]
    pub fn assert_works_ungoverned(&mut self) {
        let calls = [
            Call {
                size: 200_000,
                ..Call::new("echo")
            },
            Call::new("forbidden"),
        ];
        assert_eq!(self.exchange(&calls), Some(vec![Reply::Allowed; 2]));
    }

    /// Ends the session as a client does. The server must have run just the allowed calls, once each.
    #[track_caller]
    pub fn close(mut self) -> Vec<(u64, Reply)> {
        drop(self.client.stdin.take());
        let last = self
            .reports
            .recv_timeout(PATIENCE)
            .expect("the session did not end");
        assert_eq!(Reply::parse(&last), None, "a reply that no call asked for");
        assert!(self.client.wait().unwrap().success());
        let allowed = self
            .replies
            .iter()
            .filter(|(_, reply)| *reply == Reply::Allowed);
        let allowed: Vec<u64> = allowed.map(|(id, _)| *id).collect();
        assert_eq!(peers::received_by(self.log), allowed);
        std::mem::take(&mut self.replies)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.client.kill();
        let _ = self.client.wait();
    }
}
