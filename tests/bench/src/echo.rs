//! An MCP server that does as little as possible, so that what stands in front of it shows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use memchr::memmem;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::http;

pub const HTTP_ADDRESS: &str = "127.0.0.1:8080";
/// The text of a result is a run of this letter, as long as the call's `length` asks.
pub const FILLER: u8 = b'x';
/// This tool answers with code and prose, which are harder to search than one letter.
pub const SOURCE_TOOL: &str = "list_source";
static SOURCE: LazyLock<String> = LazyLock::new(|| {
    json!(concat!(
        include_str!("echo.rs"),
        include_str!("../../../docs/policy.md")
    ))
    .to_string()
});
/// More than any proxy keeps connections, so that none waits and none needs a new thread.
const HTTP_THREADS: usize = 16;

pub const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}"#;
pub const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub const LIST: &str = r#"{"jsonrpc":"2.0","id":"list","method":"tools/list"}"#;
/// If the server's folder has this file, it holds the result of `tools/list`.
pub const TOOLS_FILE: &str = "tools.json";
/// The server takes a millisecond over a call of this tool.
pub const SLOW_TOOL: &str = "read_text_file";

/// A `tools/call` and its newline.
pub fn call(id: u64, tool: &str, length: usize) -> String {
    call_on(id, tool, "/home/alice/project/src/main.rs", length)
}

pub fn call_on(id: u64, tool: &str, path: &str, length: usize) -> String {
    let arguments = format!(r#"{{"path":"{path}","encoding":"utf-8","length":{length}}}"#);
    let params = format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#) + "\n"
}

/// Whether a reply came from the server, not from a proxy that refused the call.
pub fn is_result(reply: &[u8]) -> bool {
    memmem::find(&reply[..reply.len().min(256)], &[FILLER; 16]).is_some()
}

/// Prints an empty line when it is about to read.
pub fn serve_stdio() -> Result<()> {
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let tools = std::fs::read_to_string(TOOLS_FILE).ok();
    let list =
        tools.map(|tools| format!(r#"{{"jsonrpc":"2.0","id":"list","result":{tools}}}"#) + "\n");
    output.write_all(b"\n")?;
    let (mut request, mut reply) = (Vec::new(), Vec::new());
    while io::stdin().lock().read_until(b'\n', &mut request)? > 0 {
        if let Some(list) = list
            .as_ref()
            .filter(|_| request.starts_with(LIST.as_bytes()))
        {
            output.write_all(list.as_bytes())?;
        } else {
            answer(&request, &mut reply)?;
            output.write_all(&reply)?;
        }
        request.clear();
    }
    Ok(())
}

pub fn serve_http(tls: Option<Arc<ServerConfig>>) -> Result<()> {
    let listener = TcpListener::bind(HTTP_ADDRESS)?;
    thread::scope(|scope| {
        for _ in 0..HTTP_THREADS {
            // A connection ends in an error when its client goes.
            scope.spawn(|| {
                listener
                    .incoming()
                    .flatten()
                    .for_each(|stream| drop(serve(stream, tls.clone())))
            });
        }
    });
    Ok(())
}

fn serve(stream: TcpStream, tls: Option<Arc<ServerConfig>>) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream: Box<dyn http::Stream> = match tls {
        Some(config) => Box::new(StreamOwned::new(ServerConnection::new(config)?, stream)),
        None => Box::new(stream),
    };
    let mut stream = BufReader::new(stream);
    let mut reply = Vec::new();
    loop {
        let request = http::read_message(&mut stream)?;
        answer(&request.body, &mut reply)?;
        let status = match (request.head.starts_with("POST"), reply.is_empty()) {
            (false, _) => "405 Method Not Allowed",
            (true, true) => "202 Accepted",
            (true, false) => "200 OK",
        };
        http::write_message(stream.get_mut(), &format!("HTTP/1.1 {status}"), &reply)?;
    }
}

/// Leaves `reply` empty if none is due.
fn answer(request: &[u8], reply: &mut Vec<u8>) -> Result<()> {
    reply.clear();
    if let Some(length) = digits_after(request, br#""length":"#) {
        let id = digits_after(request, br#""id":"#).context("a call has no id")?;
        write!(
            reply,
            r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":""#
        )?;
        if memmem::find(request, SLOW_TOOL.as_bytes()).is_some() {
            thread::sleep(Duration::from_millis(1));
        }
        let end = reply.len() + length.parse::<usize>()?;
        if memmem::find(request, SOURCE_TOOL.as_bytes()).is_some() {
            reply.extend([FILLER; 16]);
            while reply.len() < end {
                reply.extend(SOURCE.trim_matches('"').as_bytes());
            }
        }
        reply.resize(end.max(reply.len()), FILLER);
        reply.extend(b"\"}]}}\n");
    } else if let Ok(request) = serde_json::from_slice::<Value>(request)
        && let Some(id) = request.get("id")
    {
        let result = match request["method"].as_str() {
            Some("initialize") => json!({
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "echo", "version": "1"},
            }),
            Some("tools/list") => {
                json!({"tools": [{"name": "file", "inputSchema": {"type": "object"}}]})
            }
            _ => json!({}),
        };
        writeln!(
            reply,
            "{}",
            json!({"jsonrpc": "2.0", "id": id, "result": result})
        )?;
    }
    Ok(())
}

fn digits_after<'a>(message: &'a [u8], key: &[u8]) -> Option<&'a str> {
    let rest = &message[memmem::find(message, key)? + key.len()..];
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&rest[..digits]).ok()
}
