//! Just enough HTTP/1.1 for the echo server and its client, with one write for each message.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::{echo, tls};

pub trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
}

impl Message {
    fn header(&self, wanted: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.find_map(|(name, value)| name.eq_ignore_ascii_case(wanted).then_some(value))
    }
}

pub fn read_message(stream: &mut BufReader<Box<dyn Stream>>) -> Result<Message> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head)? > 0, "the connection closed");
    }
    let mut message = Message {
        head,
        body: Vec::new(),
    };
    if message.header("transfer-encoding").is_none() {
        let length = message.header("content-length").unwrap_or("0").parse()?;
        stream.take(length).read_to_end(&mut message.body)?;
        return Ok(message);
    }
    loop {
        let mut size = String::new();
        stream.read_line(&mut size)?;
        let size = u64::from_str_radix(size.trim(), 16)?;
        stream.take(size).read_to_end(&mut message.body)?;
        stream.read_exact(&mut [0; 2])?;
        if size == 0 {
            return Ok(message);
        }
    }
}

pub fn write_message(stream: &mut impl Write, head: &str, body: &[u8]) -> Result<()> {
    let length = body.len();
    let head =
        format!("{head}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n");
    Ok(stream.write_all(&[head.as_bytes(), body].concat())?)
}

/// An initialised MCP session.
pub struct Client {
    address: &'static str,
    tls: Option<Arc<ClientConfig>>,
    head: String,
    connection: Option<BufReader<Box<dyn Stream>>>,
    calls: u64,
}

impl Client {
    pub fn connect(address: &'static str, tls: Option<Arc<ClientConfig>>) -> Result<Self> {
        let host = if tls.is_some() { tls::HOST } else { address };
        let head = format!(
            "POST / HTTP/1.1\r\nhost: {host}\r\naccept: application/json, text/event-stream"
        );
        let mut client = Self {
            address,
            tls,
            head,
            connection: None,
            calls: 0,
        };
        let reply = client.post(echo::INITIALIZE)?;
        client.head += "\r\nmcp-protocol-version: 2025-06-18";
        if let Some(session) = reply.header("mcp-session-id") {
            client.head += &format!("\r\nmcp-session-id: {session}");
        }
        client.post(echo::INITIALIZED)?;
        client.hang_up();
        Ok(client)
    }

    /// The next call opens a new connection.
    pub fn hang_up(&mut self) {
        self.connection = None;
    }

    /// Whether the call reached the server.
    pub fn call(&mut self, tool: &str) -> Result<bool> {
        self.calls += 1;
        let reply = self.post(&echo::call(self.calls, tool, crate::stdio::SMALL))?;
        Ok(echo::is_result(&reply.body))
    }

    fn post(&mut self, body: &str) -> Result<Message> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let stream = TcpStream::connect(self.address)?;
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(Duration::from_secs(30)))?;
                none.insert(BufReader::new(match self.tls.clone() {
                    Some(config) => {
                        let session = ClientConnection::new(config, tls::HOST.try_into()?)?;
                        Box::new(StreamOwned::new(session, stream))
                    }
                    None => Box::new(stream),
                }))
            }
        };
        write_message(connection.get_mut(), &self.head, body.as_bytes())?;
        let reply = read_message(connection)?;
        let text = || String::from_utf8_lossy(&reply.body);
        ensure!(
            reply.head.starts_with("HTTP/1.1 20"),
            "{}{}",
            reply.head,
            text()
        );
        Ok(reply)
    }
}
