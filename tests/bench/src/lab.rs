//! Where the measurements run: a cgroup, a network namespace and a folder of their own.

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;
use std::process::{self, Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use mcpfence_tests::Cgroup;
use nix::sched::{self, CloneFlags, CpuSet};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

use crate::daemon::Daemon;

pub const PLAIN_POLICY: &str = "mcpfence.yaml";

const PEER_FILES: [(&str, &str); 6] = [
    (
        "haproxy-close.cfg",
        include_str!("../peers/haproxy-close.cfg"),
    ),
    ("haproxy-tls.cfg", include_str!("../peers/haproxy-tls.cfg")),
    ("haproxy.cfg", include_str!("../peers/haproxy.cfg")),
    ("kvlar.yaml", include_str!("../peers/kvlar.yaml")),
    ("mcp-proxy.toml", include_str!("../peers/mcp-proxy.toml")),
    ("mcpfence.yaml", include_str!("../peers/mcpfence.yaml")),
];

#[derive(clap::Args)]
pub struct Setup {
    #[arg(long)]
    pub mcpfence: PathBuf,
    #[arg(long)]
    pub first_release: PathBuf,
    #[arg(long)]
    pub kvlar: PathBuf,
    #[arg(long)]
    pub mcp_proxy: PathBuf,
    #[arg(long)]
    pub haproxy: PathBuf,
    #[arg(long)]
    pub mitmdump: PathBuf,
    #[arg(long)]
    pub filesystem_server: PathBuf,
    /// The source of the ring crate, whose C files are the compile workload
    #[arg(long)]
    pub ring: PathBuf,
    /// How often each contender takes its turn
    #[arg(long)]
    pub rounds: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Direct,
    Mcpfence,
    FirstRelease,
    Socat,
    Kvlar,
    Haproxy,
    McpProxy,
    Mitmproxy,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Mcpfence => "mcpfence",
            Self::FirstRelease => "7edbe82",
            Self::Socat => "socat",
            Self::Kvlar => "kvlar",
            Self::Haproxy => "haproxy",
            Self::McpProxy => "mcp-proxy",
            Self::Mitmproxy => "mitmproxy",
        }
    }

    /// A figure counts only if the contender is really in the path, judging.
    pub fn check(self, forbidden_call_passed: bool) -> Result<()> {
        let judges = matches!(
            self,
            Self::Mcpfence | Self::FirstRelease | Self::Kvlar | Self::McpProxy
        );
        ensure!(
            forbidden_call_passed != judges,
            "{} gave the wrong verdict",
            self.name()
        );
        Ok(())
    }
}

/// This process and all that it starts are in `scope`, except the daemon.
pub struct Lab {
    pub setup: Setup,
    pub ourselves: PathBuf,
    pub scope: Cgroup,
    pub beside: Cgroup,
    /// For the daemons that are started from now on.
    pub daemon_config: RefCell<String>,
    /// The same: the name of their policy's file or folder.
    pub daemon_policy: Cell<&'static str>,
    top: Cgroup,
    origin: PathBuf,
    cpus: Vec<usize>,
    dir: tempfile::TempDir,
}

impl Lab {
    pub fn enter(setup: Setup) -> Result<Self> {
        sched::unshare(CloneFlags::CLONE_NEWNET).context("the benchmark needs root")?;
        ensure!(
            Command::new("ip")
                .args(["link", "set", "lo", "up"])
                .status()?
                .success()
        );
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let allowed = sched::sched_getaffinity(Pid::this())?;
        let cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true));

        // Unlike /tmp this is on a disk, as a real trail is.
        let dir = tempfile::tempdir_in("/var/tmp")?;
        for (name, text) in PEER_FILES {
            fs::write(dir.path().join(name), text)?;
        }

        let cgroups = fs::read_to_string("/proc/self/cgroup")?;
        let origin = cgroups.lines().find_map(|line| line.strip_prefix("0::/"));
        let origin = Cgroup::root().path.join(origin.context("no cgroup v2")?);
        let top = Cgroup::root().child(&format!("mcpfence-bench-{}", process::id()));
        let lab = Self {
            setup,
            ourselves: env::current_exe()?,
            scope: top.child("scope"),
            beside: top.child("daemon"),
            daemon_config: RefCell::default(),
            daemon_policy: Cell::new(PLAIN_POLICY),
            top,
            origin,
            cpus: cpus.collect(),
            dir,
        };
        fs::write(lab.scope.path.join("cgroup.procs"), "0")?;
        Ok(lab)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// One of this program's servers.
    pub fn helper(&self, name: &str) -> Command {
        let mut command = Command::new(&self.ourselves);
        command.arg(name).current_dir(self.dir.path());
        command
    }

    /// Confines us, and whatever we start from now on, to `count` CPUs.
    pub fn use_cpus(&self, count: usize) -> Result<()> {
        let mut set = CpuSet::new();
        for cpu in self
            .cpus
            .get(..count)
            .context("the benchmark needs two CPUs")?
        {
            set.set(*cpu)?;
        }
        Ok(sched::sched_setaffinity(Pid::this(), &set)?)
    }

    /// Gives each contender a turn in each round, in rotating order, and gathers their samples.
    /// The daemon runs only in its own turns, since its hook would slow the others.
    pub fn interleave<T, const N: usize>(
        &self,
        contenders: [Contender; N],
        rounds: usize,
        mut turn: impl FnMut(Contender) -> Result<Vec<T>>,
    ) -> Result<[Vec<T>; N]> {
        let mut samples = contenders.map(|_| Vec::new());
        for index in (0..rounds).flat_map(|round| (round..round + N).map(|index| index % N)) {
            let who = contenders[index];
            let _daemon = Daemon::start_for(self, who)?;
            samples[index].extend(turn(who).with_context(|| format!("in {}'s turn", who.name()))?);
        }
        Ok(samples)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let left = fs::write(self.origin.join("cgroup.procs"), "0");
        if let Err(error) = left.and_then(|()| self.top.destroy()) {
            eprintln!("cannot remove {}: {error}", self.top.path.display());
        }
    }
}

/// A child that ends with its owner.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self(child))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Tries until `attempt` succeeds, and gives its last error after a minute.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
            result => return result,
        }
    }
}

/// The seconds that `work` takes.
pub fn time(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}
