//! A session between two buffers, under a judge that denies by name, and all sampling.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::Value;

use crate::json::Json;
use crate::judge::*;
use crate::policy::{Selection, Source, load};
use crate::record::FindingRecord;
use crate::session::{Limits, Outbox, StdioSession};

/// Denies names that contain `forbidden` or `hidden`, and hides the latter.
#[derive(Debug, Default, PartialEq)]
pub struct Notebook {
    pub observing: bool,
    /// Such as `allow echo 1`: the verdict, the name and the id.
    pub calls: Vec<String>,
    pub args: Vec<String>,
    pub continuations: usize,
    /// By the call's index in `calls`.
    pub outcomes: Vec<(u64, Outcome)>,
    pub refusals: Vec<Refusal>,
    pub listed: Vec<String>,
    pub introductions: Vec<Introduction>,
    /// Whether each proof came late.
    pub answered: Vec<bool>,
    pub tools_changed: bool,
    pub list_changed_capability: bool,
    /// The keys of a policy file that decides what is screened.
    pub inspection: &'static str,
    pub findings: Vec<FindingRecord>,
}

impl Notebook {
    fn selection(&self) -> Selection {
        let mode = if self.observing { "observe" } else { "enforce" };
        let text = format!(
            "version: 1\ndefault: allow\nmode: {mode}\n{}",
            self.inspection
        );
        thread_local!(static LOADED: RefCell<HashMap<String, Selection>> = RefCell::default());
        LOADED.with_borrow_mut(|loaded| {
            let selection = loaded.entry(text).or_insert_with_key(|text| {
                let source = Source {
                    path: "p.yaml".into(),
                    bytes: text.clone().into(),
                };
                load(&[source])
                    .policy
                    .unwrap()
                    .select_any(&Default::default())
            });
            selection.clone()
        })
    }
}

impl Judge for Notebook {
    fn enforcing(&mut self) -> bool {
        !self.observing
    }

    fn may_block(&mut self) -> bool {
        false
    }

    fn decide(&mut self, call: &Call<'_>) -> Decision {
        let denied = ["forbidden", "hidden"]
            .iter()
            .any(|word| call.name.contains(word))
            || call.kind == CallKind::Sampling;
        let seq = self.calls.len() as u64;
        let verdict = if denied { "deny" } else { "allow" };
        self.calls
            .push(format!("{verdict} {} {}", call.name, call.id));
        self.args
            .extend(call.args.map(|args| args.raw().to_owned()));
        self.continuations += usize::from(call.continuation);
        if denied && !self.observing {
            return Decision::Deny {
                text: "no \"way\"\n".into(),
            };
        }
        Decision::Forward(Ticket {
            seq,
            started: jiff::Timestamp::UNIX_EPOCH,
        })
    }

    fn is_free(&mut self, call: &Call<'_>) -> bool {
        !call.name.contains("forbidden")
    }

    fn answered(&mut self, is_late: bool) {
        self.answered.push(is_late);
    }

    fn finished(&mut self, ticket: Ticket, outcome: Outcome) {
        self.outcomes.push((ticket.seq, outcome));
    }

    fn refused(&mut self, refusal: &Refusal) {
        self.refusals.push(refusal.clone());
    }

    fn wants_lists_whole(&mut self) -> bool {
        !self.observing
    }

    fn listed(&mut self, tool: Json<'_>) -> bool {
        let name = tool.get("name").and_then(Json::as_str).unwrap_or_default();
        self.listed.push(name.to_string());
        !name.contains("hidden")
    }

    fn set_list_changed_capability(&mut self, has_it: bool) {
        self.list_changed_capability = has_it;
    }

    fn has_list_changed_capability(&mut self) -> bool {
        self.list_changed_capability
    }

    fn shown_tools_changed(&mut self) -> bool {
        std::mem::take(&mut self.tools_changed)
    }

    fn introduced(&mut self, introduction: &Introduction) {
        self.introductions.push(introduction.clone());
    }

    fn screening(&mut self) -> Screening {
        self.selection().screening()
    }

    fn find_secrets(&mut self, text: &[u8], tool: Option<&str>) -> Vec<Exposure> {
        self.selection()
            .exposures(text, tool, || jiff::Timestamp::UNIX_EPOCH)
    }

    fn found(&mut self, finding: FindingRecord) {
        self.findings.push(finding);
    }

    fn instructed(&mut self, instructions: Json<'_>) -> bool {
        !instructions.raw().contains("hidden")
    }

    fn suspend(self: Box<Self>) {}
}

pub struct Rig {
    pub session: StdioSession,
    pub judge: Notebook,
    pub out: Outbox,
}

impl Rig {
    pub fn new() -> Self {
        Self::of(StdioSession::new(Limits::default(), false))
    }

    pub fn limited(max_message_bytes: usize) -> Self {
        let limits = Limits {
            max_message_bytes,
            ..Limits::default()
        };
        Self::of(StdioSession::new(limits, false))
    }

    pub fn of(session: StdioSession) -> Self {
        Self {
            session,
            judge: Notebook::default(),
            out: Outbox::default(),
        }
    }

    pub fn observing(mut self) -> Self {
        self.judge.observing = true;
        self
    }

    pub fn inspecting(mut self, keys: &'static str) -> Self {
        self.judge.inspection = keys;
        self
    }

    pub fn client(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.session
            .client_bytes(bytes.as_ref(), &mut self.judge, &mut self.out);
        self
    }

    pub fn server(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.session
            .server_bytes(bytes.as_ref(), &mut self.judge, &mut self.out);
        self
    }

    pub fn client_eof(&mut self) -> &mut Self {
        self.session.client_eof(&mut self.judge, &mut self.out);
        self
    }

    /// What a restart of the daemon does.
    pub fn save_and_restore(&mut self) {
        let saved = serde_json::to_vec(&(&self.session, &self.out)).unwrap();
        (self.session, self.out) = serde_json::from_slice(&saved).unwrap();
    }

    /// Takes what the server was sent.
    pub fn forwarded(&mut self) -> String {
        String::from_utf8(std::mem::take(&mut self.out.to_server)).unwrap()
    }

    /// Takes what the client was sent.
    pub fn delivered(&mut self) -> String {
        String::from_utf8(std::mem::take(&mut self.out.to_client)).unwrap()
    }

    pub fn answer(&mut self) -> Value {
        serde_json::from_str(&self.delivered()).unwrap()
    }
}

pub fn call(id: &str, name: &str) -> String {
    call_with(id, name, "{}")
}

pub fn call_with(id: &str, name: &str, args: &str) -> String {
    request(
        id,
        "tools/call",
        &format!(r#"{{"arguments":{args},"name":"{name}"}}"#),
    )
}

/// In the key order of the TypeScript SDK, where the id comes last.
pub fn request(id: &str, method: &str, params: &str) -> String {
    format!(r#"{{"method":"{method}","params":{params},"jsonrpc":"2.0","id":{id}}}"#) + "\n"
}

pub fn result(id: &str, result: &str) -> String {
    format!(r#"{{"result":{result},"jsonrpc":"2.0","id":{id}}}"#) + "\n"
}

pub fn text_result(id: &str, text: &str) -> String {
    result(
        id,
        &format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#),
    )
}

pub fn batch(lines: &[String]) -> String {
    let messages: Vec<_> = lines.iter().map(|line| line.trim_end()).collect();
    format!("[{}]\n", messages.join(","))
}
