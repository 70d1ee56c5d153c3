//! Placing and removing files that root will run or trust.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail};

/// Creates a directory and its missing parents, readable by all whatever the umask.
pub fn create_dir(dir: &Path) -> Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    if let Some(parent) = dir.parent() {
        create_dir(parent)?;
    }
    fs::create_dir(dir)
        .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot create {}", dir.display()))
}

/// Replaces a file in one step, so that neither a running daemon nor a power cut sees half of it.
pub fn place(path: &Path, mut content: impl Read, mode: u32) -> Result<()> {
    if let Some(dir) = path.parent() {
        create_dir(dir)?;
    }
    let draft = path.with_added_extension("new");
    remove(&draft)?;
    let mut write = || {
        let mut options = File::options();
        let mut file = options
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        io::copy(&mut content, &mut file)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// Fails if anyone but root could replace the file at `path`.
pub fn ensure_only_root_can_replace(path: &Path) -> Result<()> {
    let existing = path
        .ancestors()
        .skip(1)
        .filter_map(|dir| dir.canonicalize().ok());
    for real in existing {
        for dir in real.ancestors() {
            let metadata = dir.metadata()?;
            let others_write = if metadata.gid() == 0 { 0o002 } else { 0o022 };
            if metadata.uid() != 0 || metadata.mode() & others_write != 0 {
                bail!(
                    "users other than root can write to {dir}, so they could replace {path} and \
                     become root. Fix it with: chown root {dir} && chmod go-w {dir}",
                    dir = dir.display(),
                    path = path.display(),
                );
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_file_stays_whole_for_those_who_have_it_open() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("bin/mcpfence");
        place(&path, "old".as_bytes(), 0o755).unwrap();
        let running = File::open(&path).unwrap();

        place(&path, "new".as_bytes(), 0o755).unwrap();

        assert_eq!(io::read_to_string(running).unwrap(), "old");
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o755);
    }

    #[test]
    fn a_failed_copy_leaves_the_old_file_and_no_draft() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("mcpfence");
        place(&path, "old".as_bytes(), 0o755).unwrap();

        let unreadable = File::open(dir.path()).unwrap();
        place(&path, unreadable, 0o755).unwrap_err();

        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_directory_that_anyone_can_write_is_named() {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), Permissions::from_mode(0o777)).unwrap();

        let error = ensure_only_root_can_replace(&dir.path().join("bin/mcpfence")).unwrap_err();

        let name = dir.path().file_name().unwrap().to_str().unwrap();
        assert!(
            error.to_string().contains(&format!("{name}, so")),
            "{error}"
        );
    }
}
