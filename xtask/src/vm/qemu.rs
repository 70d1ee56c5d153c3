//! Booting the guest and following its console.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::dist::build::Arch;
use crate::setup;
use crate::shell::which;

/// checks.service prints this and the status of its script.
const STATUS: &str = "guest exit status: ";

/// The status with which the checks ask to go on after a reboot.
const BOOT_AGAIN: &str = "75";

/// `norandmaps` lets the emulator reuse translated code. Without `no_timer_check`, a guest that is
/// short of processor time can take its timer for broken and panic.
const KERNEL_OPTIONS: &str = "root=/dev/nvme0n1 rootwait rw panic=-1 quiet mitigations=off \
    norandmaps no_timer_check \
    systemd.getty_auto=no systemd.show_status=error systemd.wants=checks.service \
    systemd.mask=ldconfig.service systemd.mask=systemd-firstboot.service \
    systemd.mask=systemd-journal-catalog-update.service systemd.mask=getty.target \
    systemd.mask=systemd-random-seed.service systemd.mask=proc-sys-fs-binfmt_misc.automount";

/// Runs the guest, which has no network device, until it powers off.
pub fn run(arch: Arch, kernel: &Path, disk: &Path, timeout: Duration) -> Result<()> {
    let (package, machine, emulated_cpu, console) = match arch {
        Arch::Amd64 => ("qemu-system-x86", "q35", "Nehalem", "ttyS0"),
        Arch::Arm64 => ("qemu-system-arm", "virt", "cortex-a72", "ttyAMA0"),
    };
    let (accelerator, cpu) = match arch == Arch::HOST && has_kvm() {
        true => ("kvm", "host"),
        false => ("tcg,thread=multi", emulated_cpu),
    };

    let mut qemu = emulator(&format!("qemu-system-{}", arch.machine()), package, timeout)?;
    qemu.args(["-machine", machine, "-accel", accelerator, "-cpu", cpu])
        .args(["-smp", "2", "-m", "2048", "-nodefaults", "-no-reboot"])
        .args(["-nic", "none", "-display", "none", "-serial", "stdio"])
        .args(["-device", "nvme,drive=disk,serial=disk", "-drive"])
        .arg(format!(
            "id=disk,if=none,format=raw,cache=unsafe,file={}",
            disk.display()
        ))
        .args(["-append", &format!("console={console} {KERNEL_OPTIONS}")])
        .arg("-kernel")
        .arg(kernel);
    while boot(&mut qemu, timeout)? == Wish::BootAgain {}
    Ok(())
}

/// The machine's own QEMU, or else an unpacked one: installing Debian's can make apt remove a
/// `qemu-utils` of another version.
fn emulator(program: &str, package: &str, timeout: Duration) -> Result<Command> {
    let mut command = Command::new("timeout");
    command.args(["--foreground", &timeout.as_secs().to_string()]);
    if which(program).is_some() {
        command.arg(program);
        return Ok(command);
    }
    let root = setup::unpacked_with_dependencies(package)?;
    let libraries = format!("lib/{}-linux-gnu", Arch::HOST.machine());
    let usr_libraries = root.join("usr").join(&libraries);
    command.env("QEMU_MODULE_DIR", usr_libraries.join("qemu"));
    command.env(
        "LD_LIBRARY_PATH",
        std::env::join_paths([usr_libraries, root.join(libraries)])?,
    );
    command.arg(root.join("usr/bin").join(program));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(root.join(firmware));
    }
    Ok(command)
}

#[derive(PartialEq)]
enum Wish {
    BootAgain,
    Done,
}

fn boot(qemu: &mut Command, timeout: Duration) -> Result<Wish> {
    let mut guest = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;

    let mut status = None;
    let output = guest.stdout.take().context("the guest has no console")?;
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        match line.trim_end().split_once(STATUS) {
            Some((_, code)) => status = Some(code.to_owned()),
            None => println!("{}", line.trim_end()),
        }
    }
    let ending = guest.wait()?;
    match status.as_deref() {
        _ if ending.code() == Some(124) => bail!("the guest was still running after {timeout:?}"),
        Some("0") => Ok(Wish::Done),
        Some(BOOT_AGAIN) => Ok(Wish::BootAgain),
        Some(code) => bail!("the guest failed with status {code}"),
        None => bail!("the guest ended without a result ({ending})"),
    }
}

/// Some nested hosts offer a /dev/kvm with no hardware behind it, on which stock kernels hang.
fn has_kvm() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let mut flags = cpu.split_whitespace();
    let hardware = Arch::HOST == Arch::Arm64 || flags.any(|flag| matches!(flag, "vmx" | "svm"));
    hardware && File::options().write(true).open("/dev/kvm").is_ok()
}
