//! `cargo xtask ebpf`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    anyhow::bail!("`cargo xtask ebpf` is not written yet")
}
