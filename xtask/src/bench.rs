//! `cargo xtask bench`: installs the peers and runs tests/bench.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::dist::build::{Arch, Build};
use crate::setup;
use crate::shell::{self, apt_install, as_root, root, step};

const FIRST_RELEASE: &str = "7edbe82";

#[derive(clap::Args)]
pub struct Args {
    /// Only these rows: starters, globs, latency, sessions, large, inspection, http, hosted, hold, list, confine, hook, bystanders, memory, verdict, audit, export
    rows: Vec<String>,
    /// How often each contender takes its turn
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Measure this binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Put the results into docs/performance.md and its chart
    #[arg(long, conflicts_with = "rows")]
    write: bool,
}

pub fn run(args: Args) -> Result<()> {
    apt_install(&["gcc", "iproute2", "libc6-dev", "openssl", "socat", "time"])?;
    let kvlar = crate_peer("kvlar-cli", "0.4.0", &[])?.join("bin/kvlar");
    // Its optional features are exporters, OAuth and other transports.
    let mcp_proxy = crate_peer("mcp-proxy", "0.6.0", &["--no-default-features"])?;
    // Unpacked rather than installed, which would start a server.
    apt_install(&["liblua5.3-0", "libopentracing-c-wrapper0", "libpcre2-8-0"])?;
    let haproxy = setup::unpacked("haproxy")?.join("usr/sbin/haproxy");

    let mitmdump = python_peer("mitmproxy", "11.0.2")?.join("bin/mitmdump");

    let first_release = first_release()?;

    setup::node_22()?;
    let filesystem_server = setup::node_peers()?.join("node_modules/.bin/mcp-server-filesystem");

    let build = Build::release(Arch::HOST);
    let mcpfence = match args.binary {
        Some(binary) => binary.canonicalize()?,
        None => build.package("mcpfence", &[])?,
    };
    let bench = build.package("mcpfence-bench", &[])?;

    step("Measuring");
    let figures = shell::target_dir().join("bench.jsonl");
    let mut measure = as_root(&bench);
    measure.args(["measure", "--rounds", &args.rounds.to_string()]);
    for (option, path) in [
        ("--mcpfence", mcpfence),
        ("--first-release", first_release),
        ("--kvlar", kvlar),
        ("--mcp-proxy", mcp_proxy.join("bin/mcp-proxy")),
        ("--haproxy", haproxy),
        ("--mitmdump", mitmdump),
        ("--filesystem-server", filesystem_server),
        ("--ring", source_of("ring")?),
    ] {
        measure.arg(option).arg(path);
    }
    let measured = shell::run(measure.args(args.rows).stdout(File::create(&figures)?));

    let mut report = Command::new(bench);
    report.arg("report").arg(figures);
    if args.write && measured.is_ok() {
        report.arg("--docs").arg(root().join("docs"));
    }
    shell::run(&mut report).and(measured)
}

fn crate_peer(name: &str, version: &str, options: &[&str]) -> Result<PathBuf> {
    setup::install(name, version, |dir| {
        fs::create_dir(dir)?;
        let mut install = shell::cargo();
        install.args(["install", "--locked", name, "--version", version]);
        shell::run(install.args(options).arg("--root").arg(dir))
    })
}

/// Some targets are shares of what it takes. It is built from the checkout's history.
fn first_release() -> Result<PathBuf> {
    let dir = setup::install("first-release", FIRST_RELEASE, |dir| {
        let source = tempfile::tempdir()?;
        let archive = source.path().join("source.tar");
        let mut git = Command::new("git");
        git.args(["archive", FIRST_RELEASE, "--output"]);
        shell::run(git.arg(&archive).current_dir(root()))?;
        shell::run(
            Command::new("tar")
                .arg("-xf")
                .arg(archive)
                .current_dir(&source),
        )?;
        let mut install = shell::cargo();
        install
            .args(["install", "--locked", "--path"])
            .arg(source.path().join("agent"));
        shell::run(install.arg("--root").arg(dir))
    })?;
    Ok(dir.join("bin/mcpfence"))
}

fn python_peer(name: &str, version: &str) -> Result<PathBuf> {
    setup::python_tools()?;
    let uv = setup::cache_dir()?.join("bin/uv");
    setup::install(name, version, |dir| {
        shell::run(
            Command::new(&uv)
                .args(["venv", "--quiet", "--python", setup::PYTHON])
                .arg(dir),
        )?;
        let mut install = Command::new(&uv);
        install.args(["pip", "install", "--quiet", &format!("{name}=={version}")]);
        shell::run(install.arg("--python").arg(dir))
    })
}

/// The folder that cargo has unpacked one of our dependencies into.
fn source_of(name: &str) -> Result<PathBuf> {
    let mut cargo = shell::cargo();
    cargo.args(["metadata", "--quiet", "--locked", "--format-version=1"]);
    let metadata = shell::output(cargo.args(["--filter-platform", &Arch::HOST.triple()]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == name);
    let dir = package.and_then(|package| Path::new(package["manifest_path"].as_str()?).parent());
    Ok(dir
        .with_context(|| format!("{name} is no longer a dependency"))?
        .to_owned())
}
