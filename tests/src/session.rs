//! A raw client's conversation with one server.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFlags;
use nix::sys::socket::{Shutdown, shutdown};
use serde_json::{Value, json};

use crate::client::Client;
use crate::fixture::Order;
use crate::lines::{Lines, is_ready};
use crate::message::{self, Reply};
use crate::process::copy_descriptor;
use crate::wait::{DEADLINE, wait_for};

/// Dropping it closes both channels.
pub struct Session {
    pub client: Client,
    /// The process that the client started, which may be a wrapper.
    pub pid: u32,
    /// What the server writes.
    pub output: Lines,
    input: Option<File>,
    /// The client's own descriptors for output and, until it is closed, input.
    fds: Vec<i32>,
    next_id: u64,
}

impl Session {
    pub(crate) fn new(client: Client, pid: u32, input_fd: i32, output_fd: i32) -> Self {
        let input = copy_descriptor(client.pid, input_fd);
        fcntl(&input, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        Self {
            output: Lines::new(copy_descriptor(client.pid, output_fd)),
            input: Some(input.into()),
            fds: vec![output_fd, input_fd],
            next_id: 0,
            client,
            pid,
        }
    }

    /// The handshake of the protocols up to 2025-11-25.
    #[track_caller]
    pub fn initialize(mut self) -> Self {
        let hello = message::initialize(self.new_id());
        self.exchange(&hello).allowed();
        self.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        self
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let call = message::call(self.new_id(), tool, arguments);
        self.exchange(&call)
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Reply {
        let request = message::request(self.new_id(), method, params);
        self.exchange(&request)
    }

    /// The names on the first page.
    #[track_caller]
    pub fn tools(&mut self) -> Vec<String> {
        self.request("tools/list", json!({})).tool_names()
    }

    /// Sends a request and returns its response, passing over the server's own messages.
    #[track_caller]
    pub fn exchange(&mut self, request: &Value) -> Reply {
        self.send(request);
        loop {
            let message = self.output.json();
            if message.get("method").is_none() {
                assert_eq!(message["id"], request["id"], "{:.600}", message.to_string());
                return Reply(message);
            }
        }
    }

    #[track_caller]
    pub fn send(&mut self, message: &Value) {
        self.write(message::line(message));
    }

    /// The next message, whatever it is.
    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        Reply(self.output.json())
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        let written = self.offer(bytes, DEADLINE);
        assert_eq!(written, bytes.len(), "the server's input is blocked");
    }

    /// Writes until the channel has been full for `patience`. Returns how much it took.
    #[track_caller]
    pub fn offer(&mut self, bytes: &[u8], patience: Duration) -> usize {
        let (mut input, mut written) = (self.input(), 0);
        while written < bytes.len() {
            match input.write(&bytes[written..]) {
                Ok(count) => written += count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => panic!("write: {error}"),
                Err(_) if is_ready(input.as_fd(), PollFlags::POLLOUT, patience) => {}
                Err(_) => break,
            }
        }
        written
    }

    /// The client's end of the server's input. It does not block.
    pub fn input(&self) -> &File {
        self.input.as_ref().expect("the input is closed")
    }

    /// Writes to the server's descriptor 1, as if the server did. Blocks while that is full.
    #[track_caller]
    pub fn server_writes(&self, bytes: impl AsRef<[u8]>) {
        let mut output = File::from(copy_descriptor(self.pid, 1));
        output.write_all(bytes.as_ref()).unwrap();
    }

    /// `shutdown(SHUT_WR)`, which is how Node ends a session.
    pub fn half_close(&self) {
        shutdown(self.input().as_raw_fd(), Shutdown::Write).unwrap();
    }

    pub fn close_input(&mut self) {
        if let Some(input) = self.input.take() {
            // The output keeps a shared socket open. On a pipe this fails, and need not work.
            let _ = shutdown(input.as_raw_fd(), Shutdown::Write);
            let fds = self.fds.split_off(1);
            self.client.order(&Order::Close { fds });
        }
    }

    /// Waits for the server to end. A fatal signal gives 128 and its number.
    #[track_caller]
    pub fn exit_code(&self) -> i32 {
        let status = Order::Status { pid: self.pid };
        wait_for("the server to end", || self.client.order(&status).as_i64()) as i32
    }

    /// Closes the input, and expects no more output and a clean exit.
    #[track_caller]
    pub fn finish(mut self) {
        self.close_input();
        assert_eq!(String::from_utf8_lossy(&self.output.rest()), "");
        assert_eq!(self.exit_code(), 0, "the server's exit code");
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let fds = std::mem::take(&mut self.fds);
        self.client.order(&Order::Close { fds });
    }
}
