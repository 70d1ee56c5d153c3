//! Each client's own settings are read, and its connection to a hosted server is seen.

use std::net::TcpListener;

use mcpfence_tests::*;

use crate::clients::{Agent, CLAUDE_CODE, CODEX, GEMINI_CLI, OPENCODE};
use crate::take_turn;

const HOST: &str = "mcp.vendor.test";

/// `add` sets the server up, with `URL` for its address, and `connect` makes the client try it.
fn assert_found_and_seen(agent: &Agent, listed_as: &str, add: &str, connect: &str) {
    let _turn = take_turn();
    let sandbox = Sandbox::new();
    sandbox.resolve_locally(&[HOST]);
    let daemon = sandbox
        .daemon()
        .config(&format!("[hosted]\nknown = ['{HOST}']"))
        .start();
    let user = sandbox.user(USER_A);
    let _present = user.client();
    let programs = cache_dir().join("agents/node_modules/.bin");
    let preamble = format!(
        "cd; mkdir -p tmp app; cd app; export TMPDIR=~/tmp XDG_RUNTIME_DIR=~ PATH={}:$PATH \
         CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 OPENCODE_DISABLE_MODELS_FETCH=1 \
         OPENCODE_DISABLE_DEFAULT_PLUGINS=1 GEMINI_CLI_TRUST_WORKSPACE=true;",
        programs.display()
    );
    // Nothing listens yet, so a client that tries the server at once sends no hello.
    let add = add.replace("URL", &format!("https://{HOST}/mcp"));
    user.sh(&format!("{preamble} {add}")).success();
    let rows = daemon.cli(&["servers", "--json"]).success().rows();
    assert_eq!(rows[0]["name"], format!("url:{HOST}"));
    assert_eq!(rows[0]["known_from"], "settings");
    assert_eq!(rows[0]["clients"], json!([listed_as]));

    let _silent = TcpListener::bind("127.0.0.1:443").unwrap();
    let mut client = user.command("sh");
    client.args(["-c", &format!("{preamble} {connect}")]);
    let mut client = client.stdout(sandbox.log("client")).spawn().unwrap();
    let record = &daemon.trail().wait_for("hosted", 1)[0];
    assert_eq!(
        [&record["user"], &record["client_program"]],
        [USER_A.name, agent.program]
    );
    client.kill().unwrap();
    client.wait().unwrap();
}

#[test]
fn claude_code_s_hosted_server_is_found_and_seen() {
    let add = "claude mcp add --transport http vendor URL";
    assert_found_and_seen(&CLAUDE_CODE, "Claude Code", add, "claude mcp list");
}

#[test]
fn codex_s_hosted_server_is_found_and_seen() {
    let add = "codex mcp add vendor --url URL";
    assert_found_and_seen(&CODEX, "Codex", add, "codex mcp login vendor");
}

#[test]
fn gemini_cli_s_hosted_server_is_found_and_seen() {
    let add = "gemini mcp add --scope user --transport http vendor URL";
    assert_found_and_seen(&GEMINI_CLI, "Gemini CLI", add, "gemini mcp list");
}

#[test]
fn opencode_s_hosted_server_is_found_and_seen() {
    let add = "opencode mcp add vendor --url URL";
    assert_found_and_seen(&OPENCODE, "opencode", add, "opencode mcp list");
}
