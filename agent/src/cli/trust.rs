//! `mcpfence trust`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use mcpfence_gate::hosted::{self, HostedSettings};

use super::output::{self, Cell, JsonArg, Table, Tone, print_line};
use crate::config::Config;
use crate::trust::{self, TrustCheck};

#[derive(clap::Args)]
#[command(after_long_help = "\
Each root is valid for five years and for one host's exact name. Its signing keys are never \
written down. `install` also removes the roots of hosts that are no longer listed, and renews \
those with under 90 days left. It exits 1 if it left something undone.

`install` knows the stores of Debian, Fedora, SUSE and Arch, and is tested on Debian's. If \
NODE_EXTRA_CA_CERTS or SSL_CERT_FILE is not set, it points that at the system's bundle, in \
/etc/environment and /etc/profile.d. If one of them, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE, \
CODEX_CA_CERTIFICATE or DENO_CERT is set, it adds the roots to that file, unless the file feeds \
the system's store or users can replace it. A company's own roots in those files are copied to \
extra+roots.pem, which the daemon reads once after each start.

A system service, a container and a user's own shell profile get none of this, so give them the \
variables yourself.

What to undo is kept in /etc/mcpfence/trust.json. `remove` keeps what others have changed since.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: TrustAction,
    /// The configuration [default: /etc/mcpfence/config.toml]
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum TrustAction {
    /// Put a root for each inspected host in the system's store and in new logins' environment
    Install,
    /// Show whether new logins trust each inspected host's root; exits 1 if not
    Status(JsonArg),
    /// Undo all that `install` did
    Remove,
    /// Only make the certificates, and print their roots for you to deliver
    Create,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "this needs root: use sudo"
    );
    let settings = || anyhow::Ok(Config::load(args.config.as_deref())?.hosted);
    match args.action {
        TrustAction::Install => return install(&settings()?),
        TrustAction::Status(json) => return status(&trust::status(&settings()?)?, json.json),
        TrustAction::Create => output::print_lines(trust::create(&settings()?)?.lines())?,
        TrustAction::Remove if trust::remove()? => {
            print_line(
                "Removed mcpfence's roots. A host that is still in `inspect` cannot be inspected now.",
            )?;
        }
        TrustAction::Remove => print_line("No trust was installed.")?,
    }
    Ok(ExitCode::SUCCESS)
}

fn install(settings: &HostedSettings) -> Result<ExitCode> {
    let left_undone = trust::install(settings)?;
    for host in settings.inspected_hosts() {
        print_line(&format!("Trusted a root for {host}."))?;
        if hosted::is_shared(host) {
            print_line("  It serves more than MCP, and all of its traffic will be decrypted.")?;
        }
    }
    print_line(
        "Clients must be started anew, from a new login. If `inspect` has changed, then run: systemctl restart mcpfence",
    )?;
    output::print_lines(&left_undone)?;
    Ok(output::exit_code(!left_undone.is_empty()))
}

fn status(checks: &[TrustCheck], is_json: bool) -> Result<ExitCode> {
    let has_problem = checks.iter().any(|check| !check.ok);
    if is_json {
        output::print_json_lines(checks)?;
    } else if checks.is_empty() {
        print_line("No host is inspected, and no trust is installed.")?;
    } else {
        let mut table = Table::default();
        for check in checks {
            let state = if check.ok {
                Cell::new("ok", Tone::Good)
            } else {
                Cell::new("problem", Tone::Bad)
            };
            table.row([
                check.subject.as_str().into(),
                state,
                check.detail.as_str().into(),
            ]);
        }
        table.print()?;
        if has_problem {
            print_line("To mend this, run: sudo mcpfence trust install")?;
        }
    }
    Ok(output::exit_code(has_problem))
}
