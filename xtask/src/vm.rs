//! `cargo xtask vm`: the service on real systemd, governing a whole (virtual) host.
//!
//! The checks themselves are in tests/vm and run inside the guest.

mod debian;
mod disk;
mod qemu;

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::dist::build::{Arch, Build};
use crate::dist::{self, Contents, VERSION, deb, rpm};
use crate::shell::step;
use debian::Kernel;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the checks whose names contain one of these words
    filter: Vec<String>,
    /// The guest's kernel
    #[arg(long, value_enum, default_value_t = Kernel::Oldest)]
    kernel: Kernel,
    /// The guest's architecture
    #[arg(long, value_enum, default_value_t = Arch::HOST)]
    arch: Arch,
    /// Test an unoptimised build in place of the one that `dist` packs: quicker to compile
    #[arg(long)]
    dev: bool,
    /// Leave out the slow checks: repeated restarts, crashes, the tarball and most containers
    #[arg(long)]
    quick: bool,
    /// Run this shell script in the guest instead of the checks; the packages are in /opt/checks
    #[arg(long, value_name = "FILE", conflicts_with = "filter")]
    script: Option<std::path::PathBuf>,
    /// Also check the upgrade from this package of a release, and the way back
    #[arg(long, value_name = "DEB")]
    released: Option<std::path::PathBuf>,
    /// End the guest after this many minutes
    #[arg(long, value_name = "MINUTES", default_value_t = 45)]
    timeout: u64,
}

pub fn run(args: Args) -> Result<()> {
    let system = debian::system(args.arch)?;
    let kernel = debian::kernel(args.arch, args.kernel)?;

    let work = tempfile::tempdir()?;
    let payload = work.path().join("payload");
    fs::create_dir(&payload)?;
    fill(&payload, &args)?;

    step("Making the disk");
    let disk = disk::make(work.path(), &system, &kernel, &payload)?;
    step("Booting");
    let timeout = Duration::from_secs(args.timeout * 60);
    qemu::run(args.arch, &kernel.join("vmlinuz"), &disk, timeout)
}

/// Gathers what the guest finds in /opt/checks. It runs the script `main`.
fn fill(payload: &Path, args: &Args) -> Result<()> {
    let arch = args.arch;
    let checks = Build::dev(arch).package("mcpfence-vm", &[])?;
    dist::copy(&checks, &payload.join("mcpfence-vm"))?;

    let instrumented = Build::dev(arch).package("mcpfence", &["crash-points"])?;
    let binary = if args.dev {
        instrumented.clone()
    } else {
        Build::release(arch).package("mcpfence", &[])?
    };
    let contents = Contents::new(binary, arch)?;
    step("Packing");
    let upgrade = format!("{VERSION}+upgrade");
    let instrumented = Contents::new(instrumented, arch)?;
    let keep = |package, name: &str| fs::rename(package, payload.join(name));
    keep(deb::pack(&contents, VERSION, payload)?, "mcpfence.deb")?;
    keep(deb::pack(&contents, &upgrade, payload)?, "upgrade.deb")?;
    keep(
        deb::pack(&instrumented, VERSION, payload)?,
        "instrumented.deb",
    )?;
    keep(rpm::pack(&contents, VERSION, payload)?, "mcpfence.rpm")?;
    keep(rpm::pack(&contents, &upgrade, payload)?, "upgrade.rpm")?;
    keep(contents.tarball(payload)?, "mcpfence.tar.gz")?;

    if let Some(released) = &args.released {
        dist::copy(released, &payload.join("released.deb"))?;
    }

    let main = match &args.script {
        Some(script) => fs::read_to_string(script)?,
        None => {
            let verb = if args.quick { "quick-check" } else { "check" };
            format!("exec ./mcpfence-vm {verb} {}\n", args.filter.join(" "))
        }
    };
    Ok(fs::write(payload.join("main"), main)?)
}
