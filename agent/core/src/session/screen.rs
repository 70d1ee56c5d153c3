//! The last step of a server's payload, under a policy that looks for secrets or judges requests.

use serde::{Deserialize, Serialize};

use super::conversation::{Conversation, Subject};
use super::redactor::Redactor;
use crate::judge::{CallKind, Judge, Refusal, RefusalRule, Screening};
use crate::policy::denial_of_result;
use crate::record::Treatment;
use crate::wire::{Summarizer, Summary, reply};

/// A payload up to this size is held to its end. A longer one streams, so it can only be redacted.
const MAX_HELD_BYTES: usize = 1 << 20;
const NOT_UTF8: &str = "the server sent a message that is not in UTF-8";
const UNJUDGED: &str = "the server sent what may be a request, in a form that cannot be judged";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Screen {
    screening: Screening,
    /// Otherwise the client gets each byte at once, and we search a copy.
    holds: bool,
    #[serde(with = "crate::wire::compact")]
    pub held: Vec<u8>,
    /// How much of that has been looked at.
    seen: usize,
    stage: ScreenStage,
    redactor: Redactor,
    /// The call that the payload answers, once its end has shown that.
    answered: Option<Subject>,
    /// It has a request that is yet to be judged.
    pub asks: bool,
    pub is_changed: bool,
    /// It may be no message at all, so it is left alone unless it turns out to be JSON-RPC.
    is_doubted: bool,
    is_refused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum ScreenStage {
    Short,
    /// It is long and may hold a request, which can only be judged whole.
    Long,
    Streaming,
}

impl Screen {
    /// `is_withheld` says that an earlier step holds the payload back anyway.
    pub(super) fn new(screening: Screening, is_withheld: bool, is_doubted: bool) -> Self {
        Self {
            screening,
            holds: screening.changes || is_withheld,
            held: Vec::new(),
            seen: 0,
            stage: ScreenStage::Short,
            redactor: Redactor::default(),
            answered: None,
            asks: false,
            is_changed: false,
            is_doubted,
            is_refused: false,
        }
    }

    /// Takes note of a message that has ended.
    pub(super) fn note(&mut self, message: &Summary, answered: Option<Subject>) {
        self.asks |= message.asks() && self.screening.requests;
        self.is_doubted &= !message.has_version();
        self.answered = answered;
    }

    pub(super) fn holds(&self) -> bool {
        self.holds
    }

    /// Whether the client has none of the payload yet.
    pub(super) fn is_withholding(&self) -> bool {
        self.holds && self.is_whole()
    }

    pub(super) fn is_slow(&self) -> bool {
        self.stage == ScreenStage::Long
    }

    fn is_whole(&self) -> bool {
        self.stage != ScreenStage::Streaming
    }

    fn is_dropped(&self) -> bool {
        self.is_refused && self.screening.changes
    }

    /// Call this after adding to [`Self::held`].
    pub(super) fn advance(
        &mut self,
        summarizer: &Summarizer,
        max_bytes: usize,
        judge: &mut dyn Judge,
        out: &mut Vec<u8>,
    ) {
        if !self.holds {
            out.extend_from_slice(&self.held[self.seen..]);
        }
        // A batch is no single call's answer.
        self.answered.take_if(|_| summarizer.is_batch());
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
        if !self.is_doubted {
            self.check(summarizer, judge);
        }
        if self.is_dropped() {
            self.keep_only_ending();
        } else if !self.is_whole() {
            let out = if self.holds { out } else { &mut Vec::new() };
            self.redactor.advance(&mut self.held, judge, out);
        }
        self.seen = self.held.len();
    }

    fn check(&mut self, summarizer: &Summarizer, judge: &mut dyn Judge) {
        // Some clients guess UTF-16 or UTF-32 from the first bytes.
        if self.seen < 4 && self.held.iter().take(4).any(|&byte| byte == 0) {
            self.refuse(RefusalRule::Encoding, NOT_UTF8, judge);
        }
        if !self.screening.requests {
            return;
        }
        // Some end a line at a carriage return, and some take no notice of lines.
        let new = &self.held[self.seen.saturating_sub(1)..];
        let mut after_returns = memchr::memchr_iter(b'\r', new).filter_map(|at| new.get(at + 1));
        if summarizer.has_second_object() || after_returns.any(|&next| next != b'\n') {
            self.refuse(RefusalRule::Malformed, UNJUDGED, judge);
        }
        if self.asks && !self.is_whole() {
            self.refuse(RefusalRule::TooLarge, UNJUDGED, judge);
        }
    }

    /// Call this as soon as the payload's JSON has ended.
    pub(super) fn judge_requests(
        &mut self,
        conversation: &mut Conversation,
        judge: &mut dyn Judge,
    ) {
        self.asks = false;
        if self.is_refused || !self.is_whole() {
            return;
        }
        let answers_tool = self.answered.as_ref().is_some_and(|it| it.tool.is_some());
        match conversation.judge_server_requests(&self.held, answers_tool, judge) {
            Ok(Some(edited)) if self.holds => {
                self.held = edited.into_bytes();
                self.seen = self.held.len();
                self.is_changed = true;
            }
            Ok(_) => {}
            Err(rule) => self.refuse(rule, UNJUDGED, judge),
        }
    }

    /// Returns whether the client gets anything but the payload as it came.
    pub(super) fn end(
        mut self,
        summarizer: &Summarizer,
        judge: &mut dyn Judge,
        out: &mut Vec<u8>,
    ) -> bool {
        if self.is_whole() && self.is_doubted {
            if self.holds {
                move_to(out, self.held);
            }
            return false;
        }
        // The next lines could finish it.
        if self.screening.requests && summarizer.is_inside_value() && self.held.ends_with(b"\n") {
            self.refuse(RefusalRule::Malformed, UNJUDGED, judge);
        }
        if self.is_dropped() {
            self.keep_only_ending();
            let denial =
                self.denial("Denied by mcpfence: the server's answer cannot be inspected.");
            out.extend(denial.unwrap_or(self.held));
            return true;
        }
        let mut rest = Vec::new();
        // A payload that streams is treated alike from its start, when its call was unknown.
        let tool = self
            .answered
            .as_ref()
            .filter(|_| self.is_whole())
            .and_then(|it| it.tool.as_deref());
        self.redactor.finish(&self.held, tool, judge, &mut rest);

        let findings = std::mem::take(&mut self.redactor.findings);
        let denied = findings.iter().find(|it| it.action == Treatment::Denied);
        let denial = denied.and_then(|it| self.denial(&denial_of_result(it)));
        let mut is_changed = self.is_changed || !self.is_whole();
        for mut finding in findings {
            finding.action = match denial {
                _ if !self.holds => Treatment::Recorded,
                Some(_) => Treatment::Denied,
                None => finding.action.min(Treatment::Redacted),
            };
            is_changed |= finding.action > Treatment::Recorded;
            if let Some(subject) = &self.answered {
                finding.call = Some(subject.seq).filter(|&seq| seq != 0);
                finding.tool.clone_from(&subject.tool);
            }
            judge.found(finding);
        }
        if self.holds {
            move_to(out, denial.unwrap_or(rest));
        }
        is_changed && self.holds
    }

    /// Only the answer to a call is denied, since without any other the session could not go on.
    fn denial(&self, text: &str) -> Option<Vec<u8>> {
        let subject = self.answered.as_ref().filter(|_| self.is_whole())?;
        let mut denial = match subject.tool {
            Some(_) => reply::denial(CallKind::Tool, &subject.id, text),
            None => reply::denial_as_error(&subject.id, text),
        };
        denial.extend(&self.held[self.held.trim_ascii_end().len()..]);
        Some(denial)
    }

    /// With its end gone, what the client may have of the payload is no message.
    fn keep_only_ending(&mut self) {
        self.held = Vec::from_iter(self.held.pop().filter(|&last| last == b'\n'));
    }

    fn refuse(&mut self, rule: RefusalRule, detail: &str, judge: &mut dyn Judge) {
        if !std::mem::replace(&mut self.is_refused, true) {
            judge.refused(&Refusal {
                rule,
                detail: detail.into(),
                enforced: self.screening.changes,
            });
        }
    }
}

fn may_ask(start: &[u8]) -> bool {
    let mut summarizer = Summarizer::default();
    summarizer.feed(start, &mut |_| {});
    !summarizer.is_not_json()
        && (summarizer.is_batch() || !summarizer.unfinished().is_plain_reply())
}

/// Appends with no copy, if there is nothing to append to.
pub(super) fn move_to(out: &mut Vec<u8>, bytes: Vec<u8>) {
    if out.is_empty() && !bytes.is_empty() {
        *out = bytes;
    } else {
        out.extend(bytes);
    }
}
