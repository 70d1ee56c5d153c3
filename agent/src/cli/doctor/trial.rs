//! Tries the mechanism for real, on children of our own in cgroups of their own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::grade::Grade;
use crate::config::ConfigSource;
use crate::daemon::command::{CommandOptions, GovernedCgroup};
use crate::daemon::setup::DaemonSetup;
use mcpfence_gate::engine::DOCTOR_CGROUP;
use mcpfence_link::ipc::is_readable_within;
use mcpfence_monitor::Probe;
use mcpfence_monitor::sys::cgroup::{Cgroup, Scope};
use mcpfence_monitor::sys::launch;

type DoctorTrial = (&'static str, fn() -> Result<String>, Grade);

pub const TRIALS: [DoctorTrial; 5] = [
    ("ebpf", ebpf, Grade::Failed),
    ("ptrace", ptrace, Grade::Failed),
    ("seccomp", seccomp, Grade::Warning),
    ("splice", splice, Grade::Failed),
    ("confine", confine, Grade::Warning),
];

const TOOL: &str = "mcpfence-doctor";
const DENIAL: &str = r#""isError":true"#;
const NOTE: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
/// Sends back each line that reaches it.
const ECHO: &str = r#"while read -r line; do printf '%s\n' "$line"; done"#;
/// Says for each line whether it can read a file that is outside the baseline.
const PROBE: &str =
    r#"while read -r line; do (: </proc/version) 2>/dev/null && echo free || echo confined; done"#;
const PATIENCE: Duration = Duration::from_secs(20);

/// The scope is an empty cgroup, and the lease is never set.
fn ebpf() -> Result<String> {
    let name = format!("{DOCTOR_CGROUP}-{}", std::process::id());
    let cgroup = Cgroup::own()?.create_child(&name)?;
    let attached = Probe::attach(&Scope::Cgroup(cgroup.clone()), 1).map(drop);
    cgroup.destroy()?;
    attached.map(|()| "the kernel accepts our programs".to_owned())
}

fn ptrace() -> Result<String> {
    with_idle_child(mcpfence_monitor::rehearse)?;
    Ok("can seize a process and copy its descriptors".to_owned())
}

fn seccomp() -> Result<String> {
    with_idle_child(|pid| Ok(mcpfence_monitor::rehearse_seccomp(pid)?)).context(
        "servers under a seccomp filter cannot be governed: run mcpfence with CAP_SYS_ADMIN, \
         under no filter of its own, on a kernel with CONFIG_CHECKPOINT_RESTORE",
    )?;
    Ok("can suspend a server's filter during a splice".to_owned())
}

fn with_idle_child(attempt: impl FnOnce(u32) -> Result<()>) -> Result<()> {
    let mut child = shell(ECHO).spawn().context("cannot start /bin/sh")?;
    // Once it has answered, it is past its start.
    let result = exchange(&mut child, "ready").and_then(|_| attempt(child.id()));
    let _ = child.kill();
    child.wait()?;
    result
}

fn splice() -> Result<String> {
    let rules = json!({"version": "1", "default": "allow", "tools": {TOOL: {"action": "deny"}}});
    let by = under_policy(&rules, ECHO, converse)?;
    Ok(format!("a child's first call was caught and denied{by}"))
}

fn confine() -> Result<String> {
    let rules = json!({"version": "1", "default": "allow", "confine": {"read": [], "network": []}});
    under_policy(&rules, PROBE, probe)
        .context("a policy with `confine` would deny its servers' calls")?;
    Ok("a child took on Landlock and a network limit".to_owned())
}

/// Also says if a running daemon did the governing.
fn under_policy(
    rules: &Value,
    script: &str,
    talk: fn(&mut Child) -> Result<()>,
) -> Result<&'static str> {
    let dir = tempfile::tempdir()?;
    let policy = dir.path().join("doctor.json");
    let state_dir = dir.path().join("state");
    fs::write(&policy, rules.to_string())?;
    fs::set_permissions(&policy, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    let options = CommandOptions {
        name: DOCTOR_CGROUP,
        parent: None,
        state_dir: Some(&state_dir),
        socket: None,
        overlay: Some(&policy),
    };
    let governed = GovernedCgroup::create(&options, || {
        Ok(DaemonSetup {
            config: ConfigSource::default(),
            policy: Some(policy.clone()),
        })
    })?;
    let by = governed
        .state_dir()
        .map_or(", through the running daemon", |_: &Path| "");
    let mut command = shell(script);
    launch::confine(&mut command, &governed.cgroup, None)?;
    let mut child = command.spawn()?;
    let result = talk(&mut child);
    drop(child.stdin.take());
    governed.finish(child.id())?;
    child.wait()?;
    result.map(|()| by)
}

fn converse(child: &mut Child) -> Result<()> {
    ensure!(
        exchange(child, &call())?.contains(DENIAL),
        "a forbidden call reached our child; with MCPFENCE_LOG=debug the reason is logged"
    );
    let echoed = exchange(child, NOTE)?;
    ensure!(echoed.trim() == NOTE, "an allowed message was changed");
    Ok(())
}

fn probe(child: &mut Child) -> Result<()> {
    let mut reply = exchange(child, &call())?;
    if let Some((_, why)) = reply.split_once("cannot be confined: ") {
        bail!("{}", why.split(" Rule:").next().unwrap_or(why));
    }
    // The host's own policy may deny the call.
    if reply.contains(DENIAL) {
        reply = exchange(child, NOTE)?;
    }
    ensure!(
        reply.trim() == "confined",
        "our child could still read any file"
    );
    Ok(())
}

fn call() -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": TOOL}}).to_string()
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

fn exchange(child: &mut Child, line: &str) -> Result<String> {
    let streams = child.stdin.as_mut().zip(child.stdout.as_mut());
    let (input, output) = streams.context("the child has no pipes")?;
    input.write_all(format!("{line}\n").as_bytes())?;
    ensure!(
        is_readable_within(output, PATIENCE),
        "our child did not answer"
    );
    let mut reply = String::new();
    BufReader::new(output).read_line(&mut reply)?;
    Ok(reply)
}
