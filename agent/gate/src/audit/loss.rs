//! Keeps the count of lost records on disk until the trail can take it, so that a restart
//! does not hide it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use mcpfence_core::record::LossRecord;
use serde::{Deserialize, Serialize};

use super::files;

const FILE_NAME: &str = "audit.loss";
const VERSION: u32 = 1;

/// Taken while the disk has room and then overwritten in place, which needs no more.
const FILE_BYTES: usize = 1024;

/// Fits in the file even if each byte has to be escaped.
pub(crate) const MAX_REASON_BYTES: usize = 128;

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    loss: Option<LossRecord>,
}

#[derive(Clone)]
pub(crate) struct LossFile(Arc<File>);

impl LossFile {
    /// Also gives the loss that an earlier run could not record.
    pub fn open(dir: &Path) -> io::Result<(Self, Option<LossRecord>)> {
        let mut options = files::options();
        options.read(true).write(true).create(true);
        let file = options.open(dir.join(FILE_NAME))?;
        let mut bytes = Vec::new();
        (&file).take(FILE_BYTES as u64).read_to_end(&mut bytes)?;
        let loss = match serde_json::from_slice(&bytes) {
            Ok(Stored { v: VERSION, loss }) => loss,
            _ if bytes.is_empty() => None,
            _ => Some(LossRecord {
                since: file.metadata()?.modified()?.try_into().unwrap_or_default(),
                records: 0,
                calls: 0,
                reason: format!("{FILE_NAME} is unreadable, so records may be missing uncounted"),
            }),
        };
        let file = Self(Arc::new(file));
        file.save(loss.as_ref());
        Ok((file, loss))
    }

    /// If even this fails, the log still has the count when the daemon stops.
    pub fn save(&self, loss: Option<&LossRecord>) {
        let stored = Stored {
            v: VERSION,
            loss: loss.cloned(),
        };
        if let Ok(json) = serde_json::to_string(&stored) {
            let line = format!("{json:width$}\n", width = FILE_BYTES - 1);
            let _ = self.0.write_all_at(line.as_bytes(), 0);
        }
    }

    /// A failure is not reported: the trail is failing already.
    pub fn sync(&self) {
        let _ = self.0.sync_data();
    }
}
