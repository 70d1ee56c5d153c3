//! Keeps the trail within its size and age.
//!
//! A step copies the records that it spares to a draft, writes a `prune` record that lists the
//! kept files, gives the draft its name, and only then removes anything. So the newest `prune`
//! record says which files must exist, wherever a crash falls.

mod copy;
mod survey;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use jiff::Timestamp;
use mcpfence_core::record::line::{self, Link};
use mcpfence_core::record::{Event, PruneRecord, Record, RecoveryRecord, Summary};

use self::copy::KeptDraft;
use self::survey::Survey;
use super::files::{self, FileKind, TrailFile};
use super::lines::BackwardLines;
use super::shared::SharedTrail;
use super::shares::{self, Holdings};

/// A step copies whole files, too much work to repeat for each record while the disk is failing.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A kept file is rewritten once that frees this part of it.
const WORTH_REWRITING: u64 = 8;

#[derive(Default)]
pub(crate) struct Pruner {
    /// The newest `prune` record. `None` until the directory is known to agree with it.
    last_prune: Option<PruneRecord>,
    surveys: HashMap<String, Survey>,
    failure: Option<(Instant, String)>,
}

impl Pruner {
    /// The upkeep thread's regular round. A step that fails is logged, and tried again later.
    pub fn run_periodic(&mut self, trail: &SharedTrail, check_age: bool) {
        if check_age {
            while let Ok(true) = self.attempt(trail, Self::expire_one) {}
        }
        let stored = trail.stored_bytes();
        if stored > trail.limits.prune_bytes {
            let _ = self.shrink_to(trail, trail.limits.prune_bytes);
        } else if stored > trail.limits.protected_bytes {
            // Little by little, so that the first step need not read the whole trail.
            let _ = self.attempt(trail, Self::survey_one);
        }
    }

    /// Frees at most as much as is over `bytes` now, so a flood cannot keep the caller here.
    pub fn shrink_to(&mut self, trail: &SharedTrail, bytes: u64) -> io::Result<()> {
        let excess = trail.stored_bytes().saturating_sub(bytes);
        for _ in 0..=excess / trail.limits.segment_bytes {
            if trail.stored_bytes() > bytes {
                self.attempt(trail, Self::shrink_one)?;
            }
        }
        Ok(())
    }

    fn attempt<T>(
        &mut self,
        trail: &SharedTrail,
        step: fn(&mut Self, &SharedTrail, &[TrailFile]) -> io::Result<T>,
    ) -> io::Result<T> {
        if let Some((when, reason)) = &self.failure
            && when.elapsed() < RETRY_AFTER
        {
            return Err(io::Error::other(reason.clone()));
        }
        let result = self
            .sealed_files(trail)
            .and_then(|sealed| step(self, trail, &sealed));
        let reason = result.as_ref().err().map(ToString::to_string);
        if let Some(reason) = &reason {
            if self.failure.is_none() {
                tracing::error!("the audit trail cannot be pruned: {reason}");
            }
            self.last_prune = None;
            let _ = self.sealed_files(trail);
        }
        self.failure = reason.map(|reason| (Instant::now(), reason));
        result
    }

    /// The files that will not grow, oldest first.
    fn sealed_files(&mut self, trail: &SharedTrail) -> io::Result<Vec<TrailFile>> {
        if self.last_prune.is_none() {
            self.last_prune = Some(match newest_prune(&trail.dir)? {
                Some(record) => finish_interrupted_step(trail, record)?,
                None => remove_drafts(trail).map(|()| PruneRecord::default())?,
            });
        }
        let writer = &mut trail.state.lock().writer;
        writer.stored_bytes = files::total_bytes(&trail.dir)?;
        let mut sealed = files::list(&trail.dir)?;
        sealed.retain(|entry| writer.segment().is_none_or(|open| open.entry != *entry));
        self.surveys
            .retain(|name, _| sealed.iter().any(|entry| entry.name == *name));
        Ok(sealed)
    }

