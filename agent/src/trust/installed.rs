//! Trust for the whole host, and the record by which it is undone.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcpfence_gate::hosted::HostedSettings;
use mcpfence_gate::hosted::certificates::{extra_roots_file, host_file};
use serde::{Deserialize, Serialize};

use super::additions::Addition;
use super::authority::HostCertificate;
use super::environment::{self, ENVIRONMENT, LoginValues, NEEDED, PROFILE};
use super::roots;
use super::system_store::SystemStore;
use crate::install::files;

const RECORD: &str = "/etc/mcpfence/trust.json";
const FORMAT_VERSION: u32 = 1;

/// It is saved before each change, so that an interrupted run can be undone too.
#[derive(Default, Serialize, Deserialize)]
struct TrustRecord {
    version: u32,
    anchors: BTreeSet<PathBuf>,
    certificates: BTreeSet<PathBuf>,
    additions: Vec<Addition>,
}

impl TrustRecord {
    fn load() -> Result<Option<Self>> {
        let bytes = match fs::read(RECORD) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {RECORD}"))?,
        };
        Self::parse(&bytes).map(Some)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let record: Self =
            serde_json::from_slice(bytes).with_context(|| format!("{RECORD} is damaged"))?;
        ensure!(
            record.version == FORMAT_VERSION,
            "{RECORD} has format {}, and this mcpfence reads format {FORMAT_VERSION}",
            record.version
        );
        Ok(record)
    }

    fn save(&mut self) -> Result<()> {
        self.version = FORMAT_VERSION;
        files::place(
            Path::new(RECORD),
            &serde_json::to_vec_pretty(self)?[..],
            0o644,
        )
    }

    fn undo_additions(&mut self) -> Result<()> {
        for addition in &self.additions {
            addition.undo()?;
        }
        self.additions.clear();
        Ok(())
    }

    fn add(&mut self, path: &Path, lines: &str) -> Result<()> {
        self.additions.push(Addition::plan(path, lines)?);
        self.save()?;
        self.additions.last().map_or(Ok(()), Addition::apply)
    }
}

/// Makes the certificates that are missing or due, and returns all roots. Nothing trusts them yet.
pub(crate) fn create(settings: &HostedSettings) -> Result<String> {
    let mut roots = String::new();
    for certificate in certificates(settings)? {
        certificate.write(&settings.certificate_dir)?;
        roots += certificate.root();
    }
    Ok(roots)
}

fn certificates(settings: &HostedSettings) -> Result<Vec<HostCertificate>> {
    let hosts = settings.inspected_hosts();
    ensure!(
        !hosts.is_empty(),
        "no host is inspected: list them in `inspect` under [hosted] first"
    );
    let dir = &settings.certificate_dir;
    let certificates = hosts
        .into_iter()
        .map(|host| HostCertificate::read_or_generate(dir, host));
    certificates.collect()
}

/// Makes the host trust the roots of the inspected hosts, and of no others. Returns what it had to
/// leave undone.
pub(crate) fn install(settings: &HostedSettings) -> Result<Vec<String>> {
    let store = SystemStore::find()?;
    let dir = &settings.certificate_dir;
    let certificates = certificates(settings)?;
    files::ensure_only_root_can_replace(&host_file(dir, "any"))?;
    let anchors: BTreeSet<_> = certificates
        .iter()
        .map(|it| store.anchor(&it.host))
        .collect();
    let kept: BTreeSet<_> = certificates
        .iter()
        .map(|it| host_file(dir, &it.host))
        .collect();

    let mut record = TrustRecord::load()?.unwrap_or_default();
    record.anchors.extend(anchors.iter().cloned());
    record.certificates.extend(kept.iter().cloned());
    record.save()?;
    record.undo_additions()?;
    let mut has_removed = !record.anchors.is_subset(&anchors);
    for unlisted in record
        .certificates
        .difference(&kept)
        .chain(record.anchors.difference(&anchors))
    {
        files::remove(unlisted)?;
    }
    for certificate in &certificates {
        let anchor = store.anchor(&certificate.host);
        has_removed |= anchor.exists() && !roots::file_has(&anchor, certificate.root());
        files::place(&anchor, certificate.root().as_bytes(), 0o644)?;
    }
    store.update(has_removed)?;
    record.anchors = anchors;
    record.certificates = kept;

    let values = environment::login_values()?;
    add_company_roots(&mut record, store, &values, dir)?;
    let left_undone = add_to_environment(&mut record, store, &values, &certificates)?;
    record.save()?;
    // Last, since the daemon shows a certificate to clients as soon as it is there.
    for certificate in &certificates {
        certificate.write(dir)?;
    }
    Ok(left_undone)
}

/// Behind a company's own proxy, the real server has a root that only the variables' files hold.
fn add_company_roots(
    record: &mut TrustRecord,
    store: &SystemStore,
    values: &LoginValues,
    dir: &Path,
) -> Result<()> {
    let mut roots = BTreeSet::new();
    for file in values.values().flatten() {
        if protected_file(file).is_ok() {
            roots.extend(roots::in_file(file));
        }
    }
    for known in roots::in_file(Path::new(store.bundle)) {
        roots.remove(&known);
    }
    if roots.is_empty() {
        return Ok(());
    }
    record.add(&extra_roots_file(dir), &String::from_iter(roots))
}

