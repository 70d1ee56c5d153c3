//! The checks of `cargo xtask vm`, and the small MCP peers that they run.
//!
//! The checks install a service that governs the whole host, so they run only in that guest.

mod checks;
mod engine;
mod host;
#[path = "../../src/bin/mcp-fixture/liar.rs"]
mod liar;
mod load;
mod peers;
mod service;
mod session;
mod trail;

use std::process::ExitCode;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    match args[..] {
        ["check", ref filters @ ..] if host::is_guest() => return checks::run(filters, false),
        ["quick-check", ref filters @ ..] if host::is_guest() => return checks::run(filters, true),
        ["client", channel] => peers::stdio::client(channel, &[host::PEERS, "server"]),
        ["client", channel, ref server @ ..] => peers::stdio::client(channel, server),
        ["server", ref log @ ..] => peers::stdio::server(log.first().copied()),
        ["liar", key, address] => liar::serve(key, address).unwrap(),
        ["liar-s-child"] => liar::obey(std::io::stdin(), std::io::stdout()).unwrap(),
        ["http-client", address, call] => peers::http::client(address, call, true),
        ["http-client-via-nat", address, call] => peers::http::client(address, call, false),
        ["http-server", address, ref log @ ..] => {
            peers::http::server(address, log.first().copied())
        }
        _ => {
            eprintln!("This program is for the guest of `cargo xtask vm`.");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
