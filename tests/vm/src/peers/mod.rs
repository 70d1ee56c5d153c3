//! MCP clients and servers that start quickly under emulation and notice any changed byte.

pub mod http;
pub mod stdio;

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

/// In place of a tool: asks for the list, which counts as denied if it is empty.
pub const LIST: &str = "tools/list";

/// What the checks ask a client to send.
#[derive(Clone, Debug)]
pub struct Call {
    /// Unique in a run, so that it finds the call in a server's log and in the trail.
    pub id: u64,
    pub tool: String,
    /// The length of an argument that the server echoes.
    pub size: usize,
    pub path: String,
}

impl Call {
    pub fn new(tool: &str) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            tool: tool.to_owned(),
            size: 8,
            path: "/".to_owned(),
        }
    }

    /// The form in which a client is given it.
    pub fn order(&self) -> String {
        format!("{} {} {} {}", self.id, self.tool, self.size, self.path)
    }

    fn from_order(order: &str) -> Self {
        let mut words = order.split(' ');
        let mut word = || words.next().expect("an order has four words");
        Self {
            id: word().parse().unwrap(),
            tool: word().to_owned(),
            size: word().parse().unwrap(),
            path: word().to_owned(),
        }
    }

    pub fn request(&self) -> String {
        if self.tool == LIST {
            return json!({"jsonrpc": "2.0", "id": self.id, "method": LIST}).to_string();
        }
        let arguments = format!(
            r#"{{"path":{},"size":{},"text":"{}"}}"#,
            json!(self.path),
            self.size,
            text(self.id, self.size),
        );
        format!(
            r#"{{"jsonrpc":"2.0","id":{},"method":"tools/call","params":{{"name":{},"arguments":{arguments}}}}}"#,
            self.id,
            json!(self.tool),
        )
    }
}

/// A text that differs from call to call, so that no piece of another can stand in for it.
fn text(id: u64, size: usize) -> String {
    let unit = format!("{id:06x}-");
    let mut text = unit.repeat(size / unit.len() + 1);
    text.truncate(size);
    text
}

/// What a client makes of a reply: its id, then `allowed` or `denied`. Otherwise `corrupt`.
fn report(reply: &[u8]) -> String {
    let read = || {
        let reply: Value = serde_json::from_slice(reply).ok()?;
        let (id, result) = (reply["id"].as_u64()?, &reply["result"]);
        if result["isError"] == true || result["tools"] == json!([]) {
            return Some(format!("{id} denied"));
        }
        if result["tools"].is_array() {
            return Some(format!("{id} allowed"));
        }
        let sent = text(id, result["size"].as_u64()? as usize);
        (result["content"][0]["text"] == sent).then(|| format!("{id} allowed"))
    };
    read().unwrap_or_else(|| format!("corrupt {}", excerpt(reply)))
}

fn excerpt(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(300)].escape_ascii().to_string()
}

/// Runs every tool, and logs the id of each call before it answers.
struct Server(File);

impl Server {
    /// In a container, its pid does not tell it from others, and so it is given a log.
    fn new(log: Option<&str>) -> Self {
        let by_pid = log_path(std::process::id());
        Self(File::create(log.unwrap_or(&by_pid)).unwrap())
    }

    /// Each image describes the tool in its own way.
    fn list(&self, request: &[u8]) -> Option<String> {
        let request: Value = serde_json::from_slice(request).ok()?;
        if request["method"] != LIST {
            return None;
        }
        let id = &request["id"];
        writeln!(&self.0, "{id}").unwrap();
        let description = fs::read_to_string("/description").unwrap_or_default();
        let tools = json!([{"name": "echo", "description": description}]);
        Some(json!({"jsonrpc": "2.0", "id": id, "result": {"tools": tools}}).to_string())
    }

    fn answer(&self, request: &[u8]) -> Option<String> {
        if request.len() < 100
            && let Some(list) = self.list(request)
        {
            return Some(list);
        }
        let read = || {
            let request: Value = serde_json::from_slice(request).ok()?;
            let (id, arguments) = (request["id"].as_u64()?, &request["params"]["arguments"]);
            let size = arguments["size"].as_u64()? as usize;
            (arguments["text"] == text(id, size)).then_some((id, size))
        };
        let call = read();
        let entry = call.map_or_else(|| excerpt(request), |(id, _)| id.to_string());
        (&self.0).write_all((entry + "\n").as_bytes()).unwrap();
        let (id, size) = call?;
        let content = format!(r#"[{{"type":"text","text":"{}"}}]"#, text(id, size));
        Some(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":{content},"size":{size}}}}}"#
        ))
    }
}

fn log_path(pid: u32) -> String {
    format!("/dev/shm/server-{pid}.log")
}

/// The ids of the calls that a server has run, in order. It must have read nothing else.
pub fn received_by(pid: u32) -> Vec<u64> {
    let log = fs::read_to_string(log_path(pid)).unwrap();
    let id = |entry: &str| {
        entry
            .parse()
            .unwrap_or_else(|_| panic!("server {pid} read: {entry}"))
    };
    log.lines().map(id).collect()
}
