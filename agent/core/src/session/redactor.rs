//! Replaces the secrets in one payload, a block at a time.
//!
//! A message that may be changed is held to its end, or up to 1 MiB and then 272 KiB at a time.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::judge::Judge;
use crate::record::{Concern, FindingRecord, Treatment};
use crate::secret::{self, CONTEXT_BYTES, MAX_SECRET_BYTES};
use crate::wire::TextFinder;

/// Blocks are counted from the payload's start, so the way it arrives makes no difference.
const BLOCK_BYTES: usize = 256 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Redactor {
    /// How much at the start of the caller's buffer has gone, and is kept as context.
    context: usize,
    finder: TextFinder,
    /// One for each treatment.
    pub findings: Vec<FindingRecord>,
}

impl Redactor {
    /// Moves to `out` the blocks in which no secret can be unfinished.
    pub(super) fn advance(&mut self, held: &mut Vec<u8>, judge: &mut dyn Judge, out: &mut Vec<u8>) {
        let mut start = self.context;
        while held.len() - start > BLOCK_BYTES + MAX_SECRET_BYTES {
            let mut end = start + BLOCK_BYTES;
            end -= secret::trailing_backslashes(&held[start..end]) % 2;
            let from = start.saturating_sub(CONTEXT_BYTES);
            let text = &held[from..end + MAX_SECRET_BYTES];
            start = from + self.block(text, start - from..end - from, None, judge, out);
        }
        self.context = start.min(CONTEXT_BYTES);
        held.drain(..start - self.context);
    }

    /// The same for all that is left.
    pub(super) fn finish(
        &mut self,
        held: &[u8],
        tool: Option<&str>,
        judge: &mut dyn Judge,
        out: &mut Vec<u8>,
    ) {
        self.block(held, self.context..held.len(), tool, judge, out);
    }

    /// Treats the secrets that start in `block`, and returns how far that took it.
    fn block(
        &mut self,
        text: &[u8],
        block: Range<usize>,
        tool: Option<&str>,
        judge: &mut dyn Judge,
        out: &mut Vec<u8>,
    ) -> usize {
        let mut copied = block.start;
        let mut followed = block.start;
        // That of the secret which ends at `copied`.
        let mut covering = Treatment::Recorded;
        for exposure in judge.find_secrets(text, tool) {
            let range = exposure.secret.range;
            if !block.contains(&range.start) {
                continue;
            }
            self.finder.feed(&text[followed..range.start]);
            followed = range.start;
            if !self.finder.is_in_text() {
                continue;
            }
            let is_replaced = exposure.remedy.action > Treatment::Recorded;
            let is_covered = range.start < copied;
            // One file's pattern must not hide from another file what that one denies.
            if !is_covered || exposure.remedy.action > covering {
                covering = exposure.remedy.action;
                self.count(
                    &exposure.secret.kind,
                    exposure.remedy.record(Concern::SecretInResult),
                );
            }
            if is_replaced && !is_covered {
                out.extend_from_slice(&text[copied..range.start]);
                out.extend(secret::placeholder(&exposure.secret.kind).bytes());
            }
            if is_replaced {
                copied = copied.max(range.end);
            }
        }
        let end = block.end.max(copied);
        if block.end < text.len() {
            self.finder.feed(&text[followed..end]);
        }
        out.extend_from_slice(&text[copied..end]);
        end
    }

    fn count(&mut self, kind: &str, new: FindingRecord) {
        let alike = self
            .findings
            .iter()
            .position(|it| (it.action, it.would_be) == (new.action, new.would_be));
        let at = alike.unwrap_or(self.findings.len());
        if alike.is_none() {
            self.findings.push(new);
        }
        *self.findings[at]
            .secrets
            .entry(kind.to_owned())
            .or_default() += 1;
    }
}
