//! A package in a Python environment.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use mcpfence_core::code::pypi_purl;
use mcpfence_core::naming::Launch;
use mcpfence_link::code::CodeOrder;

use super::package::{Package, Records, is_code, read_text};

const SITE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];

pub(super) fn is_installed(script: &Path, launch: &Launch) -> bool {
    let is_python = file_name(Path::new(&launch.program)).starts_with("py");
    let is_command = script.with_file_name("").ends_with("bin") && script.extension().is_none();
    is_python && (is_command || site_of(script).is_some())
}

/// `script` is a package's command, or one of its files.
pub(super) fn by_script(script: &Path, order: &CodeOrder) -> Result<Package> {
    let sites = match site_of(script) {
        Some(site) => vec![site.to_owned()],
        None => sites_under(script.ancestors().nth(2).unwrap_or(script), order),
    };
    for site in sites {
        if let Some(package) = owner_in(&site, script, order) {
            return package;
        }
    }
    let mut package = Package::of_one_file(script)?;
    package.records = Records::Differ("no package's RECORD lists it".into());
    Ok(package)
}

/// Looks where the interpreter does, apart from the folders that `.pth` files add.
pub(super) fn by_module(module: &str, order: &CodeOrder) -> Result<Package> {
    let interpreter = interpreter(order).context("cannot tell which Python it runs on")?;
    let prefix = interpreter.ancestors().nth(2).unwrap_or(&interpreter);
    let mut sites = python_path(order);
    if !prefix.join("pyvenv.cfg").exists() {
        let own = order.home.iter().map(|it| Path::new(it).join(".local"));
        for other in own.chain([prefix.join("local")]) {
            sites.extend(sites_under(&other, order));
        }
    }
    sites.extend(sites_under(prefix, order));
    let stem = module.replace('.', "/").replace('-', "_");
    for site in sites.iter().flat_map(fs::canonicalize) {
        for ending in ["/__main__.py", "/__init__.py", ".py"] {
            let file = site.join(format!("{stem}{ending}"));
            if file.is_file() {
                let package = owner_in(&site, &file, order);
                return package.context("no package's RECORD lists its module")?;
            }
        }
    }
    bail!("its module is in no folder of installed packages")
}

/// As it was called, since a link in a virtual environment leads out of that environment.
fn interpreter(order: &CodeOrder) -> Option<PathBuf> {
    let called = order.invocation.command_line.first()?;
    let directory = Path::new(&order.invocation.directory);
    if called.contains('/') {
        return Some(directory.join(called));
    }
    let folders = std::env::split_paths(order.search_path.as_ref()?);
    let mut paths = folders.map(|folder| directory.join(folder).join(called));
    paths.find(|path| path.is_file())
}

fn python_path(order: &CodeOrder) -> Vec<PathBuf> {
    let directory = Path::new(&order.invocation.directory);
    let folders = order.python_path.iter().flat_map(std::env::split_paths);
    let real = folders.flat_map(|folder| fs::canonicalize(directory.join(folder)));
    real.collect()
}

fn site_of(file: &Path) -> Option<&Path> {
    let mut folders = file.ancestors();
    folders.find(|folder| SITE_FOLDERS.iter().any(|name| folder.ends_with(name)))
}

/// Those of the running interpreter's version first.
fn sites_under(prefix: &Path, order: &CodeOrder) -> Vec<PathBuf> {
    let running = file_name(Path::new(&order.invocation.program));
    let mut versions = entries(&prefix.join("lib"));
    versions.extend(entries(&prefix.join("lib64")));
    versions.retain(|folder| file_name(folder).starts_with("py"));
    versions.sort_by_key(|folder| file_name(folder) != running);
    let sites = versions
        .iter()
        .flat_map(|it| SITE_FOLDERS.map(|name| it.join(name)));
    sites.flat_map(fs::canonicalize).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn file_name(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str());
    name.unwrap_or_default()
}

/// The package whose RECORD lists the file. An upgrade can leave an older one behind.
fn owner_in(site: &Path, file: &Path, order: &CodeOrder) -> Option<Result<Package>> {
    let mut installed = entries(site);
    installed.retain(|folder| file_name(folder).ends_with(".dist-info"));
    installed.sort_by_cached_key(|it| Reverse(it.metadata().and_then(|it| it.modified()).ok()));
    let listed = path_from(site, file);
    let line_start = format!("{},", listed.display());
    for about in installed {
        if let Ok(record) = read_text(&about.join("RECORD"))
            && record.lines().any(|line| line.starts_with(&line_start))
        {
            return Some(describe(site, &about, &record, &listed, order));
        }
    }
    None
}

fn path_from(folder: &Path, file: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for ancestor in folder.ancestors() {
        if let Ok(rest) = file.strip_prefix(ancestor) {
            return path.join(rest);
        }
        path.push("..");
    }
    path
}

fn describe(
    site: &Path,
    about: &Path,
    record: &str,
    script: &Path,
    order: &CodeOrder,
) -> Result<Package> {
    let mut files = recorded_files(record).context("its RECORD is damaged")?;
    files.retain(|file, _| {
        let is_own = !file.starts_with("..") && !site.join(file).starts_with(about);
        file == script || is_own && is_code(file)
    });
    let source = read_text(&about.join("direct_url.json")).ok();
    let is_editable = source
        .iter()
        .any(|it| it.replace(' ', "").contains(r#""editable":true"#));
    ensure!(
        !is_editable,
        "it is an editable install, whose code is elsewhere"
    );
    for folder in python_path(order).iter().filter(|folder| *folder != site) {
        let mut own = files.keys().filter(|file| !file.starts_with(".."));
        let is_shadowed = own.any(|file| folder.join(file).exists());
        ensure!(!is_shadowed, "PYTHONPATH has other code of this name");
    }
    let metadata = read_text(&about.join("METADATA")).unwrap_or_default();
    let name = header(&metadata, "Name:");
    let version = header(&metadata, "Version:");
    let records = if name.is_none() || version.is_none() {
        Records::Differ("its METADATA is missing or damaged".into())
    } else if files.values().any(Option::is_none) {
        Records::Differ("its RECORD lacks the hash of a file".into())
    } else if source.is_some() {
        Records::Absent("it was installed from a file or a URL, and from no index".into())
    } else {
        Records::Agree("each file has the hash that its RECORD gives".into())
    };
    Ok(Package {
        purl: name.map(|name| pypi_purl(name, version)),
        version: version.map(Into::into),
        place: site.to_owned(),
        folder: site.to_owned(),
        files,
        records,
    })
}

fn recorded_files(record: &str) -> Result<BTreeMap<PathBuf, Option<Vec<u8>>>> {
    let mut reader = csv::ReaderBuilder::new();
    let rows = reader.has_headers(false).from_reader(record.as_bytes());
    let mut files = BTreeMap::new();
    for row in rows.into_deserialize() {
        let (file, hash, _size): (PathBuf, String, String) = row?;
        ensure!(file.is_relative(), "it lists an absolute path");
        let hash = hash
            .strip_prefix("sha256=")
            .map(|it| it.trim_end_matches('='));
        let hash = hash.map(|it| BASE64_URL_SAFE_NO_PAD.decode(it));
        files.insert(file, hash.transpose()?);
    }
    Ok(files)
}

fn header<'a>(metadata: &'a str, name: &str) -> Option<&'a str> {
    let mut headers = metadata.lines().take_while(|line| !line.is_empty());
    Some(headers.find_map(|line| line.strip_prefix(name))?.trim())
}
