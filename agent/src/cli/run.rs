//! `mcpfence run`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use mcpfence_core::text::printable;
use nix::unistd::{Uid, User};
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::daemon::{Rules, start_logging};
use super::output::counted;
use crate::daemon::command::{CommandOptions, GovernedCgroup};
use crate::daemon::service::lift_descriptor_limit;
use crate::daemon::tally::Tally;
use crate::trust::ThrowawayTrust;
use mcpfence_monitor::sys::launch;
use mcpfence_monitor::sys::process::Process;

const SHOWN_FINDINGS: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "\
The command keeps our standard streams, runs as the user who called sudo, and gives the exit \
status. It dies if mcpfence does, and whatever it leaves running is killed.

Where the service runs too, the service does the work: --policy adds to its policy, and the calls \
go in its audit trail.")]
#[command(after_long_help = "\
The command runs in a fresh cgroup as the user who called sudo, with our standard streams. sudo \
resets the environment, so use `sudo -E` and a full path if it needs yours. It dies if mcpfence \
does, and whatever it leaves running is killed after two seconds. A summary goes to standard \
error.

The exit status is the command's: 128 plus the signal if it was killed, and 127 if it was not \
found. With --fail-on-deny, a command that succeeds gives 1 if a call was denied, left waiting \
for approval, not recorded or already pruned, or if a server was missed. An HTTP server that was \
started outside the command is missed. If mcpfence cannot start or the policy does not load, the \
status is 2 and the command does not run.

Where the service runs too, the service does the work: --policy adds to its policy, the calls go \
in its audit trail, and the other options have no effect. The command is frozen while the service \
restarts, and killed if the service stays away for a minute.")]
pub struct Args {
    #[command(flatten)]
    rules: Rules,
    /// Where the audit trail and the counters are kept [default: /var/lib/mcpfence-run/0, or the
    /// next number that is free]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The control socket [default: run/control.sock in the state directory]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Make the command's cgroup below this cgroup v2 directory, not below our own
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// Exit 1 if the command succeeds but a call was denied, or a server could not be governed
    #[arg(long)]
    fail_on_deny: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    start_logging(tracing::Level::WARN);
    mcpfence_monitor::check_requirements()?;
    let user = sudo_user()?;
    let (program, arguments) = args.command.split_first().context("no command")?;
    let mut command = Command::new(program);
    launch::keep_ignored_signals(&mut command)?;
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let overlay = args.rules.policy.clone();
    let has_settings = args.rules.has_settings();
    let options = CommandOptions {
        name: "mcpfence-run",
        parent: args.cgroup.as_deref(),
        state_dir: args.state_dir.as_deref(),
        socket: args.socket.as_deref(),
        overlay: overlay.as_deref(),
    };
    let mut trust = None;
    let governed = GovernedCgroup::create(&options, || {
        let mut setup = args.rules.into_setup()?;
        trust = ThrowawayTrust::create(&mut setup.config)?;
        Ok(setup)
    })?;
    if let Some(trust) = &trust {
        command.envs(trust.variables());
    }
    if governed.state_dir().is_none() && (has_settings || args.state_dir.is_some()) {
        tell("a running daemon governs this command, with its own settings and audit trail");
    }

    launch::confine(command.args(arguments), &governed.cgroup, user.as_ref())?;
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            let _ = governed.finish(0);
            tell(&format!("cannot run {}: {error}", program.display()));
            // As shells do.
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            return Ok(ExitCode::from(if is_missing { 127 } else { 126 }));
        }
    };
    lift_descriptor_limit();
    // Our copies would hide it from a peer when the command closes its own.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    nix::unistd::dup2_stdin(&null).and(nix::unistd::dup2_stdout(&null))?;

    let state_dir = governed.state_dir().map(Path::to_owned);
    let code = wait(&mut child, signals)?;
    let is_clean = match governed.finish(child.id()) {
        Ok(tally) => {
            summarize(&tally, state_dir.as_deref());
            tally.is_clean()
        }
        Err(error) => {
            tell(&format!("cannot read the calls back: {error:#}"));
            false
        }
    };
    Ok(ExitCode::from(match code {
        0 if args.fail_on_deny && !is_clean => 1,
        code => code,
    }))
}

/// `None` if root started us directly.
fn sudo_user() -> Result<Option<User>> {
    let Some(text) = std::env::var_os("SUDO_UID") else {
        return Ok(None);
    };
    let uid = text.to_str().and_then(|text| text.parse().ok());
    let user = User::from_uid(Uid::from_raw(uid.context("SUDO_UID is not a number")?))?;
    let user = user.context("the user who called sudo has no account")?;
    Ok(Some(user).filter(|user| !user.uid.is_root()))
}

/// Passes our signals on, and returns the exit status as a shell would give it.
fn wait(child: &mut Child, mut signals: Signals) -> Result<u8> {
    let process = Process::by_pid(child.id())?;
    let stopper = signals.handle();
    std::thread::scope(|scope| {
        // `wait` would also take the stops that a splice of this very process waits for.
        std::thread::Builder::new().spawn_scoped(scope, || {
            process.ends_within(Duration::MAX);
            stopper.close();
        })?;
        for signal in signals.forever().filter_map(Signal::from_named_raw) {
            // A terminal sends its Ctrl-C to the command as well.
            if signal != Signal::INT || !is_in_foreground() {
                process.signal(signal);
            }
        }
        io::Result::Ok(())
    })?;
    let status = child.wait()?;
    Ok(status
        .code()
        .or(status.signal().map(|n| 128 + n))
        .unwrap_or(1) as u8)
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| {
        rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp())
    })
}

fn summarize(tally: &Tally, state_dir: Option<&Path>) {
    let mut counts = format!("{} allowed, {} denied", tally.allowed, tally.denied);
    for (count, what) in [
        (tally.would_stop, "would be stopped if enforced"),
        (tally.missed, "missed"),
        (tally.unrecorded, "not recorded"),
    ] {
        if count > 0 {
            counts += &format!(", {count} {what}");
        }
    }
    tell(&format!(
        "{counts} in {}",
        counted(tally.sessions.len() as u64, "session")
    ));
    if tally.is_incomplete {
        tell("the audit trail was pruned meanwhile, so these counts may be too low");
    }
    let mut findings: Vec<_> = tally.findings.iter().collect();
    findings.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    for (finding, count) in findings.iter().take(SHOWN_FINDINGS) {
        tell(&format!("  {count}x {finding}"));
    }
    if !tally.sessions.is_empty() || tally.missed > 0 {
        let option = state_dir.map(|dir| format!(" --state-dir {}", dir.display()));
        tell(&format!(
            "details: sudo mcpfence audit{}",
            option.unwrap_or_default()
        ));
    }
}

/// The command's status matters more than a closed standard error.
fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "mcpfence: {}", printable(line));
}
