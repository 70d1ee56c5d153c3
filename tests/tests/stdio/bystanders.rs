//! Programs that are not MCP servers behave byte for byte as they would without us.

use mcpfence_tests::*;

use crate::rig::*;

fn rig_with_files() -> Rig {
    let rig = Rig::with(|daemon| daemon.policy(DENY_ALL));
    let calls = [
        initialize(0),
        forbidden(1),
        modern(allowed(2)),
        json!([forbidden(3)]),
    ];
    let calls: String = calls.iter().map(line).collect();
    rig.sandbox.write("many.jsonl", calls.repeat(1000));
    rig.sandbox.write("calls.jsonl", calls);
    rig.sandbox.write("one.json", forbidden(1).to_string());
    rig
}

fn assert_unchanged(rig: &Rig, shell: &str, script: &str) {
    let [free, fenced] = [rig.sandbox.outside(USER_A), rig.sandbox.user(USER_A)]
        .map(|actor| run(actor.command(shell).args(["-c", script])));
    assert!(
        free.code == 0 && !free.stdout.is_empty(),
        "{script}: {free:?}"
    );
    eprintln!("{shell}: {script}");
    assert_same(fenced.stdout.as_bytes(), free.stdout.as_bytes());
    assert_eq!((fenced.code, fenced.stderr), (free.code, free.stderr));
}

fn assert_no_session(rig: &Rig) {
    assert_eq!(
        rig.daemon.trail().records("session_start"),
        [] as [Value; 0]
    );
    assert_eq!(rig.daemon.trail().verdicts(), [] as [&str; 0]);
}

#[test]
fn pipelines_and_command_substitutions_over_mcp_messages() {
    let rig = rig_with_files();
    for script in [
        "cat calls.jsonl | cat | sort",
        "cat many.jsonl | grep tools/call | tr a-z A-Z | cksum",
        "cat one.json | cat | cat | cat",
        "cat many.jsonl | head -n 2 | cat",
        r#"echo "$(cat calls.jsonl | cat)""#,
        r#"echo "$(cat calls.jsonl | sed s/a/b/ | sort)""#,
        r#"x=$(cat one.json); y=$(echo "$x" | cat); echo "$y""#,
        r#"cat calls.jsonl | while read -r line; do echo "$line"; done | cat"#,
        r#"cat calls.jsonl | sh -c 'while read -r line; do echo "$line"; done' | cat"#,
        r#"cat calls.jsonl | { x=$(cat); echo "$x"; } | cat"#,
        "x=$(cat <<END\n$(cat calls.jsonl)\nEND\n); echo \"$x\"",
    ] {
        for shell in ["sh", "bash"] {
            assert_unchanged(
                &rig,
                shell,
                &format!("for n in 1 2 3 4 5; do {script}\ndone"),
            );
        }
    }
    for script in [
        r#"x=$(cat <<< "$(cat one.json)"); echo "$x""#,
        r#"x=$(cat < <(cat calls.jsonl)); echo "$x""#,
        "cat <(cat calls.jsonl | cat)",
        r#"while read -r line; do echo "$line"; done < <(cat calls.jsonl | cat)"#,
        r#"shopt -s lastpipe; cat calls.jsonl | cat | read -r line; echo "$line""#,
    ] {
        assert_unchanged(&rig, "bash", script);
    }
    assert_no_session(&rig);
}

#[test]
fn a_pipeline_over_mcp_messages_is_unchanged_every_time() {
    let rig = rig_with_files();
    let script =
        format!(r#"for n in $(seq {RACES}); do echo "$(cat calls.jsonl | cat | sort)"; done"#);
    assert_unchanged(&rig, "bash", &script);
    assert_no_session(&rig);
}

#[test]
fn a_pipeline_of_ordinary_json_is_not_held_at_all() {
    let rig = rig_with_files();
    for document in [
        json!({"name": "a", "version": "1.0.0", "scripts": {"method": "tools/call"}}),
        json!({"id": 7, "title": "a row"}),
        json!({"method": "GET", "path": "/", "status": 200}),
        json!({"level": "info", "message": forbidden(1)}),
        json!([{"id": 1, "params": []}, {"id": 2}]),
        json!([1, 2, 3]),
        json!({}),
    ] {
        rig.sandbox.write(
            "data.json",
            format!("{document}\n{document:#}\n").repeat(500),
        );
        assert_unchanged(&rig, "sh", "cat data.json | cat | cksum");
        rig.sandbox.write("data.json", format!("{document:#}\n"));
        assert_unchanged(&rig, "sh", "cat data.json | cat | cksum");
        assert_eq!(rig.holds(), 0, "{document}");
    }
}

/// Every message must pass both ways unchanged, and the process keeps its own channels.
fn assert_left_alone(messages: &[String]) {
    let rig = Rig::with(|daemon| daemon.policy(DENY_ALL));
    for channel in CHANNELS {
        let peer = rig.sandbox.fixture_with(mute());
        let mut session = rig.client.connect(&peer, channel);
        let input = process::descriptor_target(session.pid, 0);
        for message in messages {
            deliver(&mut session, &peer, message);
            relay(&mut session, format!("{message}\n"));
        }
        assert_eq!(process::descriptor_target(session.pid, 0), input);
        session.finish();
    }
    assert_no_session(&rig);
    rig.assert_no_miss();
}

#[test]
fn a_language_server() {
    let params = json!({"processId": 1, "rootUri": null, "capabilities": {}, "clientInfo": {"name": "editor"}});
    let open = json!({"textDocument": {"uri": "file:///calls.jsonl", "text": line(&forbidden(1))}});
    let bodies = [
        request(0, "initialize", params),
        request(1, "textDocument/didOpen", open),
    ];
    let framed = bodies
        .map(|body| body.to_string())
        .map(|body| [format!("Content-Length: {}\r\n\r\n", body.len()), body]);
    assert_left_alone(&framed.concat());
    assert_left_alone(&framed.map(|parts| parts.concat()));
}

#[test]
fn an_agent_that_speaks_acp() {
    let hello = json!({"protocolVersion": 1, "clientCapabilities": {"terminal": true}, "clientInfo": {"name": "editor"}});
    let messages = [
        request(0, "initialize", hello),
        request(1, "session/new", json!({"cwd": "/", "mcpServers": []})),
        request(2, "session/prompt", json!({"sessionId": "s", "prompt": []})),
    ];
    assert_left_alone(&messages.each_ref().map(line));
}

#[test]
fn a_client_that_reads_its_servers_messages_on_stdin() {
    let notification = |method| json!({"jsonrpc": "2.0", "method": method, "params": {}});
    let messages = [
        notification("notifications/tools/list_changed"),
        notification("notifications/message"),
        notification("notifications/progress"),
        request(0, "roots/list", json!({})),
        request(1, "ping", json!({})),
        request(2, "sampling/createMessage", json!({"messages": []})),
        json!({"jsonrpc": "2.0", "id": 0, "result": {"tools": []}}),
    ];
    let mut messages = messages.each_ref().map(line);
    for _ in 0..messages.len() {
        eprintln!("first: {}", messages[0]);
        assert_left_alone(&messages);
        messages.rotate_left(1);
    }
}

#[test]
fn another_json_rpc_protocol_is_held_only_once() {
    let rig = Rig::with(|daemon| daemon.policy(DENY_ALL));
    let mut session = rig.connect(&rig.sandbox.fixture());
    for _ in 0..RACES {
        session.request("eth_blockNumber", json!([])).allowed();
    }
    assert!(rig.holds() <= 1, "held {} times", rig.holds());
    assert_no_session(&rig);
}
