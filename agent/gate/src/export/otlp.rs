//! Records as an `ExportLogsServiceRequest`, in OTLP's JSON encoding.

use std::borrow::Cow;

use jiff::Timestamp;
use mcpfence_core::record::Head;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const INFO: u8 = 9;
const WARN: u8 = 13;
/// The kinds that say that something was not governed, not recorded, or is suspect.
const WARNING_KINDS: [&str; 7] = [
    "finding",
    "gap",
    "loss",
    "miss",
    "off",
    "state_loss",
    "tool_changed",
];

/// The fields of a record that become attributes. Any kind, of any version, reads as this.
#[derive(Deserialize)]
pub(super) struct Fields<'a> {
    pub seq: u64,
    pub time: Timestamp,
    hash: &'a str,
    kind: &'a str,
    host: Cow<'a, str>,
    uid: Option<u32>,
    user: Option<String>,
    server: Option<String>,
    session: Option<String>,
    tool: Option<String>,
    method: Option<String>,
    /// As the client wrote it, which need not be a value that fits a `Value`.
    id: Option<&'a RawValue>,
    transport: Option<&'a str>,
    verdict: Option<&'a str>,
    rule: Option<String>,
    outcome: Option<&'a str>,
    call: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LogRecord<'a> {
    /// OTLP writes 64-bit numbers as text.
    time_unix_nano: String,
    severity_number: u8,
    event_name: String,
    body: AnyValue<'a>,
    attributes: Vec<KeyValue<'a>>,
}

#[derive(Serialize)]
struct KeyValue<'a> {
    key: &'static str,
    value: AnyValue<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum AnyValue<'a> {
    StringValue(Cow<'a, str>),
    IntValue(String),
}

/// A line of the trail.
pub(super) struct Entry<'a> {
    pub fields: Fields<'a>,
    line: &'a str,
}

impl<'a> Entry<'a> {
    /// `None` for a line that has been damaged.
    pub(super) fn of(line: &'a [u8]) -> Option<Self> {
        let line = std::str::from_utf8(line).ok()?;
        let fields = serde_json::from_str(line).ok()?;
        Some(Self { fields, line })
    }

    pub(super) fn head(&self) -> Head {
        let Fields { seq, hash, .. } = self.fields;
        let head = format!("{seq}:{hash}").parse();
        head.unwrap_or(Head {
            seq,
            ..Head::default()
        })
    }

    /// The body is the line as it is, so that the receiver can check the chain.
    fn log_record(&self) -> LogRecord<'_> {
        let fields = &self.fields;
        let is_warning = fields.verdict == Some("deny") || WARNING_KINDS.contains(&fields.kind);
        LogRecord {
            time_unix_nano: fields.time.as_nanosecond().max(0).to_string(),
            severity_number: if is_warning { WARN } else { INFO },
            event_name: format!("mcpfence.{}", fields.kind),
            body: AnyValue::StringValue(self.line.into()),
            attributes: fields.attributes(),
        }
    }
}

impl Fields<'_> {
    fn attributes(&self) -> Vec<KeyValue<'_>> {
        let method = self.method.as_deref();
        let target = match method {
            Some("prompts/get") => "gen_ai.prompt.name",
            Some("tools/call") | None => "gen_ai.tool.name",
            Some(method) if method.starts_with("resources/") => "mcp.resource.uri",
            Some(_) => "mcpfence.target",
        };
        let operation = Some("execute_tool").filter(|_| method == Some("tools/call"));
        let transport = self
            .transport
            .map(|it| if it == "stdio" { "pipe" } else { "tcp" });
        let texts = [
            ("log.record.uid", Some(self.hash)),
            ("mcp.method.name", method),
            ("mcp.session.id", self.session.as_deref()),
            (target, self.tool.as_deref()),
            ("gen_ai.operation.name", operation),
            ("network.transport", transport),
            (
                "error.type",
                self.outcome.filter(|it| it.ends_with("error")),
            ),
            ("user.name", self.user.as_deref()),
            ("mcpfence.server", self.server.as_deref()),
            ("mcpfence.verdict", self.verdict),
            ("mcpfence.rule", self.rule.as_deref()),
        ];
        let id = self.id.map(RawValue::get);
        let id = id.map(|id| serde_json::from_str(id).unwrap_or_else(|_| id.to_owned()));
        let made = [
            ("jsonrpc.request.id", id),
            ("user.id", self.uid.map(|it| it.to_string())),
        ];

        let mut attributes = Vec::new();
        let texts = texts
            .into_iter()
            .map(|(key, text)| (key, text.map(Cow::from)));
        for (key, text) in texts.chain(made.map(|(key, text)| (key, text.map(Cow::from)))) {
            attributes.extend(
                text.map(AnyValue::StringValue)
                    .map(|value| KeyValue { key, value }),
            );
        }
        for (key, number) in [
            ("mcpfence.seq", Some(self.seq)),
            ("mcpfence.call", self.call),
        ] {
            let value = number.map(|it| AnyValue::IntValue(it.to_string()));
            attributes.extend(value.map(|value| KeyValue { key, value }));
        }
        attributes
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    resource_logs: Vec<ResourceLogs<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResourceLogs<'a> {
    resource: Value,
    scope_logs: [ScopeLogs<'a>; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ScopeLogs<'a> {
    scope: Value,
    log_records: Vec<LogRecord<'a>>,
}

pub(super) fn request(entries: &[Entry<'_>]) -> serde_json::Result<Vec<u8>> {
    // A host can be renamed within one trail.
    let by_host = entries.chunk_by(|one, next| one.fields.host == next.fields.host);
    let resource_logs = by_host.map(|entries| {
        let resource = [
            ("service.name", "mcpfence"),
            ("host.name", &entries[0].fields.host),
        ];
        let resource = resource.map(|(key, text)| KeyValue {
            key,
            value: AnyValue::StringValue(text.into()),
        });
        ResourceLogs {
            resource: json!({"attributes": resource}),
            scope_logs: [ScopeLogs {
                scope: json!({"name": "mcpfence", "version": env!("CARGO_PKG_VERSION")}),
                log_records: entries.iter().map(Entry::log_record).collect(),
            }],
        }
    });
    serde_json::to_vec(&Request {
        resource_logs: resource_logs.collect(),
    })
}

/// How many records an `ExportLogsServiceResponse` says were not taken.
pub(super) fn rejected_in(response: &[u8]) -> u64 {
    let response: Value = serde_json::from_slice(response).unwrap_or_default();
    let count = &response["partialSuccess"]["rejectedLogRecords"];
    let in_text = count.as_str().and_then(|it| it.parse().ok());
    count.as_u64().or(in_text).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_id_that_a_client_chooses_keeps_its_call_from_the_export() {
        for (id, shown) in [
            (r#""a""#, "a"),
            ("1e999", "1e999"),
            (r#""\ud800""#, r#""\ud800""#),
        ] {
            let line = format!(
                r#"{{"seq":1,"time":"2026-01-01T00:00:00Z","kind":"call","id":{id},"host":"a","hash":"0"}}"#
            );
            let entry = Entry::of(line.as_bytes()).unwrap();
            let expected = json!({"key": "jsonrpc.request.id", "value": {"stringValue": shown}});
            assert_eq!(json!(entry.fields.attributes())[1], expected);
        }
    }
}
