//! `mcpfence policy sign`.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use mcpfence_core::policy::{self, Entry, Policy, Source};

use super::{load, test};
use crate::cli::output::{self, counted, print_line};
use crate::cli::signing_key::KeyArg;
use crate::judge::{AcceptedTool, BUNDLE_REALM, Bundle, BundledFile, MAX_BUNDLE_BYTES};

#[derive(clap::Args)]
#[command(after_help = "\
Put the bundle and its .minisig side by side on a web server, and name it under [bundle] on each host.
Exits 1, and writes nothing, if a check or a test fails.")]
pub(crate) struct Args {
    /// The folder of policy files
    folder: PathBuf,
    /// Where to write the bundle; its signature goes beside it
    #[arg(long, short, value_name = "FILE", default_value = "policy.bundle")]
    out: PathBuf,
    #[command(flatten)]
    key: KeyArg,
    /// A host takes no bundle with a lower serial than its own [default: the time, in seconds]
    #[arg(long, value_name = "N")]
    serial: Option<u64>,
    /// A span such as 90d, or a time such as 2027-06-30T00:00:00Z
    #[arg(long, value_name = "WHEN", default_value = "30d", value_parser = expiry)]
    expires: Timestamp,
    /// A file or folder of tests that must pass; may be repeated [default: FOLDER/tests]
    #[arg(long, value_name = "PATH")]
    tests: Vec<PathBuf>,
    /// Tool definitions to accept on every host, as lines of `mcpfence tools --json`
    #[arg(long, value_name = "FILE")]
    accept: Vec<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let own_tests = args.folder.join("tests");
    let mut loaded = load::read(&args.folder)?;
    loaded
        .diagnostics
        .retain(|it| it.is_error() || Path::new(&it.file) != own_tests);
    for found in &loaded.diagnostics {
        output::print_lines(load::render(found))?;
    }
    let is_strict_failure = args.strict && !loaded.diagnostics.is_empty();
    let Some(policy) = loaded.policy.filter(|_| !is_strict_failure) else {
        print_line("The check failed, so nothing was signed.")?;
        return Ok(ExitCode::FAILURE);
    };
    let folder = args.folder.display();
    ensure!(!policy.files().is_empty(), "{folder} holds no policy file");

    let mut tests = args.tests.clone();
    if tests.is_empty() && own_tests.is_dir() {
        tests.push(own_tests);
    }
    if tests.is_empty() {
        print_line(&format!(
            "{folder} has no folder named tests, so none were run."
        ))?;
    } else if !test::run_within(&test_files(&tests)?, &args.folder)? {
        print_line("A test failed, so nothing was signed.")?;
        return Ok(ExitCode::FAILURE);
    }

    let mut bundle = Bundle::new(serial(args)?, args.expires, bundled_files(&policy)?);
    let packed = policy::load_in(BUNDLE_REALM, &bundle.sources()).policy;
    ensure!(
        packed.is_some_and(|it| it.hash() == policy.hash()),
        "{folder} changed while it was being checked"
    );
    for file in &args.accept {
        bundle.accepted.extend(accepted_tools(file)?);
    }
    let text = serde_json::to_string_pretty(&bundle)? + "\n";
    ensure!(
        text.len() <= MAX_BUNDLE_BYTES,
        "the bundle is larger than the {} that a host takes",
        output::bytes(MAX_BUNDLE_BYTES as u64)
    );
    let facts = format!("serial {}, expires {}", bundle.serial, bundle.expires);
    let signature = args
        .key
        .open()?
        .sign(&text, &format!("mcpfence bundle, {facts}"))?;
    let signature_path = args.out.with_added_extension("minisig");
    // A host fetches the signature only after it has seen a new bundle.
    replace(&signature_path, &signature)?;
    replace(&args.out, &text)?;
    print_line(&format!(
        "Wrote {} and {}: {}, {}, {facts}",
        args.out.display(),
        signature_path.display(),
        counted(policy.files().len() as u64, "file"),
        counted(bundle.accepted.len() as u64, "accepted tool"),
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn expiry(text: &str) -> Result<Timestamp, &'static str> {
    const HELP: &str = "give a span such as 90d, or a time such as 2027-06-30T00:00:00Z";
    let now = Timestamp::now();
    let time = match humantime::parse_duration(text) {
        Ok(span) => now.checked_add(span).map_err(|_| "that is too long")?,
        Err(_) => text.parse().map_err(|_| HELP)?,
    };
    let time = Timestamp::from_second(time.as_second()).map_err(|_| HELP)?;
    if time <= now {
        return Err("that is not in the future");
    }
    Ok(time)
}

/// Higher than that of the bundle that this one replaces.
fn serial(args: &Args) -> Result<u64> {
    let earlier = fs::read(&args.out)
        .ok()
        .and_then(|it| Bundle::parse(&it).ok());
    let least = earlier.map_or(0, |it| it.serial.saturating_add(1));
    let now = Timestamp::now().as_second().unsigned_abs();
    let serial = args.serial.unwrap_or(now.max(least));
    ensure!(
        serial >= least,
        "{} has the serial {}, so no host that has it would take {serial}",
        args.out.display(),
        least - 1
    );
    Ok(serial)
}

fn test_files(named: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = BTreeSet::new();
    for path in named {
        if !path.is_dir() {
            files.insert(path.clone());
            continue;
        }
        for entry in
            fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?
        {
            let entry = entry?;
            if Entry::named(&entry.file_name().to_string_lossy()) == Entry::Policy {
                files.insert(entry.path());
            }
        }
    }
    ensure!(
        !files.is_empty(),
        "there is no .yaml or .json file of tests directly in {}",
        named[0].display()
    );
    Ok(files.into_iter().collect())
}

fn bundled_files(policy: &Policy) -> Result<Vec<BundledFile>> {
    let mut files = Vec::new();
    for file in policy.files() {
        let path = Path::new(file.path());
        files.push(BundledFile {
            name: path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            text: read_text(path)?,
        });
    }
    Ok(files)
}

fn accepted_tools(file: &Path) -> Result<Vec<AcceptedTool>> {
    let text = read_text(file)?;
    let mut tools = Vec::new();
    for line in serde_json::Deserializer::from_str(&text).into_iter::<serde_json::Value>() {
        let name = file.display();
        let line = line.with_context(|| format!("{name} is not from `mcpfence tools --json`"))?;
        // Such a tool was called and never listed, so there is no definition to accept.
        if line.get("hash").is_some_and(serde_json::Value::is_null) {
            continue;
        }
        let has_findings = line.get("findings").is_some();
        let tool: AcceptedTool = serde_json::from_value(line)
            .with_context(|| format!("{name} is not from `mcpfence tools --json`"))?;
        if has_findings && !tool.override_findings {
            let AcceptedTool { hash, server, .. } = &tool;
            print_line(&format!(
                "{hash} on {server} looks like an attack. To overrule that, add \"override_findings\": true to its line."
            ))?;
        }
        tools.push(tool);
    }
    Ok(tools)
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path);
    let path = path.display().to_string();
    let bytes = bytes.with_context(|| format!("cannot read {path}"))?;
    policy::decode(&Source { path, bytes }).map_err(|found| anyhow!("{found}"))
}

/// At one stroke, since a web server may be serving it.
fn replace(path: &Path, text: &str) -> Result<()> {
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(path.with_file_name("."));
    let written = draft.and_then(|mut draft| {
        draft.write_all(text.as_bytes())?;
        Ok(draft.persist(path)?)
    });
    written
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}
