//! The Streamable HTTP pair. The server tells the client which address it saw.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::{Call, Server, report};

/// Prints the address that it listens on.
pub fn server(address: &str, log: Option<&str>) {
    let server = &Server::new(log);
    let listener = TcpListener::bind(address).unwrap();
    println!("{}", listener.local_addr().unwrap());
    thread::scope(|scope| {
        while let Ok((stream, peer)) = listener.accept() {
            scope.spawn(move || {
                let mut stream = BufReader::new(stream);
                while let Some((_, request)) = read_message(&mut stream) {
                    let reply = server.answer(&request).unwrap_or_default();
                    let head = format!("HTTP/1.1 200 OK\r\nx-peer: {peer}");
                    write_message(stream.get_mut(), &head, &reply);
                }
            });
        }
    });
}

/// Makes one call and reports its reply. If `is_direct`, the server must have seen our address.
pub fn client(address: &str, order: &str, is_direct: bool) {
    let mut stream = TcpStream::connect(address).unwrap();
    let ours = format!("x-peer: {}\r\n", stream.local_addr().unwrap());
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: {address}\r\naccept: application/json, text/event-stream"
    );
    write_message(&mut stream, &head, &Call::from_order(order).request());
    let (head, reply) = read_message(&mut BufReader::new(stream)).expect("no reply came");
    let report = report(&reply);
    assert!(
        report.ends_with("denied") || !is_direct || head.contains(&ours),
        "not {ours} in {head}"
    );
    let peer = head.lines().find_map(|line| line.strip_prefix("x-peer: "));
    match peer.filter(|_| !is_direct) {
        Some(peer) => println!("{report}\n{peer}"),
        None => println!("{report}"),
    }
}

fn write_message(stream: &mut TcpStream, head: &str, body: &str) {
    let length = body.len();
    let message = format!(
        "{head}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
    );
    // A peer that has gone shows at the next read.
    let _ = stream.write_all(message.as_bytes());
}

/// The head in lower case, and the body.
fn read_message(stream: &mut BufReader<TcpStream>) -> Option<(String, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).ok().filter(|read| *read > 0)?;
    }
    head.make_ascii_lowercase();
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))?;
    let mut body = vec![0; length.parse().ok()?];
    stream.read_exact(&mut body).ok()?;
    Some((head, body))
}
