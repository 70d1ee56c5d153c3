//! An HTTP client that sends and shows exact bytes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use mcpfence_tests::*;

pub const MCP_HEADERS: &str =
    "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n";

/// `line` is as in `GET /health`, and each of `headers` ends in CRLF.
pub fn message(line: &str, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let head = format!(
        "{line} HTTP/1.1\r\nHost: localhost:1\r\n{headers}Content-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

pub fn post(payload: &Value, headers: &str) -> Vec<u8> {
    message(
        "POST /mcp",
        &format!("{MCP_HEADERS}{headers}"),
        payload.to_string(),
    )
}

pub fn post_call(tool: &str, headers: &str) -> Vec<u8> {
    post(&call(1, tool, json!({})), headers)
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    #[track_caller]
    pub fn to(address: SocketAddr) -> Self {
        Self::of(TcpStream::connect(address).unwrap())
    }

    /// A socket belongs to the file-system user of the thread that makes it.
    pub fn as_user(user: User, address: SocketAddr) -> Self {
        let before = nix::unistd::setfsuid(user.uid.into());
        let stream = TcpStream::connect(address);
        nix::unistd::setfsuid(before);
        Self::of(stream.unwrap())
    }

    pub fn of(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    #[track_caller]
    pub fn ask(&mut self, request: impl AsRef<[u8]>) -> Response {
        self.send(request).response()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str) -> Reply {
        self.ask(post_call(tool, "")).reply()
    }

    #[track_caller]
    pub fn response(&mut self) -> Response {
        let mut response = self.head();
        if let Some(length) = response.header("content-length") {
            response.body = self.bytes(length.parse().unwrap());
        } else if response.header("transfer-encoding").is_some() {
            response.body = self.chunked_body();
        }
        response
    }

    #[track_caller]
    pub fn chunked_body(&mut self) -> Vec<u8> {
        std::iter::from_fn(|| self.chunk()).flatten().collect()
    }

    #[track_caller]
    pub fn head(&mut self) -> Response {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(
                self.0.read_line(&mut head).unwrap(),
                0,
                "closed after {head:?}"
            );
        }
        Response {
            status: head[9..12].parse().unwrap(),
            head,
            body: Vec::new(),
        }
    }

    /// Reads chunks until what they hold ends with `ending`.
    #[track_caller]
    pub fn stream_until(&mut self, ending: &str) -> String {
        let mut bytes = Vec::new();
        while !bytes.ends_with(ending.as_bytes()) {
            bytes.extend(self.chunk().expect("the stream ended"));
        }
        String::from_utf8(bytes).unwrap()
    }

    #[track_caller]
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Waits for the other side to close or reset, with nothing more said.
    #[track_caller]
    pub fn expect_end(&mut self) {
        match self.0.read(&mut [0]) {
            Ok(count) => assert_eq!(count, 0, "more bytes came"),
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
        }
    }

    #[track_caller]
    fn chunk(&mut self) -> Option<Vec<u8>> {
        let mut size = String::new();
        self.0.read_line(&mut size).unwrap();
        let size = usize::from_str_radix(size.trim(), 16).unwrap();
        let mut chunk = self.bytes(size + 2);
        chunk.truncate(size);
        (size > 0).then_some(chunk)
    }
}

#[derive(Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn reply(&self) -> Reply {
        match serde_json::from_slice(&self.body) {
            Ok(value) => Reply(value),
            Err(error) => panic!("{error}: {}{:.300}", self.head, self.text()),
        }
    }
}
