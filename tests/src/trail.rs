//! The audit trail as it lies on disk, read without the product's help.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::wait::wait_for;

pub struct Trail {
    pub state_dir: PathBuf,
}

impl Trail {
    /// The `*.jsonl` files, in the order of their names.
    pub fn segments(&self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        collect_segments(&self.state_dir, &mut found);
        found.sort();
        found
    }

    /// Every whole line.
    pub fn text(&self) -> String {
        let whole_lines = |segment| {
            let mut bytes = fs::read(segment).unwrap_or_default();
            let end = bytes.iter().rposition(|&byte| byte == b'\n');
            bytes.truncate(end.map_or(0, |end| end + 1));
            String::from_utf8(bytes).unwrap()
        };
        self.segments().into_iter().map(whole_lines).collect()
    }

    /// The records of one kind that are there now. Only calls are sure to be written promptly.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let (text, mark) = (self.text(), format!(r#""kind":"{kind}""#));
        let lines = text.lines().filter(|line| line.contains(&mark));
        let records = lines.map(|line| crate::message::parse(line.as_bytes()));
        let mut records: Vec<_> = records.filter(|record| record["kind"] == kind).collect();
        records.sort_by_key(|record| record["seq"].as_u64());
        records
    }

    /// Waits until there are at least `count` records of this kind, and returns them all.
    #[track_caller]
    pub fn wait_for(&self, kind: &str, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} records of kind {kind}"), || {
            Some(self.records(kind)).filter(|records| records.len() >= count)
        })
    }

    /// Each call as `"TOOL VERDICT"`, in order.
    pub fn verdicts(&self) -> Vec<String> {
        let describe = |call: &Value| {
            let [tool, verdict] = ["tool", "verdict"].map(|key| call[key].as_str().unwrap());
            format!("{tool} {verdict}")
        };
        self.records("call").iter().map(describe).collect()
    }
}

fn collect_segments(dir: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.is_dir() {
            collect_segments(&path, found);
        } else if path.extension().is_some_and(|ending| ending == "jsonl") {
            found.push(path);
        }
    }
}
