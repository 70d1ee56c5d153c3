//! Text that is added to the end of someone else's file, and can be taken out again exactly.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::install::files;

const OPENING: &str =
    "# Added by `mcpfence trust install`, and removed by `mcpfence trust remove`.\n";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Addition {
    path: PathBuf,
    text: String,
    /// There was no such file.
    creates: bool,
}

impl Addition {
    /// `lines` must end with a line break. Nothing is written yet.
    pub fn plan(path: &Path, lines: &str) -> Result<Self> {
        let content = read(path)?;
        let lacks_break = content
            .iter()
            .flatten()
            .last()
            .is_some_and(|&it| it != b'\n');
        let separator = if lacks_break { "\n" } else { "" };
        Ok(Self {
            path: path.to_owned(),
            text: format!("{separator}{OPENING}{lines}"),
            creates: content.is_none(),
        })
    }

    /// An existing file keeps its owner, its mode and its links.
    pub fn apply(&self) -> Result<()> {
        if self.creates {
            return files::place(&self.path, self.text.as_bytes(), 0o644);
        }
        let file = File::options().append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(self.text.as_bytes()))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Keeps whatever others have written since.
    pub fn undo(&self) -> Result<()> {
        let shown = self.path.display();
        let Some(content) = read(&self.path)? else {
            return Ok(());
        };
        let Some(mut start) = memmem::rfind(&content, self.text.as_bytes()) else {
            if memmem::find(&content, OPENING.as_bytes()).is_some() {
                bail!(
                    "mcpfence's lines in {shown} were edited: take them out by hand, with their comment"
                );
            }
            return Ok(());
        };
        let end = start + self.text.len();
        let rest = &content[end..];
        if !rest.is_empty() {
            // What follows must not be joined to the line before.
            start += usize::from(self.text.starts_with('\n'));
        }
        let written = if start == 0 && rest.is_empty() && self.creates {
            fs::remove_file(&self.path)
        } else {
            replace_end(&self.path, start, rest)
        };
        written.with_context(|| format!("cannot write {shown}"))
    }
}

/// The file is never emptied first, so a crash or a full disk loses nothing of it.
fn replace_end(path: &Path, start: usize, end: &[u8]) -> std::io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.write_all_at(end, start as u64)?;
    file.set_len((start + end.len()) as u64)
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => {
            Ok(Some(read.with_context(|| {
                format!("cannot read {}", path.display())
            })?))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn added(path: &Path) -> Addition {
        let addition = Addition::plan(path, "A=1\n").unwrap();
        addition.apply().unwrap();
        assert!(fs::read(path).unwrap().ends_with(b"`.\nA=1\n"));
        addition
    }

    #[test]
    fn a_file_comes_back_byte_for_byte() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("environment");
        added(&path).undo().unwrap();
        assert!(!path.exists());
        for content in [&b""[..], b"B=2", b"B=2\n", b"\xef\xbb\xbfB=\xe9\r\n"] {
            fs::write(&path, content).unwrap();
            let addition = added(&path);
            addition.undo().unwrap();
            addition.undo().unwrap();
            assert_eq!(fs::read(&path).unwrap(), content);
        }
    }

    #[test]
    fn later_lines_are_kept_and_an_edit_of_ours_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("environment");
        fs::write(&path, "B=2").unwrap();
        let addition = added(&path);
        let with_ours = fs::read_to_string(&path).unwrap();
        fs::write(&path, with_ours.replace("A=1", "A=2")).unwrap();
        assert!(addition.undo().unwrap_err().to_string().contains("edited"));
        fs::write(&path, with_ours + "C=3\n").unwrap();
        addition.undo().unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "B=2\nC=3\n");
    }
}
