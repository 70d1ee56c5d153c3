//! One test's cgroups, files and namespaces.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use crate::actor::Actor;
use crate::cgroup::Cgroup;
use crate::daemon::DaemonBuilder;
use crate::isolation::{self, GROUNDS, bind};
use crate::network::Network;
use crate::users::{ROOT, User};

/// How much of each log a failing test prints.
const SHOWN_LINES: usize = 40;

/// Dropping it kills everything that was started through it.
///
/// The first one moves its thread into new mount and network namespaces, which later threads,
/// processes and sandboxes of the same test share. Make it before anything else.
pub struct Sandbox {
    /// A folder that every user can read.
    pub dir: PathBuf,
    /// What the daemon governs.
    pub scope: Cgroup,
    /// Holds `scope` and the cgroups beside it.
    pub cgroup: Cgroup,
}

impl Sandbox {
    #[expect(clippy::new_without_default, reason = "it changes the thread")]
    pub fn new() -> Self {
        let name = unique("");
        let dir = isolation::isolate_thread().join(&name);
        let cgroup = GROUNDS.cgroup.child(&name);
        for program in ["mcpfence", "mcp-fixture", "rmcp-peer"] {
            if built(program).exists() {
                bind(&built(program), &dir.join("bin").join(program));
            }
        }
        bind(&repository().join("tests/peers"), &dir.join("peers"));
        let modules = cache_dir().join("npm/node_modules");
        assert!(modules.exists(), "run `cargo xtask setup` first");
        bind(&modules, &dir.join("node_modules"));
        fs::create_dir(dir.join("logs")).unwrap();
        Self {
            dir,
            scope: cgroup.child("scope"),
            cgroup,
        }
    }

    /// Here the fixture and the real servers belong to root, whoever built and installed them.
    pub fn with_system_servers() -> Self {
        let sandbox = Self::new();
        let cache = cache_dir();
        isolation::overlay(&cache, &sandbox.path("cache-changes"));
        let mut chown = Command::new("chown");
        chown.args(["-hR", "0:0", "bin", "npm", "python-2", "uv-tools"]);
        assert!(chown.current_dir(&cache).status().unwrap().success());
        bind(
            &cache.join("npm/node_modules"),
            &sandbox.path("node_modules"),
        );
        let fixture = sandbox.path("root-s-fixture");
        fs::copy(built("mcp-fixture"), &fixture).unwrap();
        bind(&fixture, &sandbox.path("bin/mcp-fixture"));
        sandbox
    }

    /// Describes a daemon that governs this sandbox's scope.
    pub fn daemon(&self) -> DaemonBuilder {
        DaemonBuilder::new(self)
    }

    /// Starts processes in the scope, as root.
    pub fn root(&self) -> Actor {
        self.user(ROOT)
    }

    /// Starts processes in the scope, as `user`.
    pub fn user(&self, user: User) -> Actor {
        Actor::new(&self.dir, user, self.scope.clone())
    }

    /// Starts processes that no daemon may touch.
    pub fn outside(&self, user: User) -> Actor {
        self.user(user).in_cgroup(&self.cgroup.child("outside"))
    }

    /// Another host, not yet linked to this one.
    pub fn other_network(&self) -> Network {
        Network::new()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    /// Writes a file that every user can read, making its folders.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A folder in which every user can write.
    pub fn shared_dir(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(&path).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
        path
    }

    /// A folder on a file system of its own that holds `size`, such as `"1m"`.
    pub fn small_disk(&self, name: &str, size: &str) -> PathBuf {
        let path = self.path(name);
        isolation::tmpfs(&path, &format!("mode=755,size={size}"));
        path
    }

    /// Lets `user` run anything through sudo with no password, in this test only.
    pub fn allow_sudo(&self, user: User) {
        let rule = format!("{} ALL=(ALL:ALL) NOPASSWD: ALL\n", user.name);
        fs::write(Path::new("/etc/sudoers.d").join(user.name), rule).unwrap();
    }

    /// Makes these names mean 127.0.0.1, in this test only.
    pub fn resolve_locally(&self, names: &[&str]) {
        let hosts = format!("127.0.0.1 localhost {}\n", names.join(" "));
        bind(&self.write("hosts", hosts), Path::new("/etc/hosts"));
    }

    /// A log, of which a failing test prints the end.
    pub fn log(&self, name: &str) -> File {
        append(&self.path("logs").join(name))
    }

    fn show_logs(&self) {
        let logs = fs::read_dir(self.path("logs")).into_iter().flatten();
        for log in logs.flatten() {
            let text = fs::read(log.path()).unwrap_or_default();
            show_end(&log.file_name().to_string_lossy(), &text);
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let destroyed = self.cgroup.destroy();
        if thread::panicking() {
            self.show_logs();
        } else {
            destroyed.expect("cannot remove the test's cgroup");
        }
    }
}

pub(crate) fn show_end(title: &str, text: &[u8]) {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().collect();
    if !lines.is_empty() {
        eprintln!("---- {title} ----");
    }
    for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
        eprintln!("{line:.600}");
    }
}

pub(crate) fn append(path: &Path) -> File {
    let file = File::options().create(true).append(true).open(path);
    file.unwrap()
}

pub(crate) fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where `cargo xtask setup` installs the peers.
pub fn cache_dir() -> PathBuf {
    env::var_os("MCPFENCE_DEV_CACHE").map_or("/var/cache/mcpfence-dev".into(), PathBuf::from)
}

/// A program that cargo built beside this test, or for mcpfence the one that MCPFENCE_BIN names.
pub(crate) fn built(program: &str) -> PathBuf {
    let chosen = env::var_os("MCPFENCE_BIN").filter(|_| program == "mcpfence");
    let test = env::current_exe().unwrap();
    chosen.map_or(test.ancestors().nth(2).unwrap().join(program), Into::into)
}

/// The peers first, then the system's programs, which every user can run, then the caller's.
pub(crate) fn search_path() -> OsString {
    let mut path = cache_dir().join("bin").into_os_string();
    path.push(":/usr/sbin:/usr/bin:/sbin:/bin:");
    path.push(env::var_os("PATH").unwrap_or_default());
    path
}
