//! What is hard to bring about from outside: failing disks, torn files, old formats and containers.

mod containers;
mod damage;
mod failures;
mod lists;
mod locks;
mod stored;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use mcpfence_core::identity::{Caller, ServerName, SessionInfo, Transport};
use mcpfence_core::json::Json;
use mcpfence_core::judge::{Call, CallKind, Decision, Judge, Judges};
use mcpfence_core::record::{Event, KeepValues, OnFailure, RecordError, Recorder};
use mcpfence_link::ipc::encode;
use mcpfence_link::message::Ask;
use mcpfence_link::policy_files::PolicyFiles;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::store::state_log::{DIRECTORY, StateLog};
use super::*;
use crate::monitor::MonitorClient;

type Hook = Box<dyn FnOnce() + Send>;

fn run_hook(hook: &Mutex<Option<Hook>>) {
    let hook = hook.lock().take();
    if let Some(hook) = hook {
        hook();
    }
}

#[derive(Default)]
struct MemoryRecorder {
    during_record: Mutex<Option<Hook>>,
    events: Mutex<Vec<Event>>,
    is_full: AtomicBool,
    on_failure: OnFailure,
}

impl Recorder for MemoryRecorder {
    fn record(&self, event: Event) -> Result<u64, RecordError> {
        run_hook(&self.during_record);
        if self.is_full.load(Ordering::Relaxed) {
            return Err(RecordError {
                cause: "full".into(),
                on_failure: self.on_failure,
            });
        }
        let mut events = self.events.lock();
        events.push(event);
        Ok(events.len() as u64)
    }

    fn record_soon(&self, event: Event) {
        let _ = self.record(event);
    }

    fn digest(&self, bytes: &[u8]) -> String {
        blake3::hash(bytes).to_string()
    }

    fn keeps(&self) -> KeepValues {
        KeepValues::Read
    }
}

struct Host {
    dir: TempDir,
    recorder: Arc<MemoryRecorder>,
}

impl Host {
    /// With the file `p.yaml`, which allows by default.
    fn new(body: &str) -> Self {
        let host = Self {
            dir: tempfile::tempdir().unwrap(),
            recorder: Arc::default(),
        };
        host.write("p.yaml", &format!("version: 1\ndefault: allow\n{body}"));
        host
    }

    fn write(&self, name: &str, text: &str) -> std::path::PathBuf {
        let path = self.dir.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        path
    }

    fn file(&self, name: &str) -> std::path::PathBuf {
        self.dir.path().join(DIRECTORY).join(name)
    }

    fn open(&self) -> anyhow::Result<Engine> {
        let policy = self.dir.path().join("p.yaml");
        let path = policy.clone();
        let monitor = MonitorClient::fake(move |ask| {
            let answer = match ask {
                Ask::Policy { .. } => encode(&PolicyFiles::read(&path)),
                Ask::Overlay(path) => encode(&Some(PolicyFiles::read(&path))),
                Ask::CgroupMount => encode(&Some("/sys/fs/cgroup")),
                // Also an empty list.
                _ => encode(&None::<()>),
            };
            answer.unwrap()
        });
        Engine::open(
            Some(&policy),
            self.dir.path(),
            &Settings::default(),
            &Default::default(),
            self.recorder.clone(),
            monitor,
        )
    }
}

fn info(id: &str) -> SessionInfo {
    SessionInfo {
        id: id.into(),
        transport: Transport::Stdio,
        server: ServerName::new("npm:demo"),
        former_name: None,
        other_names: Vec::new(),
        container: None,
        attachment: None,
        instance: None,
        server_process: None,
        caller: Caller {
            uid: Some(1000),
            user: Some("dev".into()),
            cgroup: Some("/job/step".into()),
            ..Caller::default()
        },
        adopted: false,
        started: Timestamp::now(),
    }
}

/// The denial, if there is one.
fn call(judge: &mut Box<dyn Judge>, tool: &str) -> Option<String> {
    let decision = judge.decide(&Call {
        kind: CallKind::Tool,
        method: "tools/call",
        name: tool,
        args: Json::parse(b"{}").ok(),
        id: "1",
        raw: tool.as_bytes(),
        continuation: false,
    });
    match decision {
        Decision::Forward(_) => None,
        Decision::Deny { text } => Some(text),
    }
}

/// Whether the client is shown the tool.
fn list(judge: &mut Box<dyn Judge>, name: &str, description: &str) -> bool {
    let tool = serde_json::json!({"name": name, "description": description}).to_string();
    judge.listed(Json::parse(tool.as_bytes()).unwrap())
}

/// How many calls pass before the first denial.
fn room(judge: &mut Box<dyn Judge>, tool: &str) -> usize {
    (0..100_000)
        .take_while(|_| call(judge, tool).is_none())
        .count()
}