    fn survey(&mut self, dir: &Path, entry: &TrailFile) -> io::Result<()> {
        if !self.surveys.contains_key(&entry.name) {
            let survey = Survey::of(dir, entry)?;
            self.surveys.insert(entry.name.clone(), survey);
        }
        Ok(())
    }

    fn survey_one(&mut self, trail: &SharedTrail, sealed: &[TrailFile]) -> io::Result<()> {
        match sealed
            .iter()
            .find(|it| !self.surveys.contains_key(&it.name))
        {
            Some(entry) => self.survey(&trail.dir, entry),
            None => Ok(()),
        }
    }

    fn shrink_one(&mut self, trail: &SharedTrail, sealed: &[TrailFile]) -> io::Result<()> {
        for entry in sealed {
            self.survey(&trail.dir, entry)?;
        }
        let surveys: Vec<&Survey> = sealed.iter().map(|e| &self.surveys[&e.name]).collect();
        let holdings: Vec<&Holdings> = surveys.iter().map(|survey| &survey.holdings).collect();
        let protected = shares::protected(&holdings, trail.limits.protected_bytes);
        let spared: Vec<u64> = protected.iter().map(|it| it.values().sum()).collect();

        let Some(target) = (0..sealed.len()).find(|&index| {
            let bytes = surveys[index].bytes;
            sealed[index].kind == FileKind::Segment
                || bytes - spared[index] >= bytes / WORTH_REWRITING
        }) else {
            let writer = &mut trail.state.lock().writer;
            if writer.segment().is_none() {
                return Err(io::Error::other("nothing is left to remove"));
            }
            writer.seal();
            return Ok(());
        };

        // Small kept files on either side join the copy, so that their number stays bounded.
        let mut run = target..=target;
        let mut bytes = spared[target];
        for neighbour in [target.wrapping_sub(1), target + 1] {
            let is_kept = sealed
                .get(neighbour)
                .is_some_and(|e| e.kind == FileKind::Kept);
            if is_kept && bytes > 0 && bytes + spared[neighbour] <= trail.limits.segment_bytes {
                bytes += spared[neighbour];
                run = neighbour.min(*run.start())..=neighbour.max(*run.end());
            }
        }
        // For each file of the run, how many bytes of each owner's oldest records must go.
        let mut excess = Vec::new();
        for index in run.clone() {
            let mut held = holdings[index].clone();
            for (bytes, safe) in held.values_mut().zip(protected[index].values()) {
                *bytes -= safe;
            }
            excess.push(held);
        }
        self.replace(trail, "size", sealed, run, &mut |input, summary, bytes| {
            let Some(left) = excess[input].get_mut(&summary.owner) else {
                return false;
            };
            let spare = *left == 0;
            *left = left.saturating_sub(bytes);
            spare
        })
    }

    fn expire_one(&mut self, trail: &SharedTrail, sealed: &[TrailFile]) -> io::Result<bool> {
        let limits = trail.limits;
        let cutoff = line::time_text(ago(limits.max_age));
        let overdue = line::time_text(ago(limits.max_age.saturating_add(limits.segment_span)));

        for (index, entry) in sealed.iter().enumerate() {
            let (first, last) = survey::time_range(&trail.dir, entry)?;
            let is_segment = entry.kind == FileKind::Segment;
            if last < cutoff || (first < overdue && !is_segment) {
                self.survey(&trail.dir, entry)?;
                self.replace(trail, "age", sealed, index..=index, &mut |_, record, _| {
                    record.time >= cutoff.as_str()
                })?;
                return Ok(true);
            }
            if is_segment {
                break;
            }
        }

        let writer = &mut trail.state.lock().writer;
        let is_old = writer
            .segment()
            .is_some_and(|open| open.bytes > 0 && open.started < ago(limits.segment_span));
        if is_old {
            writer.seal();
        }
        Ok(is_old)
    }

