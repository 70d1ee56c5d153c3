//! `mcpfence policy check`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use mcpfence_core::policy::Loaded;

use super::load;
use crate::cli::inventory;
use crate::cli::output::{self, JsonArg, SourceArgs, counted, print_line};

#[derive(clap::Args)]
#[command(after_help = "\
Names are compared with the servers, tools and arguments that the daemon has seen, or with those \
in --state-dir. With neither, only the files themselves are checked.")]
pub(crate) struct Args {
    /// Policy files or directories
    #[arg(value_name = "POLICY", default_value = load::INSTALLED)]
    policies: Vec<PathBuf>,
    /// The same as POLICY, as the other commands spell it
    #[arg(long, hide = true, conflicts_with = "policies")]
    policy: Option<PathBuf>,
    /// Exit 1 on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    json: JsonArg,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut failed = false;
    for path in args.policy.map_or(args.policies, |path| vec![path]) {
        let mut loaded = load::read(&path)?;
        let mut is_compared = true;
        if let Some(policy) = &loaded.policy {
            match inventory::compare(std::slice::from_ref(&args.source), policy) {
                Ok(warnings) => loaded.diagnostics.extend(warnings),
                Err(error) if args.source.state_dir.is_some() => return Err(error),
                Err(_) => is_compared = false,
            }
        }
        failed |= loaded.policy.is_none() || (args.strict && !loaded.diagnostics.is_empty());
        if args.json.json {
            output::print_json_lines(&loaded.diagnostics)?;
            continue;
        }
        for found in &loaded.diagnostics {
            output::print_lines(load::render(found))?;
            print_line("")?;
        }
        print_line(&summary(&path, &loaded))?;
        if !is_compared {
            eprintln!(
                "mcpfence: no daemon answered, so names were not compared with the tools seen"
            );
        }
    }
    Ok(output::exit_code(failed))
}

fn summary(path: &Path, loaded: &Loaded) -> String {
    let errors = loaded.diagnostics.iter().filter(|it| it.is_error()).count();
    let warnings = loaded.diagnostics.len() - errors;
    let mut parts = vec![match &loaded.policy {
        None => counted(errors as u64, "error"),
        Some(policy) => {
            let enforced = policy.files().iter().map(|file| file.enforced());
            format!("ok, {}", modes(enforced))
        }
    }];
    if warnings > 0 {
        parts.push(counted(warnings as u64, "warning"));
    }
    if let Some(policy) = &loaded.policy
        && !policy.needs_fleet_store().is_empty()
    {
        parts.push("loads only on a daemon with a fleet store".to_owned());
    }
    format!("{}: {}", path.display(), parts.join(", "))
}

/// As `2 files in enforce mode`, from whether each file is enforced.
pub(crate) fn modes(files: impl Iterator<Item = bool>) -> String {
    let files: Vec<bool> = files.collect();
    let enforced = files.iter().filter(|is_enforced| **is_enforced).count() as u64;
    let observing = files.len() as u64 - enforced;
    match (enforced, observing) {
        (0, 0) => "no policy files, so every call is allowed".to_owned(),
        (_, 0) => format!("{} in enforce mode", counted(enforced, "file")),
        (0, _) => format!("{} in observe mode", counted(observing, "file")),
        _ => format!(
            "{} in enforce mode and {observing} in observe mode",
            counted(enforced, "file")
        ),
    }
}
