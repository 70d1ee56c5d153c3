//! The bytes of a policy, which may be in files that only root can read.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// One byte more than a policy file may have, so that the loader can tell.
pub const MAX_READ_BYTES: u64 = (16 << 20) + 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PolicyFiles {
    /// The directory's path and owner, if the policy is a directory.
    pub directory: Option<(String, Ownership)>,
    pub entries: Vec<PolicyEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyEntry {
    pub path: String,
    /// `None` for an entry of a directory whose name is not that of a policy file.
    pub content: Option<Result<PolicyContent, String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyContent {
    pub ownership: Ownership,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ownership {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl From<&Metadata> for Ownership {
    fn from(metadata: &Metadata) -> Self {
        Self {
            uid: metadata.uid(),
            gid: metadata.gid(),
            mode: metadata.mode() & 0o7777,
        }
    }
}

impl PolicyFiles {
    /// Reads a file, or the policy files directly in a directory.
    pub fn read(path: &Path) -> Self {
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => Self {
                directory: Some((shown(path), (&metadata).into())),
                entries: read_directory(path).unwrap_or_else(|error| vec![entry(path, Err(error))]),
            },
            _ => Self {
                directory: None,
                entries: vec![entry(path, read_file(path, 0))],
            },
        }
    }
}

fn read_directory(directory: &Path) -> io::Result<Vec<PolicyEntry>> {
    let mut names = Vec::new();
    for found in fs::read_dir(directory)? {
        names.push(found?.file_name());
    }
    names.sort();
    let mut entries = Vec::new();
    for name in names {
        let path = directory.join(&name);
        if is_policy_name(&name.to_string_lossy()) {
            // A named pipe with no writer would hang the daemon.
            entries.push(entry(&path, read_file(&path, libc::O_NONBLOCK)));
        } else {
            entries.push(PolicyEntry {
                path: shown(&path),
                content: None,
            });
        }
    }
    Ok(entries)
}

/// Whatever else lies in the directory is none of the gate's business.
pub fn is_policy_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    !name.starts_with(['.', '#', '~'])
        && [".json", ".yaml", ".yml"]
            .iter()
            .any(|it| name.ends_with(it))
}

fn read_file(path: &Path, flags: i32) -> io::Result<PolicyContent> {
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let ownership = (&file.metadata()?).into();
    let mut bytes = Vec::new();
    file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
    Ok(PolicyContent { ownership, bytes })
}

fn entry(path: &Path, content: io::Result<PolicyContent>) -> PolicyEntry {
    PolicyEntry {
        path: shown(path),
        content: Some(content.map_err(|error| error.to_string())),
    }
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
