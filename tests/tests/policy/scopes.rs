use mcpfence_tests::*;

use crate::ALLOW;

#[test]
fn files_apply_by_the_kernel_s_word_on_user_group_and_cgroup() {
    let sandbox = Sandbox::new();
    let jobs = sandbox.scope.child("jobs");
    let file = |tool: &str, who: &str| format!("{ALLOW}hide: [{tool}]\n{who}");
    let waiver = |expires| {
        format!(
            "exceptions: [{{match: {{user: [user-a]}}, waive: [/hide], expires: '{expires}-01-01T00:00:00Z', reason: r}}]"
        )
    };
    let _daemon = sandbox
        .daemon()
        .policy_named("a.yaml", file("a", "match: {user: [user-a]}"))
        .policy_named("b.yaml", file("b", "unless: {group: [approvers]}"))
        .policy_named("c.yaml", file("c", "match: {cgroup: ['*/jobs']}"))
        .policy_named(
            "d.yaml",
            file("d", "match: {server: ['exe:*/servers/special']}"),
        )
        .policy_named("e.yaml", file("e", &waiver(2999)))
        .policy_named("f.yaml", file("f", &waiver(2001)))
        .start();
    let denied = |actor: Actor, server: Server| {
        let mut session = actor.connect(&server);
        let tools = ["a", "b", "c", "d", "e", "f"].into_iter();
        tools
            .filter(|tool| session.call(tool, json!({})).is_denied())
            .collect::<String>()
    };
    assert_eq!(denied(sandbox.user(USER_A), sandbox.fixture()), "abf");
    assert_eq!(
        denied(
            sandbox.user(USER_APPROVER),
            sandbox.named_fixture("special")
        ),
        "def"
    );
    assert_eq!(
        denied(sandbox.user(USER_B).in_cgroup(&jobs), sandbox.fixture()),
        "bcef"
    );
}

#[test]
fn prompts_and_resources_have_blocks_of_their_own() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox
        .daemon()
        .policy(
            "version: 1\ndefault: deny
prompts: {deny_if: [{conditions: [{path: tool.name, op: eq, value: risky}]}]}
resources: {require: [{conditions: [{path: args.uri, op: regex, value: '^docs:'}]}]}",
        )
        .start();
    let server = sandbox.fixture();
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    session
        .request("prompts/get", json!({"name": "plain"}))
        .allowed();
    session
        .request("resources/read", json!({"uri": "docs:guide"}))
        .allowed();
    for (method, params, rule) in [
        (
            "prompts/get",
            json!({"name": "risky"}),
            "policy#/prompts/deny_if/0",
        ),
        (
            "resources/read",
            json!({"uri": "file:risky"}),
            "policy#/resources/require/0",
        ),
        (
            "resources/subscribe",
            json!({"uri": "file:risky"}),
            "policy#/resources/require/0",
        ),
    ] {
        let reply = session.request(method, params);
        assert!(
            reply.0["error"].is_object() && reply.text().contains(rule),
            "{reply:?}"
        );
    }
    assert!(!server.received_text().contains("risky"));
}

#[test]
fn a_hint_on_every_listed_tool_is_ignored_as_in_a_saved_list() {
    let sandbox = Sandbox::new();
    let rule = "all_tools: {require: [{conditions: [{path: tool.risk, op: eq, value: write}]}]}";
    let daemon = sandbox.daemon().policy(&format!("{ALLOW}{rule}")).start();
    let server = sandbox.fixture();
    let tools = ["click", "hover", "drag", "navigate", "delete_page"]
        .map(|name| json!({"name": name, "annotations": {"destructiveHint": true}}));
    server.set_tools(&tools);
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    session.tools();
    session.call("click", json!({})).allowed();
    session.call("delete_page", json!({})).denied();

    sandbox.write("tools.json", json!({"tools": tools}).to_string());
    let file = sandbox.path("tools.json");
    let saved = daemon.cli(&["tools", "--from", file.to_str().unwrap(), "--json"]);
    let saved = saved.success().rows();
    let seen = daemon.cli(&["tools", "--json"]).success().rows();
    assert_eq!(saved.len(), tools.len());
    for tool in saved {
        let same = seen.iter().find(|it| it["name"] == tool["name"]).unwrap();
        assert_eq!(same["class"], tool["class"], "{tool}");
    }
}

#[test]
fn a_tool_s_class_comes_from_what_its_server_listed() {
    let sandbox = Sandbox::new();
    let rule = "all_tools: {require: [{conditions: [{path: tool.risk, op: eq, value: read}]}]}";
    let mut daemon = sandbox.daemon().policy(&format!("{ALLOW}{rule}")).start();
    let server = sandbox.fixture();
    server.set_tools(&[json!({"name": "get_rid", "annotations": {"destructiveHint": true}})]);
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    session.tools();
    session.call("get_rid", json!({})).denied();
    session.call("get_status", json!({})).allowed();

    daemon.restart();
    sandbox
        .user(USER_A)
        .connect(&server)
        .call("get_rid", json!({}))
        .denied();
}

#[test]
fn the_fetch_example_names_the_real_server_and_keeps_it_to_its_hosts() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .policy_file("tests/policies/examples/60-fetch.yaml")
        .start();
    let server = sandbox.python_server("mcp-server-fetch", &[]);
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    for url in [
        "https://other.example/",
        "http://a.acme.example/",
        "https://a.acme.example@other.example/",
    ] {
        assert!(
            session
                .call("fetch", json!({"url": url}))
                .denied()
                .text()
                .contains("60-fetch#/tools/fetch/require/hosts")
        );
    }
    let prompt = session.request(
        "prompts/get",
        json!({"name": "fetch", "arguments": {"url": "https://other.example/"}}),
    );
    assert!(prompt.text().contains("The fetch prompt also fetches."));
    // The server rejects this length before it opens any connection.
    let reply = session.call(
        "fetch",
        json!({"url": "https://a.acme.example/", "max_length": 0}),
    );
    assert!(!reply.is_denied());
    assert_eq!(daemon.trail().verdicts().last().unwrap(), "fetch allow");
}
