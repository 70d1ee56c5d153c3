//! Development tasks: `cargo xtask <command>`.

mod bench;
mod demo;
mod dist;
mod ebpf;
mod lint;
mod setup;
pub mod shell;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks of mcpfence. Each installs what it needs.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Show a denial, a redacted secret, a confined server, a hosted mock and a record
    Demo(demo::Args),
    /// Run the unit tests, then the end-to-end tests on this kernel
    Test(test::Args),
    /// Check formatting and lints in every language
    Lint(lint::Args),
    /// Install the clients, servers and tools that the tests use
    Setup(setup::Args),
    /// Rebuild the eBPF object
    Ebpf(ebpf::Args),
    /// Build the .deb, the .rpm and the tarball
    Dist(dist::Args),
    /// Test the service under systemd in a virtual machine
    Vm(vm::Args),
    /// Measure mcpfence against other proxies
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(args) => demo::run(args),
        Task::Test(args) => test::run(args),
        Task::Lint(args) => lint::run(args),
        Task::Setup(args) => setup::run(args),
        Task::Ebpf(args) => ebpf::run(args),
        Task::Dist(args) => dist::run(args),
        Task::Vm(args) => vm::run(args),
        Task::Bench(args) => bench::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
