//! An OTLP/HTTP endpoint whose answers a test chooses.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use flate2::read::GzDecoder;

pub struct Post {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: String,
}

/// `answer` gives a status, with any headers after it, and a body.
pub fn collect(
    listener: TcpListener,
    answer: impl Fn(Post) -> (&'static str, &'static str) + Send + Sync + 'static,
) {
    let answer = Arc::new(answer);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = Arc::clone(&answer);
            thread::spawn(move || {
                let mut stream = BufReader::new(stream);
                while let Ok(post) = read_post(&mut stream) {
                    let (status, body) = answer(post);
                    let length = body.len();
                    let reply =
                        format!("HTTP/1.1 {status}\r\ncontent-length: {length}\r\n\r\n{body}");
                    let _ = stream.get_mut().write_all(reply.as_bytes());
                }
            });
        }
    });
}

fn read_post(stream: &mut BufReader<TcpStream>) -> io::Result<Post> {
    let mut head = String::new();
    while stream.read_line(&mut head)? > 2 {}
    head.make_ascii_lowercase();
    let length = head
        .lines()
        .find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
    let mut packed = vec![0; length.ok_or(io::ErrorKind::UnexpectedEof)?];
    stream.read_exact(&mut packed)?;
    let body = io::read_to_string(GzDecoder::new(&packed[..]))?;
    Ok(Post { head, body })
}
