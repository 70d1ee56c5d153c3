//! The trail against a real directory. Crashes and full disks are in the end-to-end suite.

mod caps;
mod reading;
mod tampering;
mod writing;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use mcpfence_core::record::{CallRecord, Event, Party, Recorder, Verdict};
use serde_json::Value;
use tempfile::TempDir;

use super::verify::{Report, verify};
use super::{Query, Scan, Settings, Trail, files};

/// In memory, since a disk under load takes long over each sync.
fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

fn capped(mib: u64) -> Settings {
    Settings {
        max_size: ByteSize::mib(mib),
        ..Settings::default()
    }
}

fn party(uid: u32) -> Party {
    Party {
        uid: Some(uid),
        user: Some(format!("user{uid}")),
        server: Some("npm:files".into()),
        session: Some("0123456789ab".into()),
    }
}

fn call_record(uid: u32, tool: &str) -> CallRecord {
    CallRecord {
        party: party(uid),
        tool: tool.into(),
        verdict: if tool == "rm" {
            Verdict::Deny
        } else {
            Verdict::Allow
        },
        rule: (tool == "rm").then(|| "policy#/default".into()),
        method: "tools/call".into(),
        ..CallRecord::default()
    }
}

fn call(uid: u32, tool: &str) -> Event {
    Event::Call(call_record(uid, tool))
}

/// A call whose line is about 2 KiB.
fn bulky(uid: u32) -> Event {
    Event::Call(CallRecord {
        cgroup: Some("x".repeat(1600)),
        ..call_record(uid, "bulky")
    })
}

fn write(trail: &Trail, count: usize, event: impl Fn(usize) -> Event) {
    for index in 0..count {
        trail.record(event(index)).unwrap();
    }
}

/// A closed trail of calls, in segments of about 100 lines.
fn trail_of(count: usize) -> TempDir {
    let dir = scratch();
    write(&open(&dir, 1), count, |index| {
        call(1000, &format!("t{index}"))
    });
    dir
}

fn open(dir: &TempDir, cap_mib: u64) -> Arc<Trail> {
    Trail::open(dir.path(), &capped(cap_mib)).unwrap()
}

fn drain(scan: &mut Scan) -> Vec<Value> {
    let mut found = Vec::new();
    scan.for_each(|_, line| found.push(serde_json::from_slice(line).unwrap()))
        .unwrap();
    found
}

fn find(dir: &TempDir, parameters: &str) -> Vec<Value> {
    let query: Query = serde_urlencoded::from_str(parameters).unwrap();
    drain(&mut Scan::new(dir.path(), &query, None).unwrap())
}

fn seqs(records: &[Value]) -> Vec<u64> {
    records
        .iter()
        .map(|record| record["seq"].as_u64().unwrap())
        .collect()
}

fn paths(dir: &TempDir) -> Vec<PathBuf> {
    let entries = files::list(dir.path()).unwrap();
    entries
        .iter()
        .map(|entry| dir.path().join(&entry.name))
        .collect()
}

fn copy_of(dir: &Path) -> TempDir {
    let copy = scratch();
    for file in fs::read_dir(dir).unwrap().flatten() {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    copy
}

#[track_caller]
fn assert_intact(dir: &TempDir) -> Report {
    let report = verify(dir.path(), &[]).unwrap();
    assert!(report.ok, "{report:#?}");
    report
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        std::thread::sleep(Duration::from_millis(10));
    }
}
