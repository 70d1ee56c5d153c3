//! A package in `node_modules`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcpfence_core::code::npm_purl;
use mcpfence_core::naming::npm_package;
use serde::Deserialize;

use super::package::{Package, Records, is_code, read_text};

const MAX_ENTRIES: usize = 100_000;

/// From the folder that holds the outermost `node_modules`. The first that exists counts.
const NPM_LOCKFILES: [&str; 2] = ["node_modules/.package-lock.json", "package-lock.json"];

#[derive(Deserialize)]
struct Manifest {
    name: String,
    version: String,
}

#[derive(Deserialize)]
struct Lockfile {
    packages: BTreeMap<String, LockedPackage>,
}

#[derive(Deserialize)]
struct LockedPackage {
    /// Only where it differs from the folder's.
    name: Option<String>,
    version: Option<String>,
    resolved: Option<String>,
    integrity: Option<String>,
}

/// `None` if the script is in no `node_modules`.
pub(super) fn package_of(script: &Path) -> Option<Result<Package>> {
    let path = script.to_str()?;
    let name = npm_package(path)?;
    let (outer, _) = path.rsplit_once("/node_modules/")?;
    let folder = format!("{outer}/node_modules/{name}");
    let (project, _) = folder.split_once("/node_modules/")?;
    Some(describe(
        name,
        Path::new(&folder),
        Path::new(&format!("{project}/")),
        script,
    ))
}

fn describe(name: &str, folder: &Path, project: &Path, script: &Path) -> Result<Package> {
    let mut files = code_files(folder)?;
    files.push(script.strip_prefix(folder)?.to_owned());
    let mut package = Package {
        purl: Some(npm_purl(name, None)),
        version: None,
        place: folder.to_owned(),
        folder: folder.to_owned(),
        files: files.into_iter().map(|file| (file, None)).collect(),
        records: Records::Absent(String::new()),
    };
    let checked = manifest(name, folder).and_then(|manifest| {
        package.purl = Some(npm_purl(name, Some(&manifest.version)));
        package.version = Some(manifest.version.clone());
        records(&manifest, folder, project)
    });
    package.records = checked.unwrap_or_else(|error| Records::Differ(format!("{error:#}")));
    Ok(package)
}

/// Links to folders are not followed, and other packages are left out.
fn code_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut ahead = vec![PathBuf::new()];
    let mut seen = 0;
    while let Some(inner) = ahead.pop() {
        let path = folder.join(&inner);
        let entries = fs::read_dir(&path);
        for entry in entries.with_context(|| format!("cannot list {}", path.display()))? {
            let entry = entry?;
            seen += 1;
            ensure!(seen <= MAX_ENTRIES, "it has over {MAX_ENTRIES} files");
            let name = inner.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                if entry.file_name() != "node_modules" {
                    ahead.push(name);
                }
            } else if is_code(&name) && entry.path().is_file() {
                files.push(name);
            }
        }
    }
    Ok(files)
}

fn manifest(name: &str, folder: &Path) -> Result<Manifest> {
    let text = read_text(&folder.join("package.json"))?;
    let manifest: Manifest = serde_json::from_str(&text).context("its package.json is damaged")?;
    ensure!(
        manifest.name == name,
        "its package.json calls it {}",
        manifest.name
    );
    Ok(manifest)
}

fn records(manifest: &Manifest, folder: &Path, project: &Path) -> Result<Records> {
    let Manifest { name, version } = manifest;
    if let Some(file) = NPM_LOCKFILES.iter().find(|it| project.join(it).exists()) {
        check_npm_lockfile(manifest, &project.join(file), folder.strip_prefix(project)?)
            .with_context(|| (*file).to_owned())?;
        return Ok(agreement(file));
    }
    // How pnpm, Bun and the two kinds of Yarn write a release from a registry.
    let unscoped = name.rsplit('/').next().unwrap_or(name);
    let others = [
        (
            "node_modules/.pnpm/lock.yaml",
            format!(" {name}@{version}:"),
        ),
        (
            "node_modules/.pnpm/lock.yaml",
            format!("'{name}@{version}':"),
        ),
        ("bun.lock", format!("[\"{name}@{version}\"")),
        ("yarn.lock", format!("/{name}/-/{unscoped}-{version}.tgz")),
        ("yarn.lock", format!("\"{name}@npm:{version}\"")),
    ];
    let mut records = Records::Absent("no lockfile lists it".into());
    for (file, entry) in others.iter().filter(|it| project.join(it.0).exists()) {
        if read_text(&project.join(file))?.contains(entry) {
            return Ok(agreement(file));
        }
        records = Records::Differ(format!("{file} does not list version {version}"));
    }
    Ok(records)
}

fn check_npm_lockfile(manifest: &Manifest, file: &Path, inside: &Path) -> Result<()> {
    let lockfile: Lockfile = serde_json::from_str(&read_text(file)?).context("it is damaged")?;
    let locked = lockfile.packages.get(&*inside.to_string_lossy());
    let locked = locked.context("it does not list this package")?;
    ensure!(
        locked.name.iter().all(|name| *name == manifest.name),
        "it says that another package was installed under this name"
    );
    let version = locked.version.as_deref().unwrap_or("none");
    ensure!(version == manifest.version, "it has version {version}");
    // A setting can keep a registry's address out of the lockfile, but not a file's or git's.
    let is_from_registry = locked.resolved.iter().all(|it| it.starts_with("http"));
    ensure!(
        is_from_registry && locked.integrity.is_some(),
        "it says that the package came from no registry"
    );
    Ok(())
}

fn agreement(lockfile: &str) -> Records {
    Records::Agree(format!("{lockfile} lists this name and version"))
}
