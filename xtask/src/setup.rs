//! `cargo xtask setup`: the real clients, servers and tools that the tests run.
//!
//! They go in one folder outside the checkout, because tests run servers as other users, who often
//! cannot enter the home folder that holds it.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, apt_install, as_root, output, root, step, which};

const UV: &str = "uv==0.13.15";
const RUFF: &str = "ruff==0.17.8";
const NODE: &str = "nodejs=22.22.3";
const VALKEY: &str = "valkey-server=9.1.0";
/// Unlike a pyenv build, the distribution's Python is one that every user can run.
pub const PYTHON: &str = "/usr/bin/python3";

/// Packages that start no service when installed.
const DEBIAN_PACKAGES: &[&str] = &[
    "bsdutils",
    "curl",
    "gcc",
    "gdb",
    "git",
    "iproute2",
    "jq",
    "libc6-dev",
    "libfaketime",
    "minisign",
    "openssl",
    "redis-tools",
    "strace",
    "sudo",
    "tmux",
    "tzdata",
    "util-linux",
    "xz-utils",
];

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    everything()?;
    step(&format!("The peers are in {}", cache_dir()?.display()));
    Ok(())
}

pub fn everything() -> Result<()> {
    apt_install(DEBIAN_PACKAGES)?;
    system_program("go", "golang-go")?;
    system_program("javac", "default-jdk-headless")?;
    node_22()?;
    node_peers()?;
    python_tools()?;
    python_peers()?;
    agents()?;
    link(
        "promtool",
        &unpacked("prometheus")?.join("usr/bin/promtool"),
    )?;
    link("nginx", &unpacked("nginx")?.join("usr/sbin/nginx"))?;
    link("valkey-server", &valkey()?)?;
    // Debian's redis-server package is this link and a service, which we do not want started.
    link("redis-server", Path::new("/usr/bin/redis-check-rdb"))
}

/// Debian 12 has no Valkey. Redis, from which it forked, stands in where conda-forge is not at hand.
fn valkey() -> Result<PathBuf> {
    if which("micromamba").is_none() {
        return Ok(cache_dir()?.join("bin/redis-server"));
    }
    Ok(conda("valkey", &[VALKEY])?.join("bin/valkey-server"))
}

/// Downloads leave the processors idle, so `installing` goes on beside a build.
pub fn while_running(build: &mut Command, installing: fn() -> Result<()>) -> Result<()> {
    if shell::uid() != 0 {
        // Any password prompt comes now, where the build's output cannot bury it.
        shell::run(&mut as_root("true"))?;
    }
    let installer = std::thread::spawn(installing);
    let built = shell::run(build);
    let installed = installer.join().ok().context("the installer panicked")?;
    built.and(installed)
}

/// The shared folder, created if needed.
pub fn cache_dir() -> Result<PathBuf> {
    let dir = env::var_os("MCPFENCE_DEV_CACHE").unwrap_or_else(|| "/var/cache/mcpfence-dev".into());
    let dir = PathBuf::from(dir);
    if fs::create_dir_all(dir.join("bin")).is_err() {
        let owner = shell::uid().to_string();
        let mut install = as_root("install");
        shell::run(install.args(["-d", "-m", "755", "-o", &owner]).arg(&dir))?;
        fs::create_dir_all(dir.join("bin"))?;
    }
    tempfile::tempfile_in(&dir).with_context(|| {
        format!(
            "cannot write to {}, which another user made: take it over with `sudo chown -R`, or set MCPFENCE_DEV_CACHE",
            dir.display()
        )
    })?;
    Ok(dir)
}

/// PATH with the installed programs first.
pub fn path() -> Result<OsString> {
    let ours = [cache_dir()?.join("bin")];
    let inherited = env::var_os("PATH").unwrap_or_default();
    let admin = ["/usr/sbin".into(), "/sbin".into()];
    let dirs = ours.into_iter().chain(env::split_paths(&inherited));
    Ok(env::join_paths(dirs.chain(admin))?)
}

/// Fills the folder `name` of the cache, unless it was last filled from the same `inputs`.
pub fn install(
    name: &str,
    inputs: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let dir = cache_dir()?.join(name);
    // Checkouts share the cache.
    let lock = File::create(dir.with_added_extension("lock"))?;
    lock.lock()?;
    let stamp = dir.join(".inputs");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == inputs) {
        return Ok(dir);
    }
    step(&format!("Installing {name} in {}", dir.display()));
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    fill(&dir).with_context(|| format!("cannot install {name}"))?;
    fs::write(stamp, inputs)?;
    Ok(dir)
}

