//! `cargo xtask ebpf`: rebuilds the committed eBPF object, the same byte for byte in any folder.

#[path = "../../agent/bpf/inputs.rs"]
mod inputs;

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::setup;
use crate::shell::{self, apt_install, cargo, output, root, step, target_dir};

const OBJECT: &str = "agent/bpf/mcpfence.o";
const TARGET: &str = "bpfel-unknown-none";
/// bpf-linker must use the LLVM that rustc does.
const LLVM: &str = "22";
const LINKER_VERSION: &str = "0.13.0";

#[derive(clap::Args)]
pub struct Args {
    /// Lint the programs, and fail if the committed object differs from a fresh build
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    apt_install(&[&format!("llvm-{LLVM}-dev")])?;
    install_rust_src()?;
    install_linker()?;

    step("Building the eBPF object");
    shell::run(&mut cargo_for_bpf("build")?)?;
    let built = build_dir().join(TARGET).join("ebpf/mcpfence-ebpf");
    let stripped = built.with_extension("o");
    let mut strip = Command::new(llvm_bin().join("llvm-strip"));
    shell::run(strip.arg("-g").arg(&built).arg("-o").arg(&stripped))?;
    let object = fs::read(&stripped)?;

    if args.check {
        shell::run(cargo_for_bpf("clippy")?.args(["--", "-D", "warnings"]))?;
        ensure!(
            object == fs::read(root().join(OBJECT))?,
            "{OBJECT} differs from a fresh build: run `cargo xtask ebpf` and commit it"
        );
    } else {
        fs::write(root().join(OBJECT), object)?;
        fs::write(root().join(inputs::HASH_FILE), inputs::hash(root())?)?;
    }
    Ok(())
}

fn cargo_for_bpf(subcommand: &str) -> Result<Command> {
    let home = env::home_dir().unwrap_or_default();
    let cargo_home = env::var_os("CARGO_HOME").map_or(home.join(".cargo"), PathBuf::from);
    let mut prefixes = vec![(root().to_owned(), "."), (rust_src()?, "/rust")];
    prefixes.push((rust_src()?.canonicalize()?, "/rust"));
    for registry in fs::read_dir(cargo_home.join("registry/src"))? {
        prefixes.push((registry?.path(), "/crates"));
    }
    // The programs take all that depends on the architecture from a global, so one object serves
    // x86-64 and arm64; aya-ebpf just wants one named.
    let mut flags = vec![
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        "-Clink-arg=--btf".to_owned(),
    ];
    for (from, to) in prefixes {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    let mut command = cargo();
    command
        .args([subcommand, "--locked", "--package=mcpfence-ebpf"])
        .args(["--features=programs", "--profile=ebpf", "-Zbuild-std=core"])
        .args(["--target", TARGET, "--target-dir"])
        .arg(build_dir())
        // The target has no prebuilt `core`, and stable Rust builds one only with this.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("PATH", path_with_llvm()?);
    Ok(command)
}

fn install_rust_src() -> Result<()> {
    let sources = rust_src()?;
    if sources.join("library").is_dir() {
        return Ok(());
    }
    step("Installing rust-src");
    if shell::run(Command::new("rustup").args(["component", "add", "rust-src"])).is_ok() {
        return Ok(());
    }
    let version = output(Command::new("rustc").arg("--version"))?;
    let version = version.split(' ').nth(1).context("rustc gave no version")?;
    let package = format!("rust-src={version}");
    let prefix = setup::conda(&format!("rust-src-{version}"), &["--no-deps", &package])?;
    fs::create_dir_all(sources.parent().context("the sysroot has no parent")?)?;
    // A link to sources that have since been removed.
    let _ = fs::remove_file(&sources);
    std::os::unix::fs::symlink(prefix.join("lib/rustlib/src/rust"), &sources)
        .with_context(|| format!("cannot link {}", sources.display()))
}

fn install_linker() -> Result<()> {
    let installed = output(Command::new("bpf-linker").arg("--version"));
    if installed.is_ok_and(|text| text.contains(LINKER_VERSION)) {
        return Ok(());
    }
    step("Installing bpf-linker");
    shell::run(
        cargo()
            // LLVM does its work, so optimising the rest would only take minutes longer.
            .args(["install", "--locked", "--debug", "--no-default-features"])
            .arg(format!("bpf-linker@{LINKER_VERSION}"))
            .arg(format!("--features=llvm-{LLVM}"))
            .env("PATH", path_with_llvm()?),
    )
}

fn rust_src() -> Result<PathBuf> {
    let sysroot = output(Command::new("rustc").args(["--print", "sysroot"]))?;
    Ok(Path::new(&sysroot).join("lib/rustlib/src/rust"))
}

fn build_dir() -> PathBuf {
    target_dir().join("bpf")
}

fn llvm_bin() -> PathBuf {
    format!("/usr/lib/llvm-{LLVM}/bin").into()
}

fn path_with_llvm() -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = std::iter::once(llvm_bin()).chain(env::split_paths(&path));
    Ok(env::join_paths(folders)?)
}
