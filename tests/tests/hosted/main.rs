//! Hosted servers, under `.test` names in a network with only loopback, and clients' settings.

mod connections;
mod settings;

use mcpfence_tests::*;

const HOST: &str = "mcp.vendor.test";
const SERVER: &str = "url:mcp.vendor.test";

/// It denies every call that it judges, and must change nothing here.
fn setup(sandbox: &Sandbox) -> DaemonBuilder {
    let config = format!("[hosted]\nknown = ['{HOST}']");
    let policy = "{version: '1', default: deny}";
    sandbox.daemon().policy(policy).config(&config)
}

/// Whether the text is anywhere in the daemon's state directory or in a log.
fn is_kept(sandbox: &Sandbox, daemon: &Daemon, text: &str) -> bool {
    let mut grep = sandbox.outside(ROOT).command("grep");
    grep.args(["--recursive", "--quiet", "--fixed-strings", text, "logs"]);
    let found = run(grep.arg(daemon.trail().state_dir));
    assert!(found.code < 2, "{}", found.stderr);
    found.code == 0
}
