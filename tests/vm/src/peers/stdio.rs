//! The stdio pair. The client takes orders on its input and reports replies on its output.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::{iter, thread};

use super::{Call, Server, report};

pub fn server(log: Option<&str>) {
    let server = Server::new(log);
    for request in whole_lines(io::stdin()).filter(|line| !line.trim_ascii().is_empty()) {
        if let Some(reply) = server.answer(&request)
            && io::stdout().write_all((reply + "\n").as_bytes()).is_err()
        {
            return;
        }
    }
}

/// Prints the server's pid, a line for each reply, and at last `closed` with the server's status.
pub fn client(channel: &str, command: &[&str]) {
    let (server_input, requests) = connect(channel);
    let (replies, server_output) = connect(channel);
    let mut server = Command::new(command[0])
        .args(&command[1..])
        .stdin(server_input)
        .stdout(server_output)
        .spawn()
        .unwrap();
    println!("{}", server.id());

    thread::spawn(|| {
        let mut requests = File::from(requests);
        for order in io::stdin().lines().map_while(Result::ok) {
            let request = Call::from_order(&order).request() + "\n";
            if requests.write_all(request.as_bytes()).is_err() {
                return;
            }
        }
    });
    for reply in whole_lines(File::from(replies)) {
        println!("{}", report(&reply));
    }
    println!("closed {}", server.wait().unwrap());
}

/// The reading end and the writing end of a new channel.
fn connect(channel: &str) -> (OwnedFd, OwnedFd) {
    if channel == "sockets" {
        let (reader, writer) = UnixStream::pair().unwrap();
        return (reader.into(), writer.into());
    }
    let (reader, writer) = io::pipe().unwrap();
    (reader.into(), writer.into())
}

/// Like the SDKs, drops a last line that was cut short.
fn whole_lines(source: impl Read) -> impl Iterator<Item = Vec<u8>> {
    let mut source = BufReader::new(source);
    iter::from_fn(move || {
        let mut line = Vec::new();
        source.read_until(b'\n', &mut line).ok()?;
        (line.pop() == Some(b'\n')).then_some(line)
    })
}
