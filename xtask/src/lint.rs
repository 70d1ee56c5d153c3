//! `cargo xtask lint`. The kernel programs need their own toolchain: `cargo xtask ebpf --check`.

mod crates;
mod cycles;
mod links;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use cargo_metadata::MetadataCommand;

use crate::setup;
use crate::shell::{self, apt_install, cargo, output, root, step, target_dir};

/// The fuzz targets are a workspace of their own.
const MANIFESTS: [&str; 2] = ["Cargo.toml", "tests/fuzz/Cargo.toml"];

#[derive(clap::Args)]
pub struct Args {
    /// Lint only the fixtures and scripts
    #[arg(long)]
    no_rust: bool,
    /// Check only what each crate depends on, that no files import each other, and the links
    #[arg(long, conflicts_with = "no_rust")]
    structure: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.structure {
        return structure();
    }
    if !args.no_rust {
        rust()?;
    }
    step("Linting the fixtures and scripts");
    javascript()?;
    python()?;
    go()?;
    java()?;
    scripts()?;
    if !args.no_rust {
        structure()?;
    }
    Ok(())
}

fn structure() -> Result<()> {
    step("Checking the crates' dependencies, the files' imports and the manual's links");
    let options = [
        "--locked",
        "--all-features",
        "--filter-platform=x86_64-unknown-linux-gnu",
        "--filter-platform=aarch64-unknown-linux-gnu",
    ];
    let metadata = MetadataCommand::new()
        .current_dir(root())
        .other_options(options.map(String::from))
        .exec()?;
    let mut problems = crates::violations(&metadata)?;
    let agent = metadata.workspace_root.join("agent");
    for package in metadata.workspace_packages() {
        for target in &package.targets {
            if target.src_path.starts_with(&agent) && (target.is_lib() || target.is_bin()) {
                problems.extend(cycles::find(target.src_path.as_ref(), agent.as_ref())?);
            }
        }
    }
    for pattern in ["*.md", "*.rs", "*.toml", "*.yml", "systemd/*"] {
        for file in files(pattern)? {
            problems.extend(links::broken(root(), &file)?);
        }
    }
    ensure!(problems.is_empty(), "\n{}", problems.join("\n"));
    Ok(())
}

fn rust() -> Result<()> {
    for manifest in MANIFESTS {
        if !root().join(manifest).exists() {
            continue;
        }
        step(&format!("Linting {manifest}"));
        shell::run(cargo().args(["fmt", "--all", "--check", "--manifest-path", manifest]))?;
        shell::run(
            cargo()
                .args(["clippy", "--locked", "--workspace", "--all-targets"])
                .args(["--manifest-path", manifest, "--target-dir"])
                .arg(target_dir())
                .args(["--", "-D", "warnings"]),
        )?;
    }
    Ok(())
}

fn javascript() -> Result<()> {
    setup::node_peers()?;
    let options = [
        "--error-on-warnings",
        "--indent-style=space",
        "--line-width=100",
    ];
    shell::run(
        tool("biome")?
            .arg("check")
            .args(options)
            .args(files("*.mjs")?),
    )
}

fn python() -> Result<()> {
    setup::python_tools()?;
    let options = ["--no-cache", "--config=tests/peers/ruff.toml"];
    for check in [&["check"][..], &["format", "--check"]] {
        shell::run(tool("ruff")?.args(check).args(options).args(files("*.py")?))?;
    }
    Ok(())
}

fn go() -> Result<()> {
    setup::system_program("go", "golang-go")?;
    for file in files("*.go")? {
        let changes = output(tool("gofmt")?.arg("-d").arg(&file))?;
        ensure!(changes.is_empty(), "gofmt would change:\n{changes}");
        shell::run(tool("go")?.arg("vet").arg(file))?;
    }
    Ok(())
}

fn java() -> Result<()> {
    setup::system_program("javac", "default-jdk-headless")?;
    let classes = tempfile::tempdir()?;
    let mut javac = tool("javac")?;
    javac.args(["-Xlint:all", "-Werror", "-d"]);
    shell::run(javac.arg(classes.path()).args(files("*.java")?))
}

fn scripts() -> Result<()> {
    apt_install(&["shellcheck"])?;
    let scripts = git(&[
        "grep",
        "--untracked",
        "-lE",
        "^#!/.*sh$",
        "--",
        ":!*.rs",
        ":!*.md",
    ])?;
    shell::run(tool("shellcheck")?.args(scripts))
}

fn tool(program: &str) -> Result<Command> {
    let mut command = Command::new(program);
    command.env("PATH", setup::path()?).current_dir(root());
    Ok(command)
}

fn files(pattern: &str) -> Result<Vec<PathBuf>> {
    git(&[
        "ls-files",
        "--cached",
        "--others",
        "--exclude-standard",
        pattern,
    ])
}

/// The paths that a git command prints.
fn git(args: &[&str]) -> Result<Vec<PathBuf>> {
    let paths = output(tool("git")?.args(args))?;
    Ok(paths.lines().map(PathBuf::from).collect())
}
