//! `cargo xtask vm`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    anyhow::bail!("`cargo xtask vm` is not written yet")
}
