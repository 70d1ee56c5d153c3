//! Calls as OCSF API Activity events, one a line.

use mcpfence_core::record::{CallRecord, Event, Record, Verdict};
use serde_json::{Value, json};

use super::printer::Printer;
use crate::cli::output::print_json_lines;
use crate::control::Records;

const SCHEMA_VERSION: &str = "1.6.0";
const APPLICATION_ACTIVITY: u32 = 6;
const API_ACTIVITY: u32 = 6003;
const OTHER: u32 = 99;

pub(crate) struct Ocsf;

impl Printer for Ocsf {
    fn print(&mut self, batch: &[u8]) -> anyhow::Result<()> {
        let mut events = Vec::new();
        for line in Records::lines(batch) {
            let record = Record::parse(line)?;
            if let Event::Call(call) = &record.event {
                events.push(event(&record, call, &String::from_utf8_lossy(line)));
            }
        }
        print_json_lines(events)
    }
}

/// OCSF's id and name for each.
struct Ruling {
    action: (u32, &'static str),
    disposition: (u32, &'static str),
    severity: (u32, &'static str),
}

fn ruling(call: &CallRecord) -> Ruling {
    let (action, disposition, severity) = match call.verdict {
        Verdict::Deny => ((2, "Denied"), (2, "Blocked"), (3, "Medium")),
        Verdict::Pending => ((2, "Denied"), (14, "Delayed"), (2, "Low")),
        Verdict::Allow if call.would.is_some() => ((3, "Observed"), (15, "Detected"), (2, "Low")),
        Verdict::Allow => ((1, "Allowed"), (1, "Allowed"), (1, "Informational")),
    };
    Ruling {
        action,
        disposition,
        severity,
    }
}

/// A class does not tell making something from changing it.
fn activity(call: &CallRecord) -> (u32, &str) {
    match (call.class.as_deref(), call.method.as_str()) {
        (Some("read"), _) | (_, "resources/read" | "prompts/get") => (2, "Read"),
        (Some("write"), _) => (3, "Update"),
        (Some("destructive"), _) => (4, "Delete"),
        (class, method) => (OTHER, class.unwrap_or(method)),
    }
}

fn event(record: &Record, call: &CallRecord, line: &str) -> Value {
    let party = &call.party;
    let (activity_id, activity_name) = activity(call);
    let ruling = ruling(call);
    let source = match party.uid {
        Some(_) => json!({"hostname": record.host}),
        None => json!({"name": "unknown"}),
    };
    let mut event = json!({
        "category_uid": APPLICATION_ACTIVITY,
        "category_name": "Application Activity",
        "class_uid": API_ACTIVITY,
        "class_name": "API Activity",
        "type_uid": API_ACTIVITY * 100 + activity_id,
        "activity_id": activity_id,
        "activity_name": activity_name,
        "time": record.time.as_millisecond(),
        "severity_id": ruling.severity.0,
        "severity": ruling.severity.1,
        "action_id": ruling.action.0,
        "action": ruling.action.1,
        "disposition_id": ruling.disposition.0,
        "disposition": ruling.disposition.1,
        "message": call.reason,
        "metadata": {
            "version": SCHEMA_VERSION,
            "profiles": ["host", "security_control"],
            "product": {"name": "mcpfence", "version": env!("CARGO_PKG_VERSION")},
            "uid": format!("{}:{}", record.host, record.seq),
            "sequence": record.seq,
        },
        "actor": {
            "user": {"name": party.user, "uid": party.uid.map(|it| it.to_string())},
            "session": {"uid": party.session.as_deref().unwrap_or("unknown")},
            "process": {"pid": call.client.map(|it| it.pid)},
            "app_name": call.client_program,
        },
        "api": {
            "operation": call.tool,
            "service": {"name": party.server},
            "group": {"name": call.method},
        },
        "policy": {"uid": call.policy, "name": call.rule},
        "device": {"type_id": 0, "hostname": record.host},
        "src_endpoint": source,
        "raw_data": line,
    });
    drop_absent(&mut event);
    event
}

/// OCSF has no null, and no object without a field that identifies it.
fn drop_absent(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(drop_absent);
        fields.retain(|_, it| !it.is_null() && it.as_object().is_none_or(|it| !it.is_empty()));
    }
}
