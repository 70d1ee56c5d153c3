//! Walks the chain. After a break it picks the chain up again, so one change gives one finding.

use std::collections::BTreeMap;
use std::io;

use mcpfence_core::record::line::{self, Link};
use mcpfence_core::record::{Event, Head, KeptFile, PruneRecord, Record, RecoveryRecord, Summary};

use super::report::{Place, Problem, Report};
use super::snapshot::FileSnapshot;
use crate::audit::files::HEAD_FILE;
use crate::audit::lines::ForwardLines;
use crate::audit::prune::prune_record;

pub(crate) const EDITED: &str = "the line's content does not match its hash";

/// Bounds the memory that a shredded trail takes.
const MAX_HOLES: usize = 1000;
const MAX_NOTES: usize = 20;

/// Records `first..=last`, which were not at `place`. They may yet turn up.
struct Hole {
    first: u64,
    last: u64,
    place: Place,
}

/// What can be known of a line without its neighbours.
struct ParsedLine<'a> {
    text: &'a [u8],
    record: Option<(Summary<'a>, Link)>,
}

impl<'a> ParsedLine<'a> {
    fn new(text: &'a [u8]) -> Self {
        let record = Summary::of(text).zip(Link::of(text));
        Self { text, record }
    }
}

pub(crate) struct ChainCheck {
    report: Report,
    place: Place,
    /// The first record, with the one before it as it names it.
    start: Option<(Place, Head)>,
    /// The last line's hash says nothing, because the line was changed.
    damaged: bool,
    /// Lines since the last record that are no records at all.
    garbled: Vec<Place>,
    holes: Vec<Hole>,
    /// Heads yet to be met, with where each is from.
    expected: BTreeMap<u64, Vec<([u8; 32], &'static str)>>,
    newest_given: Option<u64>,
    /// The last two `prune` records.
    prunes: [PruneRecord; 2],
}

impl ChainCheck {
    pub fn new(given: &[Head], end: Option<Head>) -> Self {
        let newest_given = given.iter().map(|head| head.seq).max();
        let mut expected = BTreeMap::<u64, Vec<_>>::new();
        let given = given.iter().map(|head| (*head, "the given head"));
        for (head, source) in given.chain(end.map(|head| (head, "the daemon's own note"))) {
            expected
                .entry(head.seq)
                .or_default()
                .push((head.hash, source));
        }
        expected.remove(&0);
        Self {
            report: Report::default(),
            place: Place::whole_file(HEAD_FILE),
            start: None,
            damaged: false,
            garbled: Vec::new(),
            holes: Vec::new(),
            expected,
            newest_given,
            prunes: Default::default(),
        }
    }

    pub fn read(&mut self, segment: FileSnapshot, is_newest: bool) -> io::Result<()> {
        self.report.files += 1;
        self.place = Place::whole_file(&segment.entry.name);
        let mut lines = ForwardLines::new(segment.file);
        while lines.offset() < segment.bytes {
            let Some(text) = lines.next_line()? else {
                self.unfinished(lines.unfinished(), is_newest);
                break;
            };
            self.take(&ParsedLine::new(text), segment.entry.first);
        }
        Ok(())
    }

    fn take(&mut self, line: &ParsedLine<'_>, first_in_file: u64) {
        *self.place.line.get_or_insert(0) += 1;
        match &line.record {
            Some((record, link)) => self.record(record, *link, line.text, first_in_file),
            None => self.not_a_record(),
        }
    }

    fn unfinished(&mut self, bytes: &[u8], is_newest: bool) {
        *self.place.line.get_or_insert(0) += 1;
        let next = self.report.head.seq.saturating_add(1);
        let opening = format!("{{\"v\":{},\"seq\":{next},", line::VERSION);
        // After a power cut, a file can end in zeros.
        let is_torn = bytes
            .iter()
            .zip(opening.bytes())
            .all(|(&a, b)| a == b || a == 0);
        if !(is_torn && is_newest) {
            self.not_a_record();
        } else if !bytes.is_empty() {
            self.note(format!(
                "{} ends in {} bytes of a half-written line, which the daemon removes at its next start",
                self.place.file,
                bytes.len()
            ));
        }
    }

    fn not_a_record(&mut self) {
        if self.garbled.len() < MAX_HOLES {
            self.garbled.push(self.place.clone());
        }
    }

    /// Garbled lines stand for records that are `absent`, as far as they go. Gives how many do.
    fn explain_garbled(&mut self, absent: u64) -> u64 {
        let mut explained = 0;
        for place in self.garbled.drain(..) {
            let (problem, seq) = if explained < absent {
                explained += 1;
                (Problem::Edited, Some(self.report.head.seq + explained))
            } else {
                (Problem::Inserted, None)
            };
            let detail = "the line is not a record".to_owned();
            self.report.find(problem, &place, seq, detail);
        }
        explained
    }

