//! Hosted servers, under `.test` names in a network with only loopback, and clients' settings.

mod connections;
mod failures;
mod inspection;
mod settings;

use mcpfence_tests::*;

const HOST: &str = HOSTED_NAME;
const SERVER: &str = "url:mcp.vendor.test";
const URL: &str = "https://mcp.vendor.test/mcp";
const INSPECT: &str = "inspect = ['mcp.vendor.test']";
const TLS_CLIENT: &str = "python3 peers/python/tls_client.py";

const POLICY: &str = r#"
version: "1"
default: allow
hide: [hidden]
tools:
  forbidden: {action: deny}
  limited: {rate_limit: {max: 2, window: hour}}
"#;

/// A command line that makes one call, with no session.
fn curl(options: &str, tool: &str) -> String {
    let call = call(1, tool, json!({}));
    let headers =
        "-H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream'";
    format!("curl -sS {options} {URL} {headers} -d '{call}'")
}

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
