//! Copies the records that are spared into a new kept file, byte for byte.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use mcpfence_core::record::line::Link;
use mcpfence_core::record::{Head, KeptFile, Summary};
use sha2::{Digest, Sha256};

use super::survey::worth_sparing;
use crate::audit::files::{self, TrailFile};
use crate::audit::lines::{BackwardLines, ForwardLines};

pub(crate) struct KeptDraft<'a> {
    dir: &'a Path,
    generation: u64,
    /// Made for the first record that is spared.
    output: Option<(TrailFile, BufWriter<File>)>,
    records: u64,
    hasher: Sha256,
}

/// What an input held.
#[derive(Default)]
pub(crate) struct CopiedFile {
    pub records: u64,
    pub last: Option<Head>,
}

impl<'a> KeptDraft<'a> {
    pub fn new(dir: &'a Path, generation: u64) -> Self {
        Self {
            dir,
            generation,
            output: None,
            records: 0,
            hasher: Sha256::new(),
        }
    }

    /// `spare` is given each record, oldest first, with its size.
    pub fn copy(
        &mut self,
        entry: &TrailFile,
        mut spare: impl FnMut(&Summary<'_>, u64) -> bool,
    ) -> io::Result<CopiedFile> {
        let Some(file) = entry.open(self.dir)? else {
            return Ok(CopiedFile::default());
        };
        let last = BackwardLines::new(file.try_clone()?)?.find(|line| {
            Some(Head {
                seq: Summary::of(line)?.seq,
                hash: Link::of(line)?.hash,
            })
        })?;
        let mut records = 0;
        let mut lines = ForwardLines::new(file);
        while let Some(line) = lines.next_line()? {
            let Some(summary) = Summary::of(line) else {
                continue;
            };
            records += 1;
            if worth_sparing(&summary) && spare(&summary, line.len() as u64 + 1) {
                self.add(summary.seq, line)?;
            }
        }
        Ok(CopiedFile { records, last })
    }

    fn add(&mut self, seq: u64, line: &[u8]) -> io::Result<()> {
        let (_, output) = match &mut self.output {
            Some(output) => output,
            None => {
                let entry = TrailFile::kept(seq, self.generation);
                let path = self.dir.join(entry.draft().name);
                let file = files::options().write(true).create_new(true).open(path)?;
                self.output
                    .insert((entry, BufWriter::with_capacity(64 << 10, file)))
            }
        };
        self.records += 1;
        for bytes in [line, b"\n"] {
            self.hasher.update(bytes);
            output.write_all(bytes)?;
        }
        Ok(())
    }

    /// Puts the draft on disk. `None` if nothing was spared.
    pub fn finish(self) -> io::Result<Option<KeptFile>> {
        let Some((entry, output)) = self.output else {
            return Ok(None);
        };
        output.into_inner()?.sync_data()?;
        files::sync_dir(self.dir)?;
        Ok(Some(KeptFile {
            file: entry.name,
            records: self.records,
            sha256: hex::encode(self.hasher.finalize()),
        }))
    }
}
