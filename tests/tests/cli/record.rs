use mcpfence_tests::*;

use crate::terminal::Terminal;
use crate::{REFUNDS_NEED_APPROVAL, assert_shows, fields, offline, shop_tools, tool};

fn shop(sandbox: &Sandbox, name: &str) -> Server {
    let server = sandbox.named_fixture(name);
    server.set_tools(&shop_tools());
    server
}

#[test]
fn a_real_server_s_record_says_what_it_is_has_and_did() {
    let sandbox = Sandbox::with_system_servers();
    let mut daemon = sandbox.daemon().start();
    let root = sandbox.shared_dir("notes");
    let server = sandbox.node_server("mcp-server-filesystem", &[root.to_str().unwrap()]);
    let mut client = sandbox.user(USER_A).sdk(Sdk::TypeScript1, &server);
    let tools = client.tools();
    client
        .call("list_directory", json!({"path": root}))
        .allowed();
    let record = wait_for("the examination", || {
        let record = daemon
            .cli(&["record", "FileSys", "--json"])
            .success()
            .rows()
            .remove(0);
        Some(record).filter(|it| it["identity"]["level"] == "system")
    });
    assert_eq!([&record["grade"], &record["grade_with_policy"]], ["B", "B"]);
    assert_eq!(record["tools"].as_array().unwrap().len(), tools.len());
    assert_eq!(record["capabilities"]["joins_all_three"], false);
    assert_eq!(record["capabilities"]["prompts"], false);
    let usage = record["usage"].as_array().unwrap();
    assert_eq!(
        fields(usage, &["user", "tool", "calls"]),
        ["user-a list_directory 1"]
    );
    let tokens = record["tokens"].as_u64().unwrap();
    assert!((1000..4000).contains(&tokens), "{tokens}");

    let page = daemon.cli(&["record", "filesystem"]).success().stdout;
    let cost = format!("{tokens} tokens (o200k_base)");
    assert_shows(
        &page,
        &[
            "B; under the policy, B",
            "Level system",
            &cost,
            "default: deny",
        ],
    );
    let page = daemon
        .cli(&["record", "filesystem", "write_f"])
        .success()
        .stdout;
    assert_shows(
        &page,
        &[
            "Class write",
            "content string yes",
            "MCP02:2025",
            "counter: write_file",
        ],
    );

    let served = json_lines(daemon.get("/v1/records").as_bytes()).remove(0);
    for field in [
        "identity",
        "auth",
        "capabilities",
        "reasons",
        "usage",
        "policy",
    ] {
        assert_eq!(served[field], record[field]);
    }
    assert_eq!(served["tokens"], Value::Null);

    daemon.write_policy("recommended.yaml", record["policy"].as_str().unwrap());
    daemon.cli(&["policy", "reload"]).success();
    client
        .call("list_directory", json!({"path": root}))
        .allowed();
    client.close();
    daemon.stop();
    let state = daemon.trail().segments()[0].parent().unwrap().to_owned();
    let saved = daemon.cli(&[
        "record",
        "filesystem",
        "--json",
        "--state-dir",
        state.to_str().unwrap(),
    ]);
    let saved = &saved.success().rows()[0];
    assert_eq!(saved["identity"], record["identity"]);
    assert_eq!(saved["usage"][0]["calls"], 2);
}

#[test]
fn credentials_are_named_and_their_values_are_nowhere() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let mut server = sandbox.node_server("mcp-server-everything", &["stdio"]);
    server
        .argv
        .extend(["--api-key", "hunter1", "db://u:hunter2@h"].map(String::from));
    let server = server.wrapped(&["env", "GITHUB_TOKEN=hunter3", "PWD=/", "LEVEL=debug"]);
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    session.server_writes(line(&request(7, "sampling/createMessage", json!({}))));
    while session.receive().0["id"] != 7 {}

    let shown = daemon.cli(&["record", "everything", "--json"]).success();
    let record = &shown.rows()[0];
    let expected = json!(["(a password in a URL)", "--api-key", "GITHUB_TOKEN"]);
    assert_eq!(record["auth"]["credentials"], expected);
    let offered = &record["capabilities"];
    assert_eq!([&offered["resources"], &offered["prompts"]], [true, true]);
    assert_eq!(offered["asks"], json!(["sampling"]));
    assert!(!shown.stdout.contains("hunter"));
}

#[test]
fn servers_and_top_show_the_grade_and_a_user_sees_only_their_own_record() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(REFUNDS_NEED_APPROVAL).start();
    let mut sessions = Vec::new();
    for (user, name) in [(USER_A, "shop"), (USER_B, "shop"), (USER_B, "shop-2")] {
        let mut session = sandbox
            .user(user)
            .connect(&shop(&sandbox, name))
            .initialize();
        session.tools();
        session.call("list_items", json!({})).allowed();
        sessions.push(session);
    }
    let servers = daemon.cli(&["servers", "--json"]).success().rows();
    assert_eq!(fields(&servers, &["grade"]), ["D", "D"]);
    assert_shows(&daemon.cli(&["servers"]).stdout, &["GRADE", "fixture 1 D"]);
    Terminal::top(&sandbox, &daemon, ROOT, 80, 24).shows(&["GRADE", "shop D enforced"]);

    let own = &daemon
        .cli_as(USER_A, &["record", "sho", "--json"])
        .success()
        .rows()[0];
    assert_eq!(
        fields(own["usage"].as_array().unwrap(), &["user"]),
        ["user-a"]
    );
    let all = daemon.cli(&["record", "shop", "--json"]).success();
    assert_eq!(all.rows()[0]["usage"].as_array().unwrap().len(), 2);
    assert_shows(&all.stderr, &["--user shows: user-b"]);
    for (user, args, error) in [
        (ROOT, &["record", "sho"][..], "several servers fit `sho`"),
        (USER_A, &["record", "shop-2"], "no server fits `shop-2`"),
        (ROOT, &["record", "shop", "zz"], "no tool fits `zz`"),
    ] {
        assert_shows(&daemon.cli_as(user, args).exits(2).stderr, &[error]);
    }
}