/// A variable that is set keeps its value, and its file gains our roots. One that is not is pointed
/// at the system's bundle, which is still there for open sessions once our roots are removed.
fn add_to_environment(
    record: &mut TrustRecord,
    store: &SystemStore,
    values: &LoginValues,
    certificates: &[HostCertificate],
) -> Result<Vec<String>> {
    let mut left_undone = Vec::new();
    for (variable, files) in values {
        for file in files {
            let missing = certificates.iter().map(HostCertificate::root);
            let roots: String = missing
                .filter(|root| !roots::file_has(file, root))
                .collect();
            if !roots.is_empty()
                && let Err(error) = add_roots(record, store, file, &roots)
            {
                left_undone.push(format!(
                    "{variable} names a file that lacks the roots: {error:#}"
                ));
            }
        }
    }

    let mut assignments = String::new();
    let mut script = String::new();
    for variable in NEEDED.into_iter().filter(|it| !values.contains_key(it)) {
        let bundle = store.bundle;
        assignments += &format!("{variable}={bundle}\n");
        script += &format!("export {variable}=\"${{{variable}:-{bundle}}}\"\n");
    }
    if !assignments.is_empty() {
        record.add(Path::new(ENVIRONMENT), &assignments)?;
        record.add(Path::new(PROFILE), &script)?;
    }
    Ok(left_undone)
}

fn add_roots(
    record: &mut TrustRecord,
    store: &SystemStore,
    file: &Path,
    roots: &str,
) -> Result<()> {
    let real = protected_file(file)?;
    ensure!(
        !store.takes_roots_from(&real),
        "{} belongs to the system's store: name {} in its place, which has its roots and ours",
        file.display(),
        store.bundle
    );
    record.add(&real, roots)
}

/// Its path with no link in it, if only root can replace it.
fn protected_file(file: &Path) -> Result<PathBuf> {
    ensure!(
        file.is_absolute() && file.is_file(),
        "{} is no file",
        file.display()
    );
    let real = file.canonicalize()?;
    files::ensure_only_root_can_replace(file)?;
    files::ensure_only_root_can_replace(&real)?;
    Ok(real)
}

/// Undoes all that [`install`] did. Returns false if there was nothing.
pub(crate) fn remove() -> Result<bool> {
    let Some(mut record) = TrustRecord::load()? else {
        return Ok(false);
    };
    // First, so that the daemon shows no certificate that clients have stopped trusting.
    for certificate in &record.certificates {
        files::remove(certificate)?;
    }
    for anchor in &record.anchors {
        files::remove(anchor)?;
    }
    // A line that was edited must not keep the roots trusted.
    let undone = record.undo_additions();
    if let Ok(store) = SystemStore::find() {
        store.update(true)?;
    }
    undone?;
    for dir in record.certificates.iter().filter_map(|it| it.parent()) {
        // This fails, as it should, while the directory holds other files.
        let _ = fs::remove_dir(dir);
    }
    files::remove(Path::new(RECORD))?;
    Ok(true)
}

#[derive(Serialize)]
pub(crate) struct TrustCheck {
    /// A host, or a variable.
    pub subject: String,
    pub ok: bool,
    pub detail: String,
}

impl TrustCheck {
    fn new(subject: &str, result: Result<String>) -> Self {
        Self {
            subject: subject.to_owned(),
            ok: result.is_ok(),
            detail: result.unwrap_or_else(|error| format!("{error:#}")),
        }
    }
}

pub(crate) fn status(settings: &HostedSettings) -> Result<Vec<TrustCheck>> {
    let mut checks = Vec::new();
    let mut certificates = Vec::new();
    for host in settings.inspected_hosts() {
        let checked = HostCertificate::read(&settings.certificate_dir, host).and_then(|read| {
            let checked = check_host(&read);
            certificates.push(read);
            checked
        });
        checks.push(TrustCheck::new(host, checked));
    }
    if !certificates.is_empty() {
        let mut values = environment::login_values()?;
        for variable in NEEDED {
            values.entry(variable).or_default();
        }
        for (variable, files) in &values {
            checks.push(TrustCheck::new(
                variable,
                check_variable(files, &certificates),
            ));
        }
    }
    if let Some(record) = TrustRecord::load()? {
        let listed = settings.files();
        for unlisted in record.certificates.iter().filter(|it| !listed.contains(it)) {
            let host = unlisted.file_stem().unwrap_or_default().to_string_lossy();
            let why = anyhow::anyhow!("its root is trusted, though it is inspected no more");
            checks.push(TrustCheck::new(&host, Err(why)));
        }
    }
    Ok(checks)
}

fn check_host(certificate: &HostCertificate) -> Result<String> {
    let store = SystemStore::find()?;
    let expires = certificate.expires()?.strftime("%F");
    ensure!(
        !certificate.is_due(),
        "its certificate expires on {expires}"
    );
    ensure!(
        roots::file_has(Path::new(store.bundle), certificate.root()),
        "its root is not in {}",
        store.bundle
    );
    let anchor = store.anchor(&certificate.host);
    Ok(format!("trusted until {expires}, by {}", anchor.display()))
}

fn check_variable(files: &BTreeSet<PathBuf>, certificates: &[HostCertificate]) -> Result<String> {
    ensure!(!files.is_empty(), "a new login does not have it");
    let mut shown = Vec::new();
    for file in files {
        let has_all = certificates
            .iter()
            .all(|it| roots::file_has(file, it.root()));
        ensure!(has_all, "{} lacks a root", file.display());
        shown.push(file.display().to_string());
    }
    Ok(shown.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version":1,"anchors":["/a.crt"],"certificates":["/a.pem"],"additions":[{"path":"/e","text":"A=1\n","creates":true}]}"#;

    #[test]
    fn a_record_of_format_1_opens_whole_and_a_newer_one_is_named() {
        let record = TrustRecord::parse(VERSION_1.as_bytes()).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), VERSION_1);
        let newer = TrustRecord::parse(VERSION_1.replace(":1,", ":2,").as_bytes());
        assert!(newer.err().unwrap().to_string().contains("has format 2"));
    }
}
