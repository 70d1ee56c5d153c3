//! Keeps a test from the rest of the machine, and the machine clean however the test ends.

use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};

use crate::cgroup::Cgroup;
use crate::{network, sandbox, users};

/// What one test binary may leave behind, which the janitor removes once the binary is gone.
pub(crate) struct Grounds {
    pub dir: PathBuf,
    pub cgroup: Cgroup,
    _janitor: Child,
}

pub(crate) static GROUNDS: LazyLock<Grounds> = LazyLock::new(|| {
    assert!(
        nix::unistd::geteuid().is_root(),
        "the end-to-end tests need root: run `cargo xtask test`"
    );
    umask(Mode::from_bits_truncate(0o022));
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();

    let name = format!("mcpfence-test-{:08x}", fastrand::u32(..));
    let dir = Path::new("/tmp").join(&name);
    fs::create_dir(&dir).unwrap();
    let cgroup = Cgroup::root().child(&name);
    // In a process group of its own, it outlives a Ctrl-C.
    let janitor = Command::new(sandbox::built("mcp-fixture"))
        .arg("janitor")
        .args([&cgroup.path, &dir])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn();
    Grounds {
        dir,
        cgroup,
        _janitor: janitor.expect("cannot start mcp-fixture"),
    }
});

/// The places where an installed mcpfence keeps its socket, settings and state.
const HIDDEN: [&str; 4] = [
    "/run",
    "/etc/mcpfence",
    "/var/lib/mcpfence",
    "/etc/sudoers.d",
];

thread_local!(static ISOLATED: Cell<bool> = const { Cell::new(false) });

/// Moves this thread, and so all that it starts, into new mount and network namespaces.
/// Returns the folder that holds its sandboxes, a tmpfs that ends with the namespace.
pub(crate) fn isolate_thread() -> &'static Path {
    let dir = &GROUNDS.dir;
    if ISOLATED.replace(true) {
        return dir;
    }
    unshare(CloneFlags::CLONE_NEWNS).expect("cannot make a mount namespace");
    let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
    mount(NONE, "/", NONE, private, NONE).unwrap();
    network::enter_new();
    tmpfs(dir, "mode=755");
    for place in HIDDEN.map(Path::new).into_iter().filter(|dir| dir.exists()) {
        tmpfs(place, "mode=755");
    }
    for users::User { name, uid } in users::ALL {
        let home = dir.join("home").join(name);
        fs::create_dir_all(&home).unwrap();
        std::os::unix::fs::chown(home, Some(uid), Some(uid)).unwrap();
    }
    users::install(dir);
    dir
}

const NONE: Option<&str> = None;

pub(crate) fn tmpfs(dir: &Path, options: &str) {
    fs::create_dir_all(dir).unwrap();
    let kind = Some("tmpfs");
    mount(kind, dir, kind, MsFlags::empty(), Some(options)).unwrap();
}

/// From now on, what this test changes in `dir` goes into the new folder `changes`.
pub(crate) fn overlay(dir: &Path, changes: &Path) {
    let [upper, work] = ["upper", "work"].map(|name| changes.join(name));
    fs::create_dir_all(&upper).unwrap();
    fs::create_dir(&work).unwrap();
    let [lower, upper, work] = [dir, &upper, &work].map(Path::display);
    let options = format!("lowerdir={lower},upperdir={upper},workdir={work},metacopy=on");
    let kind = Some("overlay");
    mount(kind, dir, kind, MsFlags::empty(), Some(options.as_str())).unwrap();
}

/// Shows a file or folder at `target` too, where users who cannot enter its parents reach it.
pub(crate) fn bind(source: &Path, target: &Path) {
    if source.is_dir() {
        fs::create_dir_all(target).unwrap();
    } else if !target.exists() {
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        File::create(target).unwrap();
    }
    mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)
        .unwrap_or_else(|error| panic!("cannot mount {}: {error}", source.display()));
}
