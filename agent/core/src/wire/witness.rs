//! Watches both sides of a process for proof that it is a server: a response of its own.
//!
//! A filter that is fed a transcript puts out responses too, so one that went in proves nothing.

use std::collections::VecDeque;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::scanner::{JsonScanner, ScanEvent};
use super::{IdKey, Summarizer, Summary, line_pieces};
use crate::judge::Outcome;

const MAX_IDS: usize = 256;
/// Enough for `result` and the two bytes after it.
const SEAM: usize = 8;
/// Keys that MCP's results start with.
const RESULT_KEYS: [&[u8]; 9] = [
    b"protocolVersion",
    b"capabilities",
    b"serverInfo",
    b"supportedVersions",
    b"resultType",
    b"tools",
    b"content",
    b"contents",
    b"structuredContent",
];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Witness {
    /// The ids of the latest requests that went in.
    asked: VecDeque<IdKey>,
    /// The ids of the responses that went in.
    fed: Vec<IdKey>,
    /// A response may have gone in whose id we do not know, so nothing that comes out is proof.
    is_blind: bool,
    /// We missed some of the input, so only the answer to a request that we saw is proof.
    is_late: bool,
    input: Summarizer,
    output: Summarizer,
    /// About the line that is going in.
    line_has_message: bool,
    line_mentions_response: bool,
    /// Its last bytes so far, because a read can end inside a key.
    line_end: Vec<u8>,
}

impl Witness {
    /// For a process whose input we have not seen all of.
    pub fn late() -> Self {
        Self {
            is_late: true,
            ..Self::default()
        }
    }

    pub fn is_blind(&self) -> bool {
        let is_message = self.line_has_message || self.input.unfinished().has_method();
        self.is_blind || self.line_mentions_response && !is_message
    }

    pub fn went_in(&mut self, bytes: &[u8]) {
        for (piece, ends_line) in line_pieces(bytes) {
            if self.is_blind {
                return;
            }
            self.look_for_response(piece);
            self.input.feed(piece, &mut |message| {
                let Some(id) = message.id().map(|id| id.key()) else {
                    return;
                };
                if message.outcome().is_some() {
                    self.fed.push(id);
                    self.line_has_message = true;
                } else if message.has_method() {
                    self.asked.push_front(id);
                    self.asked.truncate(MAX_IDS);
                    self.line_has_message = true;
                }
            });
            self.is_blind = self.fed.len() > MAX_IDS;
            if ends_line {
                self.is_blind |= self.line_mentions_response && !self.line_has_message;
                self.line_has_message = false;
                self.line_mentions_response = false;
                self.line_end.clear();
                self.input.reset();
            }
        }
    }

    fn look_for_response(&mut self, piece: &[u8]) {
        let seam = &mut self.line_end;
        seam.extend(piece.iter().take(SEAM));
        self.line_mentions_response |= mentions_response(seam) || mentions_response(piece);
        let text = if piece.len() > SEAM { piece } else { seam };
        self.line_end = text[text.len().saturating_sub(SEAM)..].to_vec();
    }

    /// Returns whether these bytes show an answer.
    pub fn came_out(&mut self, bytes: &[u8]) -> bool {
        if self.is_blind {
            return false;
        }
        let mut output = std::mem::take(&mut self.output);
        let mut has_answered = false;
        for (piece, ends_line) in line_pieces(bytes) {
            output.feed(piece, &mut |message| {
                has_answered |= self.is_answer(message)
            });
            if ends_line {
                output.reset();
            }
        }
        self.output = output;
        has_answered || self.is_answer(self.output.unfinished())
    }

    /// The same for the start of one write, whose rest we will not see. Its id may come last.
    pub fn write_began(&mut self, start: &[u8]) -> bool {
        self.output.reset();
        if self.came_out(start) {
            return true;
        }
        let mut is_result = false;
        let last_line = start.rsplit(|&byte| byte == b'\n').next();
        JsonScanner::default().feed(last_line.unwrap_or_default(), &mut |event| match event {
            ScanEvent::Member { parent, key, .. } => {
                is_result |= parent == Some(b"result") && RESULT_KEYS.contains(&key);
            }
            ScanEvent::EndOfMessage => is_result = false,
        });
        is_result && self.fed.is_empty() && !self.is_blind()
    }

    fn is_answer(&self, message: &Summary) -> bool {
        let Some(outcome) = message.outcome() else {
            return false;
        };
        if self.is_blind() || self.input.unfinished().outcome().is_some() {
            return false;
        }
        match message.id().map(|id| id.key()) {
            Some(id) if self.fed.contains(&id) => false,
            Some(id) if self.asked.contains(&id) => true,
            // We cannot make out the id of every request that a server can.
            _ => outcome != Outcome::Error && self.fed.is_empty() && !self.is_late,
        }
    }
}

/// Whether `result` or `error` stands before a quote, as the key of a response does.
fn mentions_response(text: &[u8]) -> bool {
    ["result", "error"].into_iter().any(|key| {
        let mut ends = memmem::find_iter(text, key).map(|at| &text[at + key.len()..]);
        ends.any(|after| {
            matches!(
                after,
                [b'"' | b'\'', b':' | b' ', ..] | [b'\\', b'"' | b'\\', ..]
            )
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASK: &str = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/list\"}\n";
    const ANSWER: &str = "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n";

    fn after(input: &str) -> Witness {
        let mut witness = Witness::default();
        witness.went_in(input.as_bytes());
        witness
    }

    #[test]
    fn a_response_is_proof_unless_it_may_have_gone_in() {
        let other = ANSWER.replace('1', "7");
        for input in [ASK, &format!("prose\n{ASK}"), &format!("{other}{ASK}")] {
            assert!(after(input).came_out(ANSWER.as_bytes()), "{input}");
            assert!(!after(input).came_out(input.as_bytes()), "{input}");
        }
        let quoted = serde_json::json!({"line": ANSWER}).to_string();
        let spread = ANSWER.replace(',', ",\n");
        for response in [ANSWER, &format!("got: {ANSWER}"), &quoted, &spread] {
            let input = format!("{ASK}{response}");
            assert!(!after(&input).came_out(ANSWER.as_bytes()), "{input}");
            let mut bytewise = Witness::default();
            for byte in input.bytes() {
                bytewise.went_in(&[byte]);
            }
            assert!(!bytewise.came_out(ANSWER.as_bytes()), "{input}");
        }
    }

    #[test]
    fn a_request_that_is_still_going_in_may_mention_an_error() {
        let start = r#"{"id":2,"method":"tools/call","params":{"text":"\"error\": "#;
        assert!(after(&format!("{ASK}{start}")).came_out(ANSWER.as_bytes()));
    }

    #[test]
    fn a_late_witness_believes_only_the_answer_to_what_it_saw_asked() {
        let mut witness = Witness::late();
        assert!(!witness.came_out(ANSWER.as_bytes()));
        witness.went_in(ASK.as_bytes());
        assert!(witness.came_out(ANSWER.as_bytes()));
    }

    #[test]
    fn the_start_of_a_long_answer_is_proof_if_it_is_mcp_s() {
        assert!(after(ASK).write_began(br#"{"result":{"tools":[{"name":"#));
        assert!(after(ASK).write_began(b"Content-Length: 9\r\n\r\n{\"result\":{\"content\":["));
        assert!(!after(ASK).write_began(br#"{"result":{"lines":[1,"#));
        assert!(!after(ASK).write_began(br#"{"result":{"content":"ok"}}"#));
        assert!(!after(&format!("{ASK}{ANSWER}")).write_began(br#"{"result":{"tools":["#));
    }
}
