//! Appends lines to the newest segment, and counts those that the disk refuses.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::record::line::{self, Origin};
use mcpfence_core::record::{Event, Head, LossRecord};
use mcpfence_core::text;

use super::files::{self, TrailFile};
use super::loss::{LossFile, MAX_REASON_BYTES};
use super::settings::TrailLimits;

/// Times within a segment never decrease, so that a query can search it by halves. A clock that
/// goes back by less than this is waited for; a larger step starts a new segment.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(1);

pub(crate) struct Segment {
    pub entry: TrailFile,
    pub file: Arc<File>,
    pub bytes: u64,
    pub started: Timestamp,
}

/// A line in the buffer.
struct QueuedLine {
    end: usize,
    head: Head,
    is_call: bool,
    is_loss: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lost {
    pub records: u64,
    pub calls: u64,
}

pub(crate) struct TrailWriter {
    dir: PathBuf,
    origin: Origin,
    limits: TrailLimits,
    segment: Option<Segment>,
    /// Earlier segments that have not been synced since their last write.
    sealed: Vec<Arc<File>>,
    buffer: Vec<u8>,
    queued: Vec<QueuedLine>,
    last_time: Timestamp,
    /// The last line that the kernel has.
    pub written: Head,
    /// The size of all the trail's files.
    pub stored_bytes: u64,
    /// What has been lost since the last line that was written.
    pub loss: Option<LossRecord>,
    /// `None` if the disk had no room for it, and once another writer may have the directory.
    pub loss_file: Option<LossFile>,
    pub lost: Lost,
}

impl TrailWriter {
    pub fn new(
        dir: PathBuf,
        limits: TrailLimits,
        segment: Option<Segment>,
        written: Head,
        last_time: Timestamp,
    ) -> io::Result<Self> {
        let host = nix::unistd::gethostname()?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let (loss_file, loss) = match LossFile::open(&dir) {
            Ok((file, loss)) => (Some(file), loss),
            Err(error) => {
                tracing::warn!("a count of lost audit records cannot outlast this run: {error}");
                (None, None)
            }
        };
        Ok(Self {
            origin: Origin::new(&host.to_string_lossy(), boot.trim()),
            stored_bytes: files::total_bytes(&dir)?,
            dir,
            limits,
            segment,
            sealed: Vec::new(),
            buffer: Vec::new(),
            queued: Vec::new(),
            last_time,
            written,
            loss,
            loss_file,
            lost: Lost::default(),
        })
    }

    pub fn buffered_bytes(&self) -> u64 {
        self.buffer.len() as u64
    }

    pub fn segment(&self) -> Option<&Segment> {
        self.segment.as_ref()
    }

    /// Adds a line to the buffer, and gives the `seq` that it has if [`Self::flush`] succeeds.
    pub fn queue(&mut self, event: &Event, now: Timestamp) -> io::Result<u64> {
        self.queue_loss(now)?;
        self.encode(event)
    }

    /// The first line after a failure says what was lost.
    pub fn queue_loss(&mut self, now: Timestamp) -> io::Result<()> {
        if self.last_time.duration_since(now) > CLOCK_SLACK {
            // A failure has been counted, and the next line reports it.
            let _ = self.flush();
            self.seal();
            self.last_time = now;
        }
        self.last_time = self.last_time.max(now);
        if self.queued.is_empty()
            && let Some(loss) = &self.loss
        {
            self.encode(&Event::Loss(loss.clone()))?;
        }
        Ok(())
    }

    fn encode(&mut self, event: &Event) -> io::Result<u64> {
        let start = self.buffer.len();
        let prev = self.queued.last().map_or(self.written, |line| line.head);
        let head = line::encode(&mut self.buffer, prev, self.last_time, &self.origin, event)
            .inspect_err(|_| self.buffer.truncate(start))?;
        self.queued.push(QueuedLine {
            end: self.buffer.len(),
            head,
            is_call: matches!(event, Event::Call(_)),
            is_loss: matches!(event, Event::Loss(_)),
        });
        Ok(head.seq)
    }

    /// Writes the buffer with one system call. Whole lines stay even if later ones fail.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.queued.is_empty() {
            return Ok(());
        }
        let mut written = 0;
        let result = self.write_buffer(&mut written);

        let mut lines = std::mem::take(&mut self.queued);
        let mut whole = 0;
        for line in lines.drain(..) {
            if line.end <= written {
                whole = line.end;
                self.written = line.head;
                if line.is_loss
                    && let Some(loss) = self.loss.take()
                {
                    tracing::warn!(lost = loss.records, "the audit trail is written again");
                    self.save_loss();
                }
            } else if !line.is_loss
                && let Err(error) = &result
            {
                self.lose(line.is_call, &error.to_string());
            }
        }
        self.queued = lines;
        self.buffer.clear();

        self.stored_bytes += whole as u64;
        if let Some(segment) = &mut self.segment {
            segment.bytes += whole as u64;
            let torn = written > whole && segment.file.set_len(segment.bytes).is_err();
            if torn || segment.bytes >= self.limits.segment_bytes {
                self.seal();
            }
        }
        result
    }

    fn write_buffer(&mut self, written: &mut usize) -> io::Result<()> {
        let segment = match &mut self.segment {
            Some(segment) => segment,
            None => self.segment.insert(self.start_segment()?),
        };
        while *written < self.buffer.len() {
            match segment.file.write(&self.buffer[*written..]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => *written += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn start_segment(&self) -> io::Result<Segment> {
        let entry = TrailFile::segment(self.written.seq.saturating_add(1));
        let path = self.dir.join(&entry.name);
        let file = files::options().append(true).create(true).open(path)?;
        Ok(Segment {
            entry,
            bytes: file.metadata()?.len(),
            file: Arc::new(file),
            started: self.last_time,
        })
    }

    /// Counts a record that will never be written.
    pub fn lose(&mut self, is_call: bool, reason: &str) {
        let loss = self.loss.get_or_insert_with(|| {
            tracing::error!("the audit trail cannot be written: {reason}");
            LossRecord {
                since: Timestamp::now(),
                records: 0,
                calls: 0,
                reason: text::clipped(reason, MAX_REASON_BYTES).to_owned(),
            }
        });
        loss.records = loss.records.saturating_add(1);
        loss.calls = loss.calls.saturating_add(is_call.into());
        self.lost.records += 1;
        self.lost.calls += u64::from(is_call);
        self.save_loss();
    }

    fn save_loss(&self) {
        if let Some(file) = &self.loss_file {
            file.save(self.loss.as_ref());
        }
    }

    /// The next line starts a new segment.
    pub fn seal(&mut self) {
        if let Some(segment) = self.segment.take() {
            self.sealed.push(segment.file);
        }
    }

    /// Lets go of a segment that another program has removed, replaced or cut, as logrotate does.
    pub fn seal_if_tampered_with(&mut self) {
        let Some(segment) = &self.segment else { return };
        let named = fs::symlink_metadata(self.dir.join(&segment.entry.name));
        let untouched = named.is_ok_and(|named| {
            let open = segment.file.metadata();
            named.len() == segment.bytes && open.is_ok_and(|open| open.ino() == named.ino())
        });
        if !untouched {
            tracing::error!("{} was changed by another program", segment.entry.name);
            self.seal();
        }
    }

    /// The files to sync, so that everything up to [`Self::written`] is on disk.
    pub fn take_unsynced(&mut self) -> Vec<Arc<File>> {
        let mut files = std::mem::take(&mut self.sealed);
        files.extend(self.segment.iter().map(|open| Arc::clone(&open.file)));
        files
    }
}