/// Installs conda-forge packages and returns their prefix.
pub fn conda(name: &str, specs: &[&str]) -> Result<PathBuf> {
    install(name, &specs.join("\n"), |dir| {
        ensure!(which("micromamba").is_some(), "micromamba is not on PATH");
        let mut create = Command::new("micromamba");
        create.args(["create", "--quiet", "--yes", "--channel", "conda-forge"]);
        shell::run(create.arg("--prefix").arg(dir).args(specs))
    })
}

/// Installs `package` unless `program` is on PATH already.
pub fn system_program(program: &str, package: &str) -> Result<()> {
    match which(program) {
        Some(_) => Ok(()),
        None => apt_install(&[package]),
    }
}

/// Puts a program in the cache's `bin`.
fn link(name: &str, program: &Path) -> Result<()> {
    let link = cache_dir()?.join("bin").join(name);
    if fs::read_link(&link).is_ok_and(|target| target == program) {
        return Ok(());
    }
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    symlink(program, &link).with_context(|| format!("cannot create {}", link.display()))
}

/// The conformance suite needs Node 22.
pub fn node_22() -> Result<()> {
    let prefix = if which("micromamba").is_some() {
        conda("node", &[NODE])?
    } else {
        copy_of_system_node()?
    };
    for program in ["node", "npm", "npx"] {
        link(program, &prefix.join("bin").join(program))?;
    }
    Ok(())
}

/// Version managers keep Node in a home folder, where other users cannot run it.
fn copy_of_system_node() -> Result<PathBuf> {
    const FIX: &str = "the tests need Node 22 or later on PATH, or micromamba to install it";
    let ask = |expression| output(Command::new("node").args(["--print", expression])).context(FIX);
    let major: u32 = ask("parseInt(process.versions.node)")?.parse()?;
    ensure!(major >= 22, "{FIX}; this is Node {major}");
    let node = ask("process.execPath")?;
    let npx = fs::canonicalize(which("npx").context(FIX)?)?;
    let npm = npx.ancestors().nth(2).context("cannot find npm's folder")?;
    install("node", &ask("process.version")?, |dir| {
        fs::create_dir_all(dir.join("bin"))?;
        fs::copy(node, dir.join("bin/node"))?;
        shell::run(Command::new("cp").arg("-RL").arg(npm).arg(dir.join("npm")))?;
        symlink("../npm/bin/npm-cli.js", dir.join("bin/npm"))?;
        Ok(symlink("../npm/bin/npx-cli.js", dir.join("bin/npx"))?)
    })
}

/// The TypeScript SDKs, the reference servers, the conformance suite, Bun and Biome.
/// Returns the folder that holds their node_modules.
pub fn node_peers() -> Result<PathBuf> {
    let dir = npm_project("npm", "tests/peers/node", &[])?;
    let arch = env::consts::ARCH.replace("x86_64", "x64");
    let bun = format!("node_modules/@oven/bun-linux-{arch}/bin/bun");
    link("bun", &dir.join(bun))?;
    link("biome", &dir.join("node_modules/.bin/biome"))?;
    Ok(dir)
}

/// Claude Code, Codex, Gemini CLI and opencode.
fn agents() -> Result<()> {
    // Their install scripts put the binary for this platform in place.
    let scripted = ["@anthropic-ai/claude-code", "opencode-ai"];
    npm_project("agents", "tests/peers/agents", &scripted)?;
    Ok(())
}

/// Installs what the lock file in `source` pins. Only the `scripted` packages run install scripts.
fn npm_project(name: &str, source: &str, scripted: &[&str]) -> Result<PathBuf> {
    system_program("npm", "npm")?;
    let source = root().join(source);
    let lock = fs::read_to_string(source.join("package-lock.json"))?;
    install(name, &lock, |dir| {
        fs::create_dir(dir)?;
        for file in ["package.json", "package-lock.json"] {
            fs::copy(source.join(file), dir.join(file))?;
        }
        npm(dir, &["ci", "--ignore-scripts", "--no-audit"])?;
        for package in scripted {
            npm(dir, &["rebuild", package])?;
        }
        Ok(())
    })
}

