//! `servers` lists what is in the clients' settings, which are read with their user's rights.

use std::fs;

use mcpfence_tests::*;

use crate::{HOST, SERVER, is_kept, setup};

const TOKEN: &str = "t0ken-that-is-planted";

fn write(user: &Actor, file: &str, content: impl AsRef<[u8]>) {
    let path = user.home().join(file);
    let folder = path.parent().unwrap().display();
    let path_text = path.display();
    user.sh(&format!(
        "umask 077; mkdir -p '{folder}' && touch '{path_text}'"
    ))
    .success();
    fs::write(&path, content).unwrap();
}

fn one_server(host: &str) -> String {
    json!({"mcpServers": {"a": {"url": format!("https://{host}/mcp")}}}).to_string()
}

/// Each row as `NAME by CLIENT`.
fn listed(servers: &Finished) -> Vec<String> {
    let rows = servers.rows().into_iter();
    let from_settings = rows.filter(|row| row["known_from"] == "settings");
    let mut listed = Vec::new();
    for row in from_settings {
        for client in row["clients"].as_array().unwrap() {
            listed.push(format!("{} by {}", row["name"], client).replace('"', ""));
        }
    }
    listed
}

#[test]
fn the_servers_of_six_clients_are_listed_and_no_token_is_kept() {
    let sandbox = Sandbox::new();
    let daemon = setup(&sandbox).start();
    let user = sandbox.user(USER_A);
    let _present = user.client();
    let project = user.home().join("app");
    let claude = json!({
        "primaryApiKey": TOKEN,
        "mcpServers": {"known": {"type": "http", "url": format!("https://{HOST}/mcp")}},
        "projects": {project.to_str().unwrap(): {"mcpServers": {
            "db": {"command": "docker", "args": ["run", "-i", "-e", format!("PASS={TOKEN}"), "corp/db:1"]},
        }}},
    });
    write(&user, ".claude.json", claude.to_string());
    for (file, text) in [
        (
            "app/.mcp.json",
            r#"{"mcpServers": {"a": {"command": "uvx", "args": ["in-project", "TOKEN"]}}}"#,
        ),
        (
            ".codex/config.toml",
            "[mcp_servers.a]\nurl = 'https://me:TOKEN@codex.test/TOKEN?key=TOKEN'\n\
             [mcp_servers.off]\nurl = 'https://off.test'\nenabled = false",
        ),
        (
            ".gemini/settings.json",
            r#"{"mcpServers": {"a": {"httpUrl": "https://gemini.test:8443", "headers": {"X": "TOKEN"}}}}"#,
        ),
        (
            ".config/opencode/opencode.jsonc",
            "{ // Mine.\n\"mcp\": {\"a\": {\"type\": \"local\", \"command\": [\"bunx\", \"for-opencode@1\"],},},}",
        ),
        (
            ".cursor/mcp.json",
            r#"{"mcpServers": {"a": {"command": "env KEY='a TOKEN' npx -y for-cursor"}}}"#,
        ),
        (
            ".config/Code/User/mcp.json",
            r#"{"servers": {"a": {"url": "http://lan.test/mcp"}}}"#,
        ),
    ] {
        write(&user, file, text.replace("TOKEN", TOKEN));
    }

    let servers = daemon.cli(&["servers", "--json"]).success();
    let expected = [
        "npm:for-cursor by Cursor",
        "npm:for-opencode by opencode",
        "oci:corp/db by Claude Code",
        "py:in-project by Claude Code",
        "url:codex.test by Codex",
        "url:gemini.test:8443 by Gemini CLI",
        "url:lan.test by VS Code",
        "url:mcp.vendor.test by Claude Code",
    ];
    assert_eq!(listed(&servers), expected);
    assert_eq!(servers.stderr, "");
    assert_eq!(servers.rows()[0]["coverage"], "enforced");
    let table = daemon.cli(&["servers"]).success().stdout;
    assert!(
        table.contains("never") && table.contains("add its host to `known`"),
        "{table}"
    );
    assert!(!(table + &servers.stdout).contains(TOKEN));
    assert!(!is_kept(&sandbox, &daemon, TOKEN) && !is_kept(&sandbox, &daemon, "codex.test"));
    assert_eq!(daemon.get("/v1/servers"), "");
}

