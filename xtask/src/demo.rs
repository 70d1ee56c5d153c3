//! `cargo xtask demo`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    anyhow::bail!("`cargo xtask demo` is not written yet")
}
