//! Answers a payload that could not be parsed, so that its client is not left waiting.

use serde::{Deserialize, Serialize};

use crate::judge::{Judge, Refusal};
use crate::wire::{self, Flaw, Summarizer, Summary, reply};

/// Collects the request ids of a payload of any size as it is thrown away.
#[derive(Debug, Serialize, Deserialize)]
pub struct RefusedPayload {
    flaw: Flaw,
    summarizer: Summarizer,
    ids: Vec<String>,
}

impl RefusedPayload {
    /// Records the refusal. `None` means that it is only observed: forward the payload.
    pub fn record(flaw: Flaw, judge: &mut dyn Judge) -> Option<Self> {
        let enforced = judge.enforcing();
        judge.refused(&Refusal {
            rule: flaw.rule,
            detail: flaw.detail.clone(),
            enforced,
        });
        if !enforced {
            return None;
        }
        Some(Self {
            flaw,
            summarizer: Summarizer::default(),
            ids: Vec::new(),
        })
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.summarizer
            .feed(bytes, &mut |message| note_id(&mut self.ids, message));
    }

    pub fn answer(mut self) -> Vec<u8> {
        note_id(&mut self.ids, self.summarizer.unfinished());
        let errors: Vec<_> = self
            .ids
            .iter()
            .map(|id| reply::refusal(id, &self.flaw))
            .collect();
        match errors.first() {
            None => reply::refusal("null", &self.flaw),
            Some(_) if self.summarizer.is_batch() => reply::batch(&errors),
            Some(only) => only.clone(),
        }
    }
}

/// The id of a response is the server's, and an error with it would fail an unrelated call.
fn note_id(ids: &mut Vec<String>, message: &Summary) {
    let id = message
        .id()
        .filter(|id| crate::json::Json::parse(id.raw().as_bytes()).is_ok());
    if message.has_method() && ids.len() < wire::MAX_BATCH {
        ids.extend(id.map(|id| id.raw().to_owned()));
    }
}