    fn record(&mut self, record: &Summary<'_>, link: Link, line: &[u8], first_in_file: u64) {
        if self.start.is_none() {
            let seq = first_in_file.saturating_sub(1);
            let hash = link.prev;
            self.report.head = Head { seq, hash };
            let is_first = record.seq == first_in_file && link.intact;
            let before = Head {
                seq,
                hash: if is_first { hash } else { [0; 32] },
            };
            self.start = Some((self.place.clone(), before));
        }
        let head = self.report.head;
        let next = head.seq.saturating_add(1);
        if !link.intact {
            // Its `seq` may be what was changed, so it is taken for the record that is due.
            self.explain_garbled(0);
            self.find(Problem::Edited, next, EDITED.to_owned());
            self.report.head.seq = next;
            self.damaged = true;
            self.expected.remove(&next);
            return;
        }
        let was_damaged = std::mem::take(&mut self.damaged);
        let seq = record.seq;
        if seq < next && !(was_damaged && seq == head.seq) {
            return self.out_of_place(seq);
        }
        let absent = seq.saturating_sub(next);
        let explained = self.explain_garbled(absent);
        if absent > explained {
            self.hole(next + explained, seq - 1);
        } else if seq == next && link.prev != head.hash && !was_damaged {
            let detail = format!(
                "record {seq} does not follow from the line before it: one of the two was replaced"
            );
            self.find(Problem::Edited, seq, detail);
        }
        self.report.head = Head {
            seq,
            hash: link.hash,
        };
        self.report.records += 1;
        self.compare(self.report.head);
        self.take_note(record, line);
    }

    fn hole(&mut self, first: u64, last: u64) {
        if self.holes.len() < MAX_HOLES {
            let place = self.place.clone();
            self.holes.push(Hole { first, last, place });
        } else {
            self.report.unlisted_findings += 1;
        }
    }

    fn out_of_place(&mut self, seq: u64) {
        self.explain_garbled(0);
        let Some(at) = self
            .holes
            .iter()
            .position(|h| (h.first..=h.last).contains(&seq))
        else {
            let detail = format!("a second record with the number {seq}");
            return self.find(Problem::Inserted, seq, detail);
        };
        let Hole { first, last, place } = self.holes.swap_remove(at);
        self.expected.remove(&seq);
        self.report.records += 1;
        // The lines of a block that moved together are one finding.
        if let Some(line) = place.line {
            let detail = format!("record {seq} belongs before {}:{line}", place.file);
            self.find(Problem::Reordered, seq, detail);
        }
        for (first, last) in [(first, seq.saturating_sub(1)), (seq + 1, last)] {
            if first <= last {
                let place = Place::whole_file(&place.file);
                self.holes.push(Hole { first, last, place });
            }
        }
    }

    fn compare(&mut self, found: Head) {
        for (hash, source) in self.expected.remove(&found.seq).unwrap_or_default() {
            if hash != found.hash {
                let detail = format!(
                    "record {} has another hash than in {source}: it or an earlier one was replaced",
                    found.seq
                );
                self.find(Problem::Rewritten, found.seq, detail);
            }
        }
    }

    fn take_note(&mut self, record: &Summary<'_>, line: &[u8]) {
        if record.kind == "prune"
            && let Some(prune) = prune_record(line)
        {
            self.prunes = [std::mem::take(&mut self.prunes[1]), prune];
        }
        if !matches!(record.kind, "recovery" | "loss") {
            return;
        }
        let what = match Record::parse(line).map(|record| record.event) {
            Ok(Event::Recovery(RecoveryRecord { file, missing, .. })) if missing > 0 => {
                format!("{missing} records were found missing from {file}")
            }
            Ok(Event::Recovery(RecoveryRecord { torn_bytes, .. })) => {
                format!("a torn line of {torn_bytes} bytes was removed after a crash")
            }
            Ok(Event::Loss(loss)) => {
                let records = loss.records;
                format!("{records} records could not be written: {}", loss.reason)
            }
            _ => return,
        };
        self.note(format!("record {}: {what}", record.seq));
    }

    /// The newest are kept.
    fn note(&mut self, note: String) {
        if self.report.notes.len() == MAX_NOTES {
            self.report.notes.remove(0);
        }
        self.report.notes.push(note);
    }

    fn find(&mut self, problem: Problem, seq: u64, detail: String) {
        self.report.find(problem, &self.place, Some(seq), detail);
    }

    /// Gives the kept files that the last two `prune` records list, the older first.
    pub fn finish(mut self) -> (Report, [Vec<KeptFile>; 2]) {
        let base = self.prunes[1].base;
        let due = self.expected.keys().next_back().copied().unwrap_or(0);
        let explained = self.explain_garbled(due.saturating_sub(self.report.head.seq));
        let last = self.report.head.seq + explained;
        if due > last {
            let detail = format!("the trail ends at record {last}, and it once reached {due}");
            self.find(Problem::CutOff, last + 1, detail);
        }
        if let Some((place, before)) = self.start.take() {
            self.place = place;
            if before.seq > base.seq {
                self.hole(base.seq + 1, before.seq);
            } else if before.seq == base.seq && before.hash != base.hash && before.hash != [0; 32] {
                let detail = "the oldest record does not follow from what was pruned".to_owned();
                self.find(Problem::Edited, base.seq + 1, detail);
            }
        }
        self.compare(base);
        // A forged `prune` record must not get a rewritten chain past its check.
        if let Some(seq) = self.newest_given.filter(|seq| *seq < base.seq) {
            let detail = format!(
                "the chain starts after record {}; give a newer head",
                base.seq
            );
            self.find(Problem::HeadTooOld, seq, detail);
        }

        for Hole { first, last, place } in std::mem::take(&mut self.holes) {
            let (problem, detail) = match last - first {
                0 => (Problem::Removed, format!("record {first} is missing")),
                _ if place.line == Some(1) => (
                    Problem::MissingFile,
                    format!("records {first} to {last} are missing before this file"),
                ),
                _ => (
                    Problem::Removed,
                    format!("records {first} to {last} are missing"),
                ),
            };
            self.report.find(problem, &place, Some(first), detail);
        }
        self.report.pruned_records = self.prunes[1].removed_in_all;
        (self.report, self.prunes.map(|prune| prune.kept))
    }
}

#[cfg(test)]
mod tests;
