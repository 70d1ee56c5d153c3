//! `cargo xtask demo`: the official client and servers under `mcpfence run`.
//!
//! `agent.mjs` in tests/peers/demo makes the calls, and fails if one has the wrong result. The
//! trail and the record are checked here, so that mcpfence is known to be the cause.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::setup;
use crate::shell::{self, apt_install, as_root, cargo, output, root, step, target_dir, which};

#[derive(clap::Args)]
#[command(after_help = "\
If the service is installed, run `sudo mcpfence off` first. It would otherwise govern the demo \
with its own settings and trail.")]
pub(crate) struct Args {}

pub(crate) fn run(_: Args) -> Result<()> {
    step("Building, and installing the client and servers meanwhile");
    let build = ["build", "--locked", "--workspace", "--bin=mcpfence"];
    setup::while_running(cargo().args(build), install_peers)?;

    // mcpfence trusts only files that no other user can write.
    let private = output(as_root("mktemp").arg("--directory"))?;
    let shown = show(Path::new(&private));
    shell::run(as_root("rm").args(["-r", &private]))?;
    shown
}

fn install_peers() -> Result<()> {
    apt_install(&["iproute2", "mount", "openssl", "util-linux"])?;
    setup::node_peers()?;
    Ok(())
}

fn show(private: &Path) -> Result<()> {
    let source = root().join("tests/peers/demo");
    let stage = tempfile::tempdir()?;
    for file in ["agent.mjs", "hosted.mjs"] {
        fs::copy(source.join(file), stage.path().join(file))?;
    }
    let modules = setup::node_peers()?.join("node_modules");
    symlink(modules, stage.path().join("node_modules"))?;

    let policies = private.join("policy");
    for name in ["files.yaml", "hosted.yaml"] {
        step(&format!("The policy: {name}"));
        println!("{}", fs::read_to_string(source.join(name))?);
        let mut install = as_root("install");
        install.args(["-D", "-m644"]).arg(source.join(name));
        shell::run(install.arg(policies.join(name)))?;
    }

    step("mcpfence run --policy policy -- node agent.mjs");
    let mut isolated = as_root("unshare");
    isolated.args(["--net", "--mount", "bash"]);
    isolated.arg(source.join("isolated.sh"));
    isolated.arg(target_dir().join("debug/mcpfence"));
    isolated.arg(which("node").context("the demo needs Node on PATH")?);
    isolated.arg(private).current_dir(stage.path());
    // Under `sudo cargo xtask demo`, the stage is root's and so the agent must be too.
    shell::run(isolated.env_remove("SUDO_UID"))?;

    println!();
    step("mcpfence audit");
    shell::run(&mut mcpfence(private, &["audit"]))?;
    check_trail(&output(&mut mcpfence(private, &["audit", "--json"]))?)?;

    println!();
    step("mcpfence record filesystem");
    let page = output(&mut mcpfence(private, &["record", "filesystem"]))?;
    // The policy is long enough to push the calls off the screen.
    let (summary, _) = page
        .split_once("Recommended policy")
        .context("the record recommends no policy")?;
    println!("{summary}The record goes on with a recommended policy.");
    let record = output(&mut mcpfence(private, &["record", "filesystem", "--json"]))?;
    let record: Value = serde_json::from_str(&record)?;
    ensure!(
        record["grade"].is_string() && record["identity"]["digest"].is_string(),
        "the record lacks the server's grade or the digest of its code"
    );
    Ok(())
}

fn mcpfence(private: &Path, args: &[&str]) -> Command {
    let mut command = as_root(target_dir().join("debug/mcpfence"));
    command.args(args);
    command.arg("--state-dir").arg(private.join("state"));
    command
}

fn check_trail(trail: &str) -> Result<()> {
    let mut records: Vec<Value> = Vec::new();
    for line in trail.lines() {
        records.push(serde_json::from_str(line)?);
    }
    let expected = [
        json!({"/tool": "write_file", "/verdict": "deny"}),
        json!({"/kind": "finding", "/action": "redacted"}),
        json!({"/kind": "effect", "/refused/0/act": "read"}),
        json!({"/server": "url:mcp.vendor.test", "/verdict": "allow", "/tool": "list_issues"}),
        json!({"/server": "url:mcp.vendor.test", "/verdict": "deny", "/tool": "delete_project"}),
    ];
    for fields in expected {
        ensure!(
            records.iter().any(|record| has_fields(record, &fields)),
            "the trail has no record with {fields}"
        );
    }
    Ok(())
}

/// The keys of `fields` are JSON pointers.
fn has_fields(record: &Value, fields: &Value) -> bool {
    let mut fields = fields.as_object().into_iter().flatten();
    fields.all(|(pointer, value)| record.pointer(pointer) == Some(value))
}
