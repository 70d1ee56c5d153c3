//! The guest's system and kernel, from Debian 12.
//!
//! Packages are unpacked and never configured. That takes seconds, needs no root, and works alike
//! for a foreign architecture. `disk` supplies the few files that their scripts would have made.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::dist::build::Arch;
use crate::setup;
use crate::shell::{self, apt_install, which};

const SOURCES: &str = "\
deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian bookworm main
deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian-security bookworm-security main
";

const PACKAGES: &str = "base-files bash bpftool ca-certificates coreutils curl dash dbus debianutils \
    diffutils dpkg findutils grep gzip iproute2 kmod libc-bin mount nftables openssl passwd sed socat \
    strace sudo systemd systemd-sysv usr-is-merged util-linux \
    apparmor rpm docker.io docker-compose podman crun netavark slirp4netns uidmap iptables";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    Oldest,
    #[value(name = "6.12")]
    Recent,
}

/// A root file system, with a package database that dpkg can install into.
pub fn system(arch: Arch) -> Result<PathBuf> {
    setup::install(&format!("guest-{}", arch.debian()), PACKAGES, |root| {
        let apt = Apt::new(arch)?;
        let mut download = apt.command("apt-get");
        download.args(["-qq", "--download-only", "install"]);
        shell::run(download.args(PACKAGES.split_whitespace()))?;

        for dir in ["bin", "sbin", "lib", "lib64"] {
            fs::create_dir_all(root.join("usr").join(dir))?;
            symlink(format!("usr/{dir}"), root.join(dir))?;
        }
        let database = root.join("var/lib/dpkg");
        fs::create_dir_all(database.join("info"))?;
        let mut status = String::new();
        for deb in apt.downloads()? {
            unpack(
                &deb,
                root,
                &[
                    "--exclude=./usr/share/doc/*",
                    "--exclude=./usr/share/locale/*",
                ],
            )?;
            let fields = shell::output(Command::new("dpkg-deb").arg("--field").arg(&deb))?;
            status += &format!("{fields}\nStatus: install ok installed\n\n");
            let name = fields
                .lines()
                .find_map(|line| line.strip_prefix("Package: "));
            let name = name.context("a package has no name")?;
            fs::write(database.join(format!("info/{name}.list")), "")?;
        }
        Ok(fs::write(database.join("status"), status)?)
    })
}

/// A folder with `vmlinuz` and `lib/modules`. Cloud kernels boot from NVMe with no initramfs.
pub fn kernel(arch: Arch, kernel: Kernel) -> Result<PathBuf> {
    let meta = match kernel {
        Kernel::Oldest => format!("linux-image-cloud-{}", arch.debian()),
        Kernel::Recent => format!("linux-image-6.12-cloud-{}", arch.debian()),
    };
    let wanted = [
        "--wildcards",
        "*/vmlinuz-*",
        "*/modules.*",
        "*_diag.ko*",
        "*/autofs4.ko*",
        "*/veth.ko*",
        "*/sch_netem.ko*",
        "*/netfilter/nf*",
        "*crc32c*",
        "*/netfilter/x*",
        "*/netfilter/ip*",
        "*/bridge.ko*",
        "*/br_netfilter.ko*",
        "*/llc.ko*",
        "*/stp.ko*",
        "*/overlay.ko*",
        "*/tun.ko*",
    ];
    setup::install(&meta, &wanted.join(" "), |dir| {
        apt_install(&["kmod"])?;
        let apt = Apt::new(arch)?;
        let depends = shell::output(apt.command("apt-cache").args(["depends", &meta]))?;
        let release = depends.split_once("Depends: linux-image-");
        let release = release.and_then(|(_, rest)| rest.lines().next());
        let release = release.with_context(|| format!("{meta} names no kernel"))?;
        let package = format!("linux-image-{release}");
        shell::run(apt.command("apt-get").args(["-qq", "download", &package]))?;

        fs::create_dir(dir)?;
        for deb in apt.downloads()? {
            unpack(&deb, dir, &wanted)?;
        }
        fs::rename(
            dir.join(format!("boot/vmlinuz-{release}")),
            dir.join("vmlinuz"),
        )?;
        let depmod = which("depmod").context("depmod is not installed")?;
        shell::run(Command::new(depmod).arg("-b").arg(dir).arg(release))
    })
}

fn unpack(deb: &Path, into: &Path, tar_options: &[&str]) -> Result<()> {
    let archive = tempfile::NamedTempFile::new()?;
    let mut dpkg = Command::new("dpkg-deb");
    shell::run(
        dpkg.arg("--fsys-tarfile")
            .arg(deb)
            .stdout(archive.reopen()?),
    )?;
    let mut tar = Command::new("tar");
    tar.args(["--keep-directory-symlink", "-xpf"])
        .arg(archive.path());
    shell::run(tar.arg("-C").arg(into).args(tar_options))
}

/// An apt that has its own sources and state, and takes only network settings from the host's.
struct Apt(tempfile::TempDir);

impl Apt {
    fn new(arch: Arch) -> Result<Self> {
        apt_install(&["debian-archive-keyring"])?;
        let apt = Self(tempfile::tempdir()?);
        let dir = apt.0.path();
        fs::create_dir_all(dir.join("lists/partial"))?;
        fs::create_dir_all(dir.join("archives/partial"))?;
        fs::create_dir(dir.join("none"))?;
        fs::write(dir.join("status"), "")?;
        fs::write(dir.join("sources.list"), SOURCES)?;
        let (arch, state) = (arch.debian(), dir.display());
        let config = format!(
            r#"#clear APT::Update;
#clear APT::Architectures;
#clear Acquire::IndexTargets::deb::DEP-11;
APT {{ Architecture "{arch}"; Install-Recommends "false"; Sandbox::User "root"; }};
Acquire {{ Languages "none"; Retries "3"; }};
Dir {{ State "{state}"; State::status "{state}/status"; Cache "{state}"; }};
Dir::Etc {{ sourcelist "{state}/sources.list"; sourceparts "{state}/none"; preferencesparts "{state}/none"; }};
"#
        );
        fs::write(dir.join("apt.conf"), config)?;
        shell::run(apt.command("apt-get").args(["-qq", "update"]))?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.0.path().join("apt.conf"));
        command.current_dir(self.0.path().join("archives"));
        command.env("LC_ALL", "C");
        command
    }

    fn downloads(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.0.path().join("archives"))?;
        let paths = entries.flatten().map(|entry| entry.path());
        Ok(paths
            .filter(|path| path.extension().is_some_and(|end| end == "deb"))
            .collect())
    }
}
