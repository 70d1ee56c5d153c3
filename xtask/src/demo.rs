//! `cargo xtask demo`: the official client and filesystem server under `mcpfence run`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};

use crate::setup;
use crate::shell::{self, as_root, cargo, output, root, step, target_dir, which};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    step("Building, and installing the client and server meanwhile");
    let build = ["build", "--locked", "--workspace", "--bin=mcpfence"];
    setup::while_running(cargo().args(build), || setup::node_peers().map(drop))?;

    // mcpfence trusts only files that no other user can write.
    let private = output(as_root("mktemp").arg("--directory"))?;
    let shown = show(Path::new(&private));
    shell::run(as_root("rm").args(["-r", &private]))?;
    shown
}

fn show(private: &Path) -> Result<()> {
    let source = root().join("tests/peers/demo");
    let project = tempfile::tempdir()?;
    fs::copy(source.join("agent.mjs"), project.path().join("agent.mjs"))?;
    let modules = setup::node_peers()?.join("node_modules");
    symlink(modules, project.path().join("node_modules"))?;

    step("The policy");
    let policy = source.join("demo.yaml");
    println!("{}", fs::read_to_string(&policy)?);
    shell::run(as_root("install").arg("-m644").arg(policy).arg(private))?;

    step("mcpfence run --policy demo.yaml -- node agent.mjs");
    let (mcpfence, state) = (target_dir().join("debug/mcpfence"), private.join("state"));
    let mut governed = as_root(&mcpfence);
    governed.arg("run").current_dir(project.path());
    governed.arg("--policy").arg(private.join("demo.yaml"));
    governed.arg("--socket").arg(private.join("control.sock"));
    governed.arg("--state-dir").arg(&state);
    let node = which("node").context("the demo needs Node on PATH")?;
    shell::run(governed.arg("--").arg(node).arg("agent.mjs"))?;

    println!();
    step("mcpfence audit");
    shell::run(as_root(&mcpfence).args(["audit", "--state-dir"]).arg(state))
}
