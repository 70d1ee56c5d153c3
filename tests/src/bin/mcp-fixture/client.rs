//! The raw client's process. It takes orders on the socket that is its stdin.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use mcpfence_tests::fixture::Order;
use mcpfence_tests::process::shell_code;
use mcpfence_tests::{Channel, json, line};

use crate::Result;

pub fn run() -> Result {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut descriptors: HashMap<i32, OwnedFd> = HashMap::new();
    let mut running: Vec<Child> = Vec::new();
    let mut exit_codes: HashMap<u32, i32> = HashMap::new();
    for order in BufReader::new(&socket).lines() {
        running.retain_mut(|server| {
            let status = server.try_wait().ok().flatten();
            exit_codes.extend(status.map(|status| (server.id(), shell_code(status))));
            status.is_none()
        });
        let answer = match serde_json::from_str(&order?)? {
            Order::Spawn { argv, cwd, channel } => {
                let [(stdin, input), (output, stdout)] = channels(channel)?;
                let mut server = Command::new(&argv[0]);
                server.args(&argv[1..]).current_dir(cwd);
                let server = server.stdin(stdin).stdout(stdout).spawn()?;
                let answer = json!([server.id(), input.as_raw_fd(), output.as_raw_fd()]);
                descriptors.extend([input, output].map(|fd| (fd.as_raw_fd(), fd)));
                exit_codes.remove(&server.id());
                running.push(server);
                answer
            }
            Order::Close { fds } => {
                descriptors.retain(|fd, _| !fds.contains(fd));
                json!(true)
            }
            Order::Status { pid } => json!(exit_codes.get(&pid)),
        };
        (&socket).write_all(line(&answer).as_bytes())?;
    }
    Ok(())
}

/// The reading and writing ends of the server's input, then of its output.
fn channels(channel: Channel) -> io::Result<[(OwnedFd, OwnedFd); 2]> {
    let pipe = || io::pipe().map(|(reader, writer)| (reader.into(), writer.into()));
    let pair = || UnixStream::pair().map(|(a, b)| (OwnedFd::from(a), OwnedFd::from(b)));
    Ok(match channel {
        Channel::Pipes => [pipe()?, pipe()?],
        Channel::Sockets => [pair()?, pair()?],
        Channel::OneSocket => {
            let (server, client) = pair()?;
            [(server.try_clone()?, client.try_clone()?), (client, server)]
        }
    })
}
