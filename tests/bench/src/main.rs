//! The measurements of `cargo xtask bench`. docs/performance.md gives the method.

mod daemon;
mod echo;
mod empty_hook;
mod figure;
mod http;
mod lab;
mod report;
mod rows;
mod stdio;
mod tls;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Print the figures of some rows as JSON lines. Needs root.
    Measure {
        #[command(flatten)]
        setup: lab::Setup,
        /// All of them if none is named
        rows: Vec<String>,
    },
    /// Print measured figures as a table
    Report {
        figures: PathBuf,
        /// Also put them into performance.md and performance.svg in this folder
        #[arg(long)]
        docs: Option<PathBuf>,
    },
    StdioServer,
    SystemCalls,
    HttpServer,
    /// Its certificate is in the current folder
    HttpsServer,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Measure { setup, rows } => rows::measure(setup, &rows),
        Command::Report { figures, docs } => report::run(&figures, docs.as_deref()),
        Command::StdioServer => echo::serve_stdio(),
        Command::SystemCalls => rows::make_system_calls(),
        Command::HttpServer => echo::serve_http(None),
        Command::HttpsServer => echo::serve_http(Some(tls::server_config()?)),
    }
}
