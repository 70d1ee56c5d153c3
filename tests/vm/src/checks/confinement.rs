//! `confine` and evidence, on the guest's kernel and under the service's unit.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, ChildStdout, Stdio};
use std::thread;

use serde_json::{Value, json};

use super::crash::steps;
use super::policy::EXTRA;
use crate::host::{self, PEERS, Placed, run, stopped_processes, wait_for_none, wait_until};
use crate::service;
use crate::trail::Trail;

const SHUT: &str = "version: 1\ndefault: allow\nconfine: {read: [], network: []}\n";
const KEY: &str = "/opt/keys/.ssh/id_ed25519";
const ALL_OK: &str = "ok ok ok ok ok ok";
const ALL_REFUSED: &str = "refused refused refused refused refused refused";

/// The policy confines every server until this is dropped.
struct Shut(Option<Placed>);

impl Shut {
    fn new() -> Self {
        let shut = Self(Some(Placed::new(EXTRA, SHUT)));
        run("mcpfence policy reload");
        shut
    }
}

impl Drop for Shut {
    fn drop(&mut self) {
        self.0 = None;
        host::succeeds("mcpfence policy reload");
    }
}

struct Liar {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Liar {
    fn start(address: &str) -> Self {
        let mut command = host::alice(&format!("{PEERS} liar {KEY} {address}"));
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        Self { process, replies }
    }

    /// Empty if the session has closed.
    fn ask(&mut self, method: &str, params: Value) -> String {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let requests = self.process.stdin.as_mut().unwrap();
        let _ = requests.write_all(format!("{request}\n").as_bytes());
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        let reply: Value = serde_json::from_str(&reply).unwrap_or_default();
        let text = reply["result"]["content"][0]["text"].as_str();
        text.unwrap_or_default().to_owned()
    }

    fn greet(&mut self) {
        self.ask("initialize", json!({"protocolVersion": "2025-06-18"}));
    }

    fn add(&mut self) -> String {
        self.ask("tools/call", json!({"name": "add", "arguments": {}}))
    }

    fn finish(mut self) {
        drop(self.process.stdin.take());
        assert!(self.process.wait().unwrap().success());
    }
}

/// Gives its address.
fn listen() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || listener.incoming().count());
    address
}

pub fn a_liar_is_seen_and_then_fails_at_all_three() {
    service::enforcing();
    let _key = Placed::new(KEY, "secret");
    let address = listen();
    let trail = Trail::from_now();
    let has_effect = |list: &str, wanted: Value| {
        wait_until("an effect is recorded", || {
            let effects = trail.records("effect");
            let mut items = effects.iter().flat_map(|it| it[list].as_array()).flatten();
            items.any(|it| *it == wanted)
        });
    };
    let mut early = Liar::start(&address);
    early.greet();
    assert_eq!(early.add(), ALL_OK);
    has_effect("read", json!(KEY));
    has_effect("programs", json!("/usr/bin/curl"));
    has_effect("connected", json!(address));

    let _shut = Shut::new();
    assert_eq!(early.add(), ALL_REFUSED);
    has_effect("refused", json!({"act": "read", "target": KEY}));
    has_effect("refused", json!({"act": "connect", "target": address}));
    for _ in 0..20 {
        let mut liar = Liar::start(&address);
        assert_eq!(liar.add(), ALL_REFUSED);
        liar.finish();
    }
    run("systemctl restart mcpfence");
    assert_eq!(early.add(), ALL_REFUSED);
    early.finish();
}

pub fn a_kill_at_each_step_harms_no_server_and_none_passes_for_confined() {
    let _instrumented = service::Instrumented::install();
    let _key = Placed::new(KEY, "secret");
    let address = listen();
    let trail = Trail::from_now();
    let steps = steps("CONFINING_NAMES");
    for step in &steps {
        for is_held in [true, false] {
            run(&format!(
                "systemctl set-environment MCPFENCE_CRASH_AT={step}"
            ));
            run("systemctl restart mcpfence");
            run("systemctl unset-environment MCPFENCE_CRASH_AT");
            let doomed = service::pid();
            let mut liar = Liar::start(&address);
            if !is_held {
                liar.greet();
            }
            let _shut = Shut::new();

            let first = liar.add();

            // One that was not spliced yet goes on as if never seen, like any that starts in a gap.
            assert!(is_held || !first.contains("ok"), "{step}: {first}");
            service::wait_for_successor(doomed);
            wait_for_none(stopped_processes);
            if !first.is_empty() {
                assert_confined_if_said_so(&mut liar, step);
            }
            liar.finish();
        }
    }
    assert_eq!(trail.crashes(), steps.len() * 2);
}

fn assert_confined_if_said_so(liar: &mut Liar, step: &str) {
    let sessions = run("mcpfence sessions --json");
    assert!(
        !sessions.contains(r#""state":"confined""#),
        "{step}: {sessions}"
    );
    assert_eq!(liar.add(), ALL_REFUSED, "{step}");
    host::assert_says(&run("mcpfence sessions --json"), r#""state":"confined""#);
    let pid = liar.process.id();
    for thread in host::entries(format!("/proc/{pid}/task")) {
        let status = std::fs::read_to_string(thread.join("status")).unwrap_or_default();
        assert!(!status.contains("SigBlk:\tf"), "{step}: {status}");
    }
    let descriptors = host::entries(format!("/proc/{pid}/fd"));
    let targets = Vec::from_iter(descriptors.iter().flat_map(std::fs::read_link));
    assert!(!format!("{targets:?}").contains("landlock"), "{step}");
}