#[test]
fn a_saved_list_is_graded_with_no_daemon_and_counted_by_the_real_tokenizer() {
    let sandbox = Sandbox::new();
    let list = sandbox.write("tools.json", json!({"tools": shop_tools()}).to_string());
    let list = list.to_str().unwrap();
    let record = &offline(&sandbox, &["record", "--from", list, "--json"])
        .success()
        .rows()[0];
    assert_eq!(
        fields(record["reasons"].as_array().unwrap(), &["grade"])[0],
        "D"
    );
    assert_eq!(record["identity"]["level"], "claimed");

    let policy = sandbox.write("p.yaml", record["policy"].as_str().unwrap());
    let policy = policy.to_str().unwrap();
    offline(&sandbox, &["policy", "check", policy]).success();
    let args = [
        "record", "npm:shop", "--from", list, "--policy", policy, "--json",
    ];
    assert_eq!(
        offline(&sandbox, &args).success().rows()[0]["grade_with_policy"],
        "B"
    );

    // The vocabulary's own tokens: {" name ":" hello ␣world "}
    let list = sandbox.write(
        "one.json",
        r#"[{"name": "hello world", "annotations": {"a": 1}}]"#,
    );
    let one = offline(
        &sandbox,
        &["record", "--from", list.to_str().unwrap(), "--json"],
    );
    assert_eq!(one.success().rows()[0]["tokens"], 6);
}

#[test]
fn a_server_s_text_stays_text_in_a_terminal_and_in_markdown() {
    let sandbox = Sandbox::new();
    let attack =
        "\u{1b}[2J\n# H |x| <img src=x> ![a](http://e.test) www.e.test ```\n**b** \u{202e}";
    let mut hostile = tool(&format!("get {attack}"), attack);
    hostile["inputSchema"]["properties"] = json!({attack: {"type": attack, "description": attack}});
    let list = sandbox.write(
        "tools.json",
        json!([hostile, tool("a```b", "")]).to_string(),
    );
    for page in [&["npm:x"][..], &["npm:x", "get"], &["npm:x", "a```b"]] {
        let args = [&["record", "--from", list.to_str().unwrap()], page].concat();
        let text = offline(&sandbox, &args).stdout;
        assert!(
            !text.contains(['\u{1b}', '\u{202e}']) && !text.contains("\n# H"),
            "{text}"
        );
        let markdown = offline(&sandbox, &[&args[..], &["--markdown"]].concat()).stdout;
        let html = sandbox.check_format("markdown", &markdown);
        for tag in ["<img", "<a ", "<strong", "<h1>H", "<p>", "\u{1b}"] {
            assert!(!html.contains(tag), "{tag} in {html}");
        }
        assert_eq!(html.matches("<pre").count(), 1, "{html}");
    }
}

#[test]
fn the_inventory_is_valid_cyclonedx() {
    let sandbox = Sandbox::with_system_servers();
    let daemon = sandbox.daemon().start();
    let empty = daemon.cli(&["servers", "--format", "cyclonedx"]).success();
    sandbox.check_format("cyclonedx", &empty.stdout);

    let memory = sandbox.node_server("mcp-server-memory", &[]);
    let time = sandbox.python_server("mcp-server-time", &[]);
    let odd = shop(&sandbox, "sh\"op \u{1b}");
    let mut sessions = Vec::new();
    for (user, server) in [
        (USER_A, &memory),
        (USER_B, &memory),
        (USER_A, &time),
        (USER_A, &odd),
    ] {
        sessions.push(sandbox.user(user).connect(server).initialize());
    }
    let bill = wait_for("the examinations", || {
        let bill = daemon.cli(&["servers", "--format", "cyclonedx"]).success();
        Some(bill).filter(|it| !it.stdout.contains("claimed"))
    });
    sandbox.check_format("cyclonedx", &bill.stdout);
    let components = bill.rows()[0]["components"].as_array().unwrap().clone();
    let purls = fields(&components, &["purl"]);
    let packages = Vec::from_iter(purls.iter().flat_map(|purl| purl.split('@').next()));
    assert_eq!(
        packages,
        [
            "null",
            "pkg:npm/%40modelcontextprotocol/server-memory",
            "pkg:pypi/mcp-server-time"
        ]
    );
    assert_eq!(components[0]["hashes"][0]["alg"], "SHA-256");
    assert_eq!(
        components[1].to_string().matches("mcpfence:user").count(),
        2
    );
}
