//! What the fuzz targets share.
//!
//! They run on stable Rust. Each target's first line says what it checks. To run one:
//!
//! ```sh
//! cargo install cargo-fuzz --locked
//! cd tests/fuzz && mkdir -p corpus/framer
//! cargo fuzz run --fuzz-dir . -s none framer corpus/framer seeds/framer -- \
//!     -dict=words.dict -max_total_time=600
//! ```

use mcpfence_core::json::Json;
use mcpfence_core::judge::{Call, Decision, Introduction, Judge, Outcome, Refusal, Ticket};

/// Denies and hides the tool `no`, and writes down all that it is told.
#[derive(Debug, Default, PartialEq)]
pub struct Scribe {
    pub observing: bool,
    pub notes: Vec<String>,
    pub open_calls: usize,
}

impl Judge for Scribe {
    fn enforcing(&mut self) -> bool {
        !self.observing
    }

    fn may_block(&mut self) -> bool {
        false
    }

    fn decide(&mut self, call: &Call<'_>) -> Decision {
        self.notes
            .push(format!("{} {} {}", call.method, call.name, call.id));
        if call.name == "no" && !self.observing {
            return Decision::Deny { text: "no".into() };
        }
        self.open_calls += 1;
        Decision::Forward(Ticket {
            seq: self.notes.len() as u64,
            started: jiff::Timestamp::UNIX_EPOCH,
        })
    }

    fn finished(&mut self, ticket: Ticket, outcome: Outcome) {
        self.open_calls -= 1;
        self.notes
            .push(format!("{} {}", ticket.seq, outcome.as_str()));
    }

    fn refused(&mut self, refusal: &Refusal) {
        self.notes.push(refusal.detail.clone());
    }

    fn wants_lists_whole(&mut self) -> bool {
        !self.observing
    }

    fn listed(&mut self, tool: Json<'_>) -> bool {
        tool.get("name").and_then(Json::as_str).as_deref() != Some("no")
    }

    fn introduced(&mut self, _: &Introduction) {}

    fn suspend(self: Box<Self>) {}
}

/// An input's first byte chooses the size of its pieces, and whether the judge only observes.
pub fn settings(first: u8) -> (usize, bool) {
    (usize::from(first % 32) + 1, first >= 128)
}

/// Whether an independent parser finds a call of the tool `no`.
pub fn calls_no(payload: &serde_json::Value) -> bool {
    let messages = payload
        .as_array()
        .map_or(std::slice::from_ref(payload), Vec::as_slice);
    messages
        .iter()
        .any(|message| message["method"] == "tools/call" && message["params"]["name"] == "no")
}
