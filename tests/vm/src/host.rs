//! The guest as an administrator sees it: commands, processes and what is left lying about.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

/// Long enough for anything on an emulated processor of a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const PEERS: &str = "/opt/checks/mcpfence-vm";
const ALICE: u32 = 1000;

pub fn is_guest() -> bool {
    let options = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    options.contains("systemd.wants=checks.service")
}

/// A command line of plain words, for root.
pub fn root(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdin(Stdio::null());
    command
}

/// The same for an ordinary user.
pub fn alice(line: &str) -> Command {
    let mut command = root(line);
    command.uid(ALICE).gid(ALICE);
    command
}

#[track_caller]
pub fn shell(script: &str) -> String {
    exits(0, root("sh -c").arg(script))
}

/// Runs a command that must exit with `code`, and returns its output, then its errors.
#[track_caller]
pub fn exits(code: i32, command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(
        output.status.code(),
        Some(code),
        "{command:?} said:\n{text}"
    );
    text
}

#[track_caller]
pub fn run(line: &str) -> String {
    exits(0, &mut root(line))
}

pub fn succeeds(line: &str) -> bool {
    root(line)
        .output()
        .is_ok_and(|output| output.status.success())
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no `{words}` in:\n{text}");
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// Waits for a list of unwanted things to become empty.
#[track_caller]
pub fn wait_for_none(mut unwanted: impl FnMut() -> Vec<String>) {
    let start = Instant::now();
    while let found @ [_, ..] = &unwanted()[..] {
        assert!(start.elapsed() < PATIENCE / 4, "still there: {found:#?}");
        thread::sleep(Duration::from_millis(200));
    }
}

pub fn exists(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// A field of /proc/PID/status.
pub fn process_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = |line: &str| {
        Some(
            line.strip_prefix(name)?
                .strip_prefix(':')?
                .trim()
                .to_owned(),
        )
    };
    status.lines().find_map(value)
}

/// The pid, name and state of each process that `wanted` picks by name and state.
fn processes(wanted: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let describe = |dir: PathBuf| {
        dir.file_name()?.to_str()?.parse::<u32>().ok()?;
        let stat = fs::read_to_string(dir.join("stat")).ok()?;
        let (pid, rest) = stat.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let state = rest.get(..1)?;
        wanted(name, state).then(|| format!("process {pid} ({name}) in state {state}"))
    };
    entries("/proc").into_iter().filter_map(describe).collect()
}

pub fn stopped_processes() -> Vec<String> {
    processes(|_, state| state.eq_ignore_ascii_case("t"))
}

/// Whatever of a daemon is still in the kernel: processes, programs, maps, pins and cgroups.
pub fn kernel_leftovers() -> Vec<String> {
    let mut found = processes(|name, _| name.starts_with("mcpfence") && name != "mcpfence-vm");
    found.extend(stopped_processes());
    let objects = run("bpftool prog show") + &run("bpftool map show");
    let headings = objects
        .lines()
        .filter(|line| line.starts_with(char::is_numeric));
    // systemd has programs of its own, and bpftool makes maps to probe the kernel with.
    let others = [
        "cgroup_skb",
        "cgroup_device",
        "iterator",
        "libbpf_",
        "pid_iter",
        "restrict_f",
        "cgroup_hash",
    ];
    let ours = headings.filter(|line| !others.iter().any(|other| line.contains(other)));
    found.extend(ours.map(str::to_owned));
    found.extend(named_after_us(&["/sys/fs/bpf", "/sys/fs/cgroup"]));
    found
}

/// The files and folders under `dirs` with our name in theirs.
pub fn named_after_us(dirs: &[&str]) -> Vec<String> {
    let found = root("find")
        .args(dirs)
        .args(["-name", "*mcpfence*", "-prune"])
        .output();
    let found = String::from_utf8(found.unwrap().stdout).unwrap();
    found.lines().map(str::to_owned).collect()
}

/// What a folder holds, in order. Nothing if it is not there.
pub fn entries(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// A file that is there until the end of a check, passed or failed.
pub struct Placed(&'static str);

impl Placed {
    pub fn new(path: &'static str, content: &str) -> Self {
        fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        Self(path)
    }
}

impl Drop for Placed {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.0);
    }
}