    /// Replaces a run of files by one that holds the records that `spare` accepts.
    fn replace(
        &mut self,
        trail: &SharedTrail,
        reason: &str,
        sealed: &[TrailFile],
        run: RangeInclusive<usize>,
        spare: &mut dyn FnMut(usize, &Summary<'_>, u64) -> bool,
    ) -> io::Result<()> {
        let mut record = self.last_prune.clone().unwrap_or_default();
        let generation = trail.state.lock().writer.written.seq;
        let mut draft = KeptDraft::new(&trail.dir, generation);
        let mut found = 0;
        for (input, entry) in sealed[run.clone()].iter().enumerate() {
            let copied = draft.copy(entry, |summary, bytes| spare(input, summary, bytes))?;
            found += copied.records;
            if entry.kind == FileKind::Segment {
                record.base = copied.last.unwrap_or(record.base);
            }
            for listed in record.kept.extract_if(.., |kept| kept.file == entry.name) {
                // The copy gets a new hash, which must not hide that the original was cut.
                if listed.records > copied.records {
                    trail.write_durably(&Event::Recovery(RecoveryRecord {
                        file: listed.file,
                        torn_bytes: 0,
                        missing: listed.records - copied.records,
                    }))?;
                }
            }
        }
        let kept = draft.finish()?;
        reason.clone_into(&mut record.reason);
        record.removed = found - kept.as_ref().map_or(0, |kept| kept.records);
        record.removed_in_all += record.removed;
        record.kept.extend(kept);
        record.kept.sort_by(|a, b| a.file.cmp(&b.file));

        trail.write_durably(&Event::Prune(record.clone()))?;
        trail.state.lock().pruned_records += record.removed;
        name_drafts(&trail.dir, &record)?;
        for entry in &sealed[run] {
            fs::remove_file(trail.dir.join(&entry.name))?;
        }
        self.last_prune = Some(record);
        self.sealed_files(trail).map(drop)
    }
}

fn ago(span: Duration) -> Timestamp {
    Timestamp::now().checked_sub(span).unwrap_or(Timestamp::MIN)
}

fn newest_prune(dir: &Path) -> io::Result<Option<PruneRecord>> {
    let entries = files::list_with_drafts(dir)?;
    let never_pruned = entries.first().is_none_or(|oldest| oldest.first == 1)
        && entries.iter().all(|entry| entry.kind == FileKind::Segment);
    if never_pruned {
        return Ok(None);
    }
    for entry in entries.iter().rev().filter(|e| e.kind == FileKind::Segment) {
        let Some(file) = entry.open(dir)? else {
            continue;
        };
        if let Some(record) = BackwardLines::new(file)?.find(prune_record)? {
            return Ok(Some(record));
        }
    }
    Ok(None)
}

/// The line's content, if it is an unchanged `prune` record.
pub(crate) fn prune_record(line: &[u8]) -> Option<PruneRecord> {
    if Summary::of(line)?.kind != "prune" || !Link::of(line)?.intact {
        return None;
    }
    match Record::parse(line).ok()?.event {
        Event::Prune(record) => Some(record),
        _ => None,
    }
}

fn name_drafts(dir: &Path, record: &PruneRecord) -> io::Result<()> {
    for kept in record.kept.iter().filter_map(|k| TrailFile::parse(&k.file)) {
        match fs::rename(dir.join(kept.draft().name), dir.join(kept.name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

fn remove_drafts(trail: &SharedTrail) -> io::Result<()> {
    for entry in files::list_with_drafts(&trail.dir)? {
        if entry.kind == FileKind::Draft {
            fs::remove_file(trail.dir.join(&entry.name))?;
        }
    }
    Ok(())
}

/// Finishes a step that was cut short after its record was written.
fn finish_interrupted_step(trail: &SharedTrail, record: PruneRecord) -> io::Result<PruneRecord> {
    name_drafts(&trail.dir, &record)?;
    remove_drafts(trail)?;
    let entries = files::list(&trail.dir)?;
    for (index, entry) in entries.iter().enumerate() {
        let replaced = match entry.kind {
            FileKind::Segment => entries[index + 1..].iter().any(|next| {
                next.kind == FileKind::Segment && next.first <= record.base.seq.saturating_add(1)
            }),
            _ => record.kept.iter().all(|kept| kept.file != entry.name),
        };
        if replaced {
            fs::remove_file(trail.dir.join(&entry.name))?;
        }
    }
    Ok(record)
}