fn npm(dir: &Path, args: &[&str]) -> Result<()> {
    let mut npm = Command::new("npm");
    npm.arg("--loglevel=error").args(args);
    shell::run(npm.env("PATH", path()?).current_dir(dir))
}

/// uv and ruff.
pub fn python_tools() -> Result<()> {
    apt_install(&["python3-venv"])?;
    let dir = install("python-tools", &format!("{UV}\n{RUFF}"), |dir| {
        shell::run(Command::new(PYTHON).args(["-m", "venv"]).arg(dir))?;
        shell::run(Command::new(dir.join("bin/pip")).args(["install", "--quiet", UV, RUFF]))
    })?;
    for program in ["uv", "uvx", "ruff"] {
        link(program, &dir.join("bin").join(program))?;
    }
    Ok(())
}

/// An environment for each major version of the Python SDK, one that checks what we write against
/// published formats, and a server for uvx to start offline.
fn python_peers() -> Result<()> {
    let program = cache_dir()?.join("bin/uv");
    let uv = |args: &[&str]| {
        let mut uv = Command::new(&program);
        uv.arg("--quiet").args(args);
        uv.envs([("UV_COMPILE_BYTECODE", "1"), ("UV_LINK_MODE", "copy")]);
        uv
    };
    let requirements = |name| root().join(format!("tests/peers/python/requirements-{name}.txt"));
    for name in ["1", "2", "formats"] {
        let pins = requirements(name);
        install(
            &format!("python-{name}"),
            &fs::read_to_string(&pins)?,
            |dir| {
                shell::run(uv(&["venv", "--python", PYTHON]).arg(dir))?;
                shell::run(uv(&["pip", "sync"]).arg(&pins).arg("--python").arg(dir))
            },
        )?;
    }
    let pins = requirements("2");
    install("uv-tools", &fs::read_to_string(&pins)?, |dir| {
        let mut tool = uv(&["tool", "install", "mcp-server-time", "--python", PYTHON]);
        tool.env("UV_TOOL_DIR", dir);
        tool.env("UV_TOOL_BIN_DIR", dir.join(".bin"));
        shell::run(tool.arg("--constraints").arg(&pins))?;
        // uvx passes over a tool that was installed with other options than its own.
        let receipt = dir.join("mcp-server-time/uv-receipt.toml");
        let text = fs::read_to_string(&receipt)?;
        Ok(fs::write(
            receipt,
            text.split("[tool.options]").next().unwrap_or(""),
        )?)
    })?;
    Ok(())
}

/// The files of a Debian package that would start a service if it were installed.
pub fn unpacked(package: &str) -> Result<PathBuf> {
    unpack(package, &["download"])
}

/// The files of a Debian package that could displace another if it were installed, and those of
/// the dependencies that this machine lacks.
pub fn unpacked_with_dependencies(package: &str) -> Result<PathBuf> {
    let fetch = [
        "install",
        "--download-only",
        "--reinstall",
        "--no-install-recommends",
    ];
    unpack(package, &fetch)
}

/// `fetch` are the words with which apt-get downloads the package and installs nothing.
fn unpack(package: &str, fetch: &[&str]) -> Result<PathBuf> {
    install(package, "debian", |dir| {
        let archives = tempfile::tempdir()?;
        fs::create_dir(archives.path().join("partial"))?;
        let mut apt_get = Command::new("apt-get");
        apt_get.args([
            "-qq",
            "-o",
            "APT::Sandbox::User=root",
            "-o",
            "Debug::NoLocking=true",
        ]);
        apt_get.arg(format!(
            "-oDir::Cache::Archives={}",
            archives.path().display()
        ));
        apt_get.args(fetch).arg(package).current_dir(&archives);
        if shell::run(&mut apt_get).is_err() {
            shell::run(as_root("apt-get").args(["-qq", "update"]))?;
            shell::run(&mut apt_get)?;
        }
        for entry in fs::read_dir(&archives)? {
            let archive = entry?.path();
            if archive.extension().is_some_and(|ending| ending == "deb") {
                shell::run(Command::new("dpkg-deb").arg("-x").arg(archive).arg(dir))?;
            }
        }
        ensure!(dir.exists(), "apt-get downloaded nothing");
        Ok(())
    })
}