#[test]
fn a_server_that_has_run_keeps_the_name_that_was_foreseen() {
    let sandbox = Sandbox::new();
    let daemon = setup(&sandbox).start();
    let user = sandbox.user(USER_A);
    let _present = user.client();
    let package = "@modelcontextprotocol/server-filesystem";
    let linked = sandbox.path("node_modules/.bin/mcp-server-memory");
    let servers = [
        sandbox.server(&["npx", "--offline", "-y", package, "."]),
        sandbox.server(&["uvx", "--offline", "mcp-server-time"]),
        sandbox.server(&[linked.to_str().unwrap()]),
        sandbox.python_server("mcp-server-fetch", &[]),
        sandbox.python_server("python", &["-m", "mcp_server_git"]),
        sandbox.fixture(),
    ];
    let mut settings = json!({"mcpServers": {"hosted": {"url": format!("https://{HOST}")}}});
    for (index, server) in servers.iter().enumerate() {
        settings["mcpServers"][index.to_string()] =
            json!({"command": server.argv[0], "args": server.argv[1..]});
    }
    write(&user, ".claude.json", settings.to_string());
    let before = daemon.cli(&["servers", "--json"]).success();
    assert_eq!(listed(&before).len(), servers.len() + 1);

    for server in &servers {
        user.connect(server).initialize().finish();
    }
    user.sh(&format!("python3 peers/python/hello.py whole {HOST}"))
        .success();
    assert_eq!(daemon.trail().wait_for("hosted", 1)[0]["server"], SERVER);
    let after = daemon.cli(&["servers", "--json"]).success();
    assert_eq!(listed(&after), [] as [&str; 0]);
    let [before, after] = [before, after].map(|it| {
        it.rows()
            .iter()
            .map(|row| row["name"].clone())
            .collect::<Vec<_>>()
    });
    assert_eq!(before, after);
}

#[test]
fn a_file_as_people_save_it_reads_the_same_or_says_why_not() {
    let sandbox = Sandbox::new();
    let daemon = setup(&sandbox).start();
    let user = sandbox.user(USER_A);
    let _present = user.client();
    let clean = one_server("a.test");
    let utf16 = format!("\u{feff}{clean}");
    for content in [
        format!("\u{feff}{}\r\n", clean.replace('{', "{\r\n")).into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [b"/* Latin-1: \xe9 */", clean.as_bytes()].concat(),
        clean
            .replacen('{', r#"{"history": "cut \ud83d","#, 1)
            .into_bytes(),
    ] {
        write(&user, ".cursor/mcp.json", &content);
        let servers = daemon.cli(&["servers", "--json"]).success();
        assert_eq!(
            listed(&servers),
            ["url:a.test by Cursor"],
            "{}",
            servers.stderr
        );
    }

    write(&user, ".claude.json", &clean);
    for (content, says) in [
        (
            format!("{{\n\"a\": {TOKEN}}}"),
            "mcp.json: line 2 is not valid JSON",
        ),
        ("[".repeat(100_000), "mcp.json: line 1 is not valid JSON"),
        (
            one_server("${HOST}"),
            "`a` has a URL whose host is not spelt out",
        ),
        (
            r#"{"mcpServers": {"\u001b[2J": 1}}"#.to_owned(),
            "has neither a command nor a URL",
        ),
    ] {
        write(&user, ".cursor/mcp.json", content);
        let servers = daemon.cli(&["servers", "--json"]).success();
        assert_eq!(listed(&servers), ["url:a.test by Claude Code"]);
        assert!(servers.stderr.contains(says), "{}", servers.stderr);
        assert!(!servers.stderr.contains(TOKEN) && !servers.stderr.contains('\u{1b}'));
    }
}

#[test]
fn a_user_s_settings_lead_to_no_file_that_the_user_cannot_read() {
    let sandbox = Sandbox::new();
    let daemon = setup(&sandbox).start();
    let user = sandbox.user(USER_A);
    let _present = user.client();
    let other = sandbox.outside(USER_B);
    let _outside = other.client();
    write(&other, ".claude.json", one_server("private.test"));
    let theirs = other.home().join(".claude.json");
    let script = format!(
        "cd; mkdir .cursor .gemini && ln -s {} .claude.json && mkfifo .cursor/mcp.json && \
         ln -s /dev/zero .gemini/settings.json",
        theirs.display()
    );
    user.sh(&script).success();

    let servers = daemon.cli(&["servers", "--json"]).success();
    assert_eq!(servers.stdout, "");
    for says in [
        ".claude.json: Permission denied",
        "mcp.json: it is not a regular file",
        "settings.json: it is not a regular file",
    ] {
        assert!(servers.stderr.contains(says), "{}", servers.stderr);
    }
}

#[test]
fn a_user_sees_only_their_own_settings_and_an_administrator_can_forbid_the_reading() {
    let sandbox = Sandbox::new();
    let mut daemon = setup(&sandbox).start();
    let _present = [USER_A, USER_B].map(|user| {
        let actor = sandbox.user(user);
        write(
            &actor,
            ".claude.json",
            one_server(&format!("{}.test", user.name)),
        );
        actor.client()
    });
    let own = daemon.cli_as(USER_B, &["servers", "--json"]);
    assert_eq!(listed(&own), ["url:user-b.test by Claude Code"]);
    assert_eq!(
        listed(&daemon.cli_as(USER_AUDITOR, &["servers", "--json"])).len(),
        2
    );
    let chosen = daemon.cli(&["servers", "--json", "--user", USER_B.name]);
    assert_eq!(chosen.stdout, own.stdout);

    daemon.stop();
    let forbidding = sandbox
        .daemon()
        .config("[hosted]\nread_client_settings = false")
        .start();
    assert_eq!(forbidding.cli(&["servers", "--json"]).success().stdout, "");
}
