//! The audit trail, read from its files as a log shipper would.

use std::collections::HashMap;
use std::fs;

use serde_json::Value;

use crate::host;
use crate::session::Reply;

/// The part of the trail that is written from now on.
pub struct Trail {
    earlier: usize,
}

impl Trail {
    pub fn from_now() -> Self {
        Self {
            earlier: text().matches('\n').count(),
        }
    }

    pub fn whole() -> Self {
        Self { earlier: 0 }
    }

    pub fn records(&self, kind: &str) -> Vec<Value> {
        let text = text();
        let wanted = format!(r#""kind":"{kind}""#);
        let lines = text.split_inclusive('\n').skip(self.earlier);
        let lines = lines.filter(|line| line.ends_with('\n') && line.contains(&wanted));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The record of each call, by the call's id. No call may have two.
    pub fn calls(&self) -> HashMap<u64, Value> {
        let mut calls = HashMap::new();
        for record in self.records("call") {
            let earlier = calls.insert(record["id"].as_u64().unwrap(), record);
            assert_eq!(earlier, None, "a call was recorded twice");
        }
        calls
    }

    /// Each reply has its record, with the verdict that the client saw.
    #[track_caller]
    pub fn assert_records(&self, replies: &[(u64, Reply)]) {
        let calls = self.calls();
        for (id, reply) in replies {
            let record = calls
                .get(id)
                .unwrap_or_else(|| panic!("call {id} has no record"));
            let verdict = if *reply == Reply::Allowed {
                "allow"
            } else {
                "deny"
            };
            assert!(
                record["verdict"] == verdict && record["user"] == "alice",
                "{reply:?}: {record}"
            );
        }
    }

    /// How many times the daemon found that the one before it had died.
    pub fn crashes(&self) -> usize {
        let gaps = self.records("gap");
        gaps.iter().filter(|gap| gap["reason"] == "crash").count()
    }
}

pub fn assert_chain_verifies() {
    host::run("mcpfence audit verify --state-dir /var/lib/mcpfence");
}

fn text() -> String {
    let files = ["/var/lib/mcpfence", "/var/lib/mcpfence/audit"]
        .map(host::entries)
        .concat();
    let segments = files
        .iter()
        .filter(|file| file.extension().is_some_and(|end| end == "jsonl"));
    segments
        .map(|file| fs::read_to_string(file).unwrap())
        .collect()
}
