//! A server's own code, as its package manager describes it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const MAX_METADATA_BYTES: u64 = 64 << 20;
/// Data is left out, since some servers keep theirs in their own folder.
const CODE_ENDINGS: [&str; 17] = [
    "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "node", "wasm", "py", "pth", "so", "sh",
    "jar", "exe", "bin",
];

pub(super) struct Package {
    pub purl: Option<String>,
    pub version: Option<String>,
    /// What a record shows as its path.
    pub place: PathBuf,
    /// The names of `files` start from here.
    pub folder: PathBuf,
    /// Each with the SHA-256 that the package manager recorded, if it did. One outside `folder` is
    /// a launcher that the installer wrote, which is checked and is no part of the digest.
    pub files: BTreeMap<PathBuf, Option<Vec<u8>>>,
    pub records: Records,
}

/// What the package manager's records say, each with the words for a person.
#[derive(Clone)]
pub(super) enum Records {
    Agree(String),
    Absent(String),
    /// They are damaged, or tell of other code.
    Differ(String),
}

impl Package {
    pub fn of_one_file(path: &Path) -> Result<Self> {
        let name = path.file_name().context("its path names no file")?;
        Ok(Self {
            purl: None,
            version: None,
            place: path.to_owned(),
            folder: path.with_file_name(""),
            files: [(name.into(), None)].into(),
            records: Records::Absent("it is part of no package".into()),
        })
    }
}

/// A name with no ending counts, since a native program has none.
pub(super) fn is_code(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match name.rsplit_once('.') {
        Some((_, ending)) => CODE_ENDINGS.contains(&ending) || name == "package.json",
        None => true,
    }
}

/// It does not wait on a pipe.
pub(super) fn open(path: &Path) -> Result<File> {
    let mut options = File::options();
    let file = options.read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(file.metadata()?.is_file(), "{} is no file", path.display());
    Ok(file)
}

pub(super) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    open(path)?
        .take(MAX_METADATA_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
