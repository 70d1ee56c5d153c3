//! `cargo xtask setup`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    anyhow::bail!("`cargo xtask setup` is not written yet")
}
