//! The hash of what the eBPF object is built from. `cargo xtask ebpf` writes it beside the
//! object, and a test compares it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

pub const HASH_FILE: &str = "agent/bpf/inputs.sha256";

/// Covers the sources, the build recipe and the locked versions of the aya crates.
pub fn hash(root: &Path) -> io::Result<String> {
    let mut files = vec!["agent-ebpf/Cargo.toml".into(), "xtask/src/ebpf.rs".into()];
    list(root, Path::new("agent-ebpf/src"), &mut files)?;
    files.sort();
    let mut hash = Sha256::new();
    for file in files {
        hash.update(file.as_os_str().as_encoded_bytes());
        hash.update(Sha256::digest(fs::read(root.join(file))?));
    }
    let lock = fs::read_to_string(root.join("Cargo.lock"))?;
    for package in lock.split("[[package]]\n") {
        if package.starts_with("name = \"aya-") {
            package.lines().take(2).for_each(|line| hash.update(line));
        }
    }
    Ok(hex::encode(hash.finalize()) + "\n")
}

fn list(root: &Path, folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let path = folder.join(entry?.file_name());
        if root.join(&path).is_dir() {
            list(root, &path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(())
}
