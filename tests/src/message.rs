//! Building requests and judging replies.

use serde_json::{Value, json};

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    let params = json!({"name": tool, "arguments": arguments});
    request(id, "tools/call", params)
}

pub fn initialize(id: impl Into<Value>) -> Value {
    let client = json!({"name": "raw-client", "version": "1"});
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    request(id, "initialize", params)
}

/// The request as protocol 2026-07-28 has it, which needs no `initialize`.
pub fn modern(mut request: Value) -> Value {
    request["params"]["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "raw-client", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    request
}

/// A message as it goes over stdio.
pub fn line(message: &Value) -> String {
    format!("{message}\n")
}

/// Definitions with long descriptions. Each `series` has names of its own, so none is known yet.
pub fn new_tools(series: impl std::fmt::Display, count: usize) -> Vec<Value> {
    let description = "Gets the record with this id, and says who last changed it. ".repeat(16);
    (0..count)
        .map(|n| json!({"name": format!("get_{series}_{n}"), "description": description}))
        .collect()
}

#[track_caller]
pub fn json_lines(text: &[u8]) -> Vec<Value> {
    let lines = text.split(|&byte| byte == b'\n');
    lines.filter(|line| !line.is_empty()).map(parse).collect()
}

#[track_caller]
pub(crate) fn parse(line: &[u8]) -> Value {
    match serde_json::from_slice(line) {
        Ok(value) => value,
        Err(error) => panic!("{error}: {:.600}", String::from_utf8_lossy(line)),
    }
}

/// A response, with `result` or `error`.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply(pub Value);

impl Reply {
    /// The first text of a tool's result, or the error's message.
    pub fn text(&self) -> &str {
        let text = self.0["result"]["content"][0]["text"].as_str();
        text.or(self.0["error"]["message"].as_str()).unwrap_or("")
    }

    /// The call succeeded.
    pub fn is_allowed(&self) -> bool {
        self.0["result"].is_object() && self.0["result"]["isError"] != true
    }

    /// A failed tool result that mcpfence wrote.
    pub fn is_denied(&self) -> bool {
        self.0["result"]["isError"] == true && self.text().contains("mcpfence")
    }

    #[track_caller]
    pub fn allowed(self) -> Self {
        assert!(
            self.is_allowed(),
            "not allowed: {:.600}",
            self.0.to_string()
        );
        self
    }

    #[track_caller]
    pub fn denied(self) -> Self {
        assert!(self.is_denied(), "not denied: {:.600}", self.0.to_string());
        self
    }

    /// The names in a `tools/list` result.
    #[track_caller]
    pub fn tool_names(&self) -> Vec<String> {
        let Some(tools) = self.0["result"]["tools"].as_array() else {
            panic!("not a list of tools: {}", self.0);
        };
        let names = tools.iter().map(|tool| tool["name"].as_str().unwrap());
        names.map(str::to_owned).collect()
    }
}

/// A secret of the kind `aws-key-id`, in two parts so that no scanner takes this file for a leak.
pub const SECRET: &str = concat!("AKIA", "Q3ZT7KWM2XRV5HJD");
pub const PLACEHOLDER: &str = "MCPFENCE-REDACTED-aws-key-id";
