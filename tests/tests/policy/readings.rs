//! Paths and URIs that real servers read in their own ways.

use std::fs;

use mcpfence_tests::*;

use crate::ALLOW;

fn rule(kind: &str, trees: &str) -> String {
    let condition = format!("{{path: args.path, op: path_under, value: [{trees}]}}");
    format!("{ALLOW}all_tools: {{{kind}: [{{conditions: [{condition}]}}]}}")
}

#[test]
fn no_unicode_spelling_opens_a_forbidden_folder() {
    let sandbox = Sandbox::new();
    for folder in ["Geh\u{e4}lter", "Keys", "Bu\u{308}ro", "Caf\u{e9}"] {
        sandbox.write(format!("{folder}/a"), folder);
    }
    let top = sandbox.dir.to_str().unwrap();
    let trees = format!("'{top}/Geh\u{e4}lter', '/**/Keys', '{top}/B\u{fc}ro'");
    let _daemon = sandbox.daemon().policy(&rule("deny_if", &trees)).start();
    let server = sandbox.node_server("mcp-server-filesystem", &[top]);
    let mut governed = sandbox.user(USER_A).connect(&server).initialize();
    let mut free = sandbox.outside(USER_A).connect(&server).initialize();

    for folder in ["Geha\u{308}lter", "\u{212a}eys", "Bu\u{308}ro", "B\u{fc}ro"] {
        let path = json!({"path": format!("{top}/{folder}/a")});
        free.call("read_text_file", path.clone()).allowed();
        governed.call("read_text_file", path).denied();
    }
    governed
        .call("read_text_file", json!({"path": "Cafe\u{301}/a"}))
        .allowed();
}

#[test]
fn the_client_s_roots_are_a_reading_and_can_give_the_project() {
    let sandbox = Sandbox::new();
    sandbox.write("app/.git/HEAD", "");
    let _daemon = sandbox
        .daemon()
        .policy(&rule("require", "'${project}'"))
        .start();
    let server = sandbox.node_server("mcp-server-filesystem", &[]);
    let mut session = sandbox.user(USER_A).connect(&server);
    let mut hello = initialize("hello");
    hello["params"]["capabilities"] = json!({"roots": {"listChanged": true}});
    session.exchange(&hello).allowed();

    for (notice, folder, is_inside) in [
        ("notifications/initialized", "app", true),
        ("notifications/roots/list_changed", "other", false),
        // The server may still be using the one before.
        ("notifications/roots/list_changed", "app", false),
    ] {
        sandbox.write(format!("{folder}/a"), folder);
        session.send(&json!({"jsonrpc": "2.0", "method": notice}));
        let id = session.receive().0["id"].clone();
        let roots = json!([{"uri": format!("file://{}", sandbox.path(folder).display())}]);
        session.send(&json!({"jsonrpc": "2.0", "id": id, "result": {"roots": roots}}));
        let reply = session.call("read_text_file", json!({"path": "a"}));
        // The server may not have taken in the roots yet, so only the verdict counts.
        let is_denied = reply.text().starts_with("Denied by mcpfence");
        assert_eq!(is_denied, !is_inside, "{reply:?}");
    }
}

#[test]
fn the_server_s_own_home_variables_and_links_decide_what_a_path_means() {
    let sandbox = Sandbox::new();
    let app = sandbox.shared_dir("app");
    fs::create_dir_all(sandbox.path("other/deep")).unwrap();
    std::os::unix::fs::symlink("../other/deep", app.join("link")).unwrap();
    let policy = rule("require", &format!("'{}'", app.display()));
    let daemon = sandbox.daemon().policy(&policy).start();
    let home = format!("HOME={}", sandbox.dir.display());
    // The fixture's own argument is a folder, which is one more reading of a relative path.
    let server = sandbox.fixture().wrapped(&["env", &home, "place=/etc"]);
    let mut session = sandbox.user(USER_A).connect(&server.in_dir(&app));

    for path in ["~/app/a", "~/app/missing/../a", "~/app/$id"] {
        session.call("read", json!({"path": path})).allowed();
    }
    for (path, why) in [
        ("~/app/link/../a", "Required"),
        ("~/app/$place", "expand the `$`"),
        ("a", "more than one place"),
    ] {
        let reply = session.call("read", json!({"path": path})).denied();
        assert!(reply.text().contains(why), "{reply:?}");
    }
    let policy = daemon.setup.policy_dir.to_str().unwrap();
    let replayed = daemon.cli(&["policy", "replay", policy]).success().stdout;
    assert!(replayed.contains("6 calls: 6 unchanged"), "{replayed}");
}

#[test]
fn no_spelling_of_a_uri_reads_a_forbidden_resource() {
    const FOLDER: &str = "demo://resource/static/document";
    let sandbox = Sandbox::new();
    let condition = format!("{{path: args.uri, op: regex, value: '^{FOLDER}/features'}}");
    let policy = format!("{ALLOW}resources: {{deny_if: [{{conditions: [{condition}]}}]}}");
    let _daemon = sandbox.daemon().policy(&policy).start();
    let server = sandbox.node_server("mcp-server-everything", &[]);
    let mut governed = sandbox.user(USER_A).connect(&server).initialize();
    let mut free = sandbox.outside(USER_A).connect(&server).initialize();

    for uri in [
        format!("{FOLDER}/a/../features.md"),
        format!("{FOLDER}/a/%2e%2e/features.md"),
        format!("{FOLDER}/features.md").replace("demo", "DEMO"),
    ] {
        free.request("resources/read", json!({"uri": uri}))
            .allowed();
        let reply = governed.request("resources/read", json!({"uri": uri}));
        assert!(reply.text().contains("Denied by mcpfence"), "{reply:?}");
    }
    let other = json!({"uri": format!("{FOLDER}/a/../architecture.md")});
    governed.request("resources/read", other).allowed();
}

#[test]
fn the_readme_s_policy_lets_no_tool_write_outside_the_project() {
    let sandbox = Sandbox::new();
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let policy = readme.split("```yaml\n").nth(1).unwrap();
    let _daemon = sandbox
        .daemon()
        .policy(policy.split_once("```").unwrap().0)
        .start();
    let user = sandbox.user(USER_A);
    user.sh("cd && mkdir -p app/.git && echo a | tee file > app/file")
        .success();
    let server = sandbox.node_server("mcp-server-filesystem", &["~"]);
    let mut session = user
        .connect(&server.in_dir(user.home().join("app")))
        .initialize();
    let edits = json!([{"oldText": "a", "newText": "b"}]);

    for (tool, name) in [
        ("edit_file", "file"),
        ("write_file", "new"),
        ("create_directory", "dir"),
    ] {
        let at =
            |folder| json!({"path": format!("{folder}/{name}"), "content": "", "edits": edits});
        session.call(tool, at("~")).denied();
        session.call(tool, at("~/app")).allowed();
    }
}
