//! The last step of a server's payload, under a policy that looks for secrets or judges requests.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::conversation::{Conversation, Subject};
use super::redactor::Redactor;
use super::replies::move_to;
use crate::json::Json;
use crate::judge::{CallKind, Judge, Refusal, RefusalRule, Screening};
use crate::policy::denial_of_result;
use crate::record::Treatment;
use crate::wire::{Summarizer, Summary, reply};

/// A payload up to this size is held to its end. A longer one streams, so it can only be redacted.
const MAX_HELD_BYTES: usize = 1 << 20;
const UNJUDGED: &str = "the server sent a request that cannot be judged";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Screen {
    screening: Screening,
    #[serde(with = "crate::wire::compact")]
    pub held: Vec<u8>,
    /// How much of that the client has, if we only watch.
    passed: usize,
    stage: ScreenStage,
    redactor: Redactor,
    /// The call that the payload answers. One that streams is taken to answer the only open call.
    subject: Option<Subject>,
    answered: Option<Subject>,
    /// It has a request that is yet to be judged.
    pub asks: bool,
    pub is_changed: bool,
    /// The process may be no server, so only a JSON-RPC message is looked at.
    is_doubted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum ScreenStage {
    Short,
    /// It is long and may hold a request, which can only be judged whole.
    Long,
    Streaming,
    Refused,
}

impl Screen {
    pub(super) fn new(
        screening: Screening,
        only_open_call: Option<Subject>,
        is_doubted: bool,
    ) -> Self {
        Self {
            screening,
            held: Vec::new(),
            passed: 0,
            stage: ScreenStage::Short,
            redactor: Redactor::default(),
            subject: only_open_call,
            answered: None,
            asks: false,
            is_changed: false,
            is_doubted,
        }
    }

    /// Takes note of a message that has ended.
    pub(super) fn note(&mut self, message: &Summary, answered: Option<Subject>) {
        self.asks |= message.asks() && self.screening.requests;
        self.is_doubted &= !message.has_version();
        self.answered = answered;
    }

    pub(super) fn changes(&self) -> bool {
        self.screening.changes
    }

    /// Whether the client has none of the payload yet.
    pub(super) fn is_withholding(&self) -> bool {
        self.changes() && self.stage != ScreenStage::Streaming
    }

    /// Call this after adding to [`Self::held`].
    pub(super) fn advance(&mut self, max_bytes: usize, judge: &mut dyn Judge, out: &mut Vec<u8>) {
        if !self.changes() {
            out.extend_from_slice(&self.held[self.passed..]);
        }
        // Some clients guess UTF-16 or UTF-32 from these bytes.
        if self.stage == ScreenStage::Short && self.held.iter().take(4).any(|&byte| byte == 0) {
            self.refuse(
                RefusalRule::Encoding,
                "the server sent a message that is not in UTF-8",
                judge,
            );
        }
        if self.stage == ScreenStage::Short && self.held.len() > MAX_HELD_BYTES {
            self.stage = if self.screening.requests && may_ask(&self.held[..MAX_HELD_BYTES]) {
                ScreenStage::Long
            } else {
                ScreenStage::Streaming
            };
        }
        if self.stage == ScreenStage::Long && self.held.len() > max_bytes {
            self.stage = ScreenStage::Streaming;
        }
        match self.stage {
            ScreenStage::Streaming => {
                let tool = self.subject.as_ref().and_then(|it| it.tool.as_deref());
                let out = if self.screening.changes {
                    out
                } else {
                    &mut Vec::new()
                };
                self.redactor.advance(&mut self.held, tool, judge, out);
            }
            ScreenStage::Refused => self.keep_only_ending(),
            ScreenStage::Short | ScreenStage::Long => {}
        }
        self.passed = self.held.len();
    }

    pub(super) fn is_slow(&self) -> bool {
        self.stage == ScreenStage::Long
    }

    fn is_whole(&self) -> bool {
        matches!(self.stage, ScreenStage::Short | ScreenStage::Long)
    }

    /// Returns whether the client gets anything but the payload as it came.
    pub(super) fn end(mut self, judge: &mut dyn Judge, out: &mut Vec<u8>) -> bool {
        if self.is_whole() && self.is_doubted {
            if self.changes() {
                move_to(out, self.held);
            }
            return false;
        }
        // Some clients read JSON values, and take no notice of lines.
        if self.screening.requests
            && self.is_whole()
            && matches!(self.held.trim_ascii_start(), [b'{' | b'[' | b'"', ..])
            && names_request(&self.held)
            && Json::parse_lenient(&self.held).is_err()
        {
            self.refuse(RefusalRule::Malformed, UNJUDGED, judge);
        }
        let is_whole = self.is_whole();
        let mut is_changed = self.is_changed || !is_whole;
        if is_whole {
            self.subject = self.answered.take();
        }
        let mut rest = Vec::new();
        let tool = self.subject.as_ref().and_then(|it| it.tool.as_deref());
        self.redactor.finish(&self.held, tool, judge, &mut rest);

        let mut findings = std::mem::take(&mut self.redactor.findings);
        let denial = findings.iter().find(|it| it.action == Treatment::Denied);
        let denial = denial
            .filter(|_| is_whole)
            .and_then(|it| self.denial(&denial_of_result(it)));
        for mut finding in findings.drain(..) {
            finding.action = match denial {
                _ if !self.changes() => Treatment::Recorded,
                Some(_) => Treatment::Denied,
                None => finding.action.min(Treatment::Redacted),
            };
            is_changed |= finding.action > Treatment::Recorded;
            if let Some(subject) = &self.subject {
                finding.call = Some(subject.seq).filter(|&seq| seq != 0);
                finding.tool.clone_from(&subject.tool);
            }
            judge.found(finding);
        }
        if self.changes() {
            move_to(out, denial.unwrap_or(rest));
        }
        is_changed && self.changes()
    }

    /// Call this as soon as the payload's JSON has ended.
    pub(super) fn judge_requests(
        &mut self,
        conversation: &mut Conversation,
        judge: &mut dyn Judge,
    ) {
        self.asks = false;
        if !self.is_whole() {
            return self.refuse(RefusalRule::TooLarge, UNJUDGED, judge);
        }
        let answers_tool = self.answered.as_ref().is_some_and(|it| it.tool.is_some());
        match conversation.judge_server_requests(&self.held, answers_tool, judge) {
            Ok(Some(edited)) if self.changes() => {
                self.held = edited.into_bytes();
                self.is_changed = true;
            }
            Ok(_) => {}
            Err(rule) => self.refuse(rule, UNJUDGED, judge),
        }
    }

    /// Only the answer to a call is denied. Without any other message the session could not go on.
    fn denial(&self, text: &str) -> Option<Vec<u8>> {
        let subject = self.subject.as_ref()?;
        let id = Json::parse_lenient(&self.held).ok()?.get("id")?.raw();
        let mut denial = match subject.tool {
            Some(_) => reply::denial(CallKind::Tool, id, text),
            None => reply::denial_as_error(id, text),
        };
        denial.extend(&self.held[self.held.trim_ascii_end().len()..]);
        Some(denial)
    }

    fn keep_only_ending(&mut self) {
        self.held = Vec::from_iter(self.held.pop().filter(|&last| last == b'\n'));
    }

    /// With its end gone, what the client may have of the payload is no message.
    fn refuse(&mut self, rule: RefusalRule, detail: &str, judge: &mut dyn Judge) {
        self.stage = ScreenStage::Refused;
        self.keep_only_ending();
        self.passed = self.held.len();
        self.redactor.forget_context();
        judge.refused(&Refusal {
            rule,
            detail: detail.into(),
            enforced: self.changes(),
        });
    }
}

pub(super) fn names_request(bytes: &[u8]) -> bool {
    ["sampling", "elicitation", "roots", "inputRequests"]
        .iter()
        .any(|word| memmem::find_iter(bytes, word).any(|at| bytes[..at].ends_with(b"\"")))
}

fn may_ask(start: &[u8]) -> bool {
    let mut summarizer = Summarizer::default();
    summarizer.feed(start, &mut |_| {});
    !summarizer.is_not_json()
        && (summarizer.is_batch() || !summarizer.unfinished().is_plain_reply())
}
