//! From a fresh install to an enforced policy, with a real client and real servers.

use std::fs;

use mcpfence_tests::*;

use crate::{assert_shows, fields, shop_tools};

const FILESYSTEM: &str = "npm:@modelcontextprotocol/server-filesystem";

#[test]
fn observe_then_suggest_check_replay_and_enforce() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    assert_shows(
        &daemon.cli(&["policy", "suggest"]).exits(2).stderr,
        &["No tools seen yet"],
    );

    let project = sandbox.shared_dir("project");
    let note = json!({"path": project.join("note.txt"), "content": "hello"});
    let filesystem = sandbox.node_server("mcp-server-filesystem", &[project.to_str().unwrap()]);
    let mut files = sandbox.user(USER_A).sdk(Sdk::TypeScript2, &filesystem);
    let offered = files.tools();
    files.call("write_file", note.clone()).allowed();
    let shop_server = sandbox.named_fixture("shop");
    shop_server.set_tools(&shop_tools());
    let mut shop = sandbox.user(USER_B).connect(&shop_server).initialize();
    shop.tools();
    for tool in ["list_items", "refund", "delete_shop"] {
        shop.call(tool, json!({})).allowed();
    }

    assert_shows(
        &daemon.cli(&["servers"]).success().stdout,
        &[&format!(
            "{FILESYSTEM} observed user-a stdio {}",
            offered.len()
        )],
    );
    assert_shows(
        &daemon.cli(&["tools"]).success().stdout,
        &[
            "read_text_file read low allow",
            "delete_shop destructive critical allow",
        ],
    );

    sandbox.write(
        "all.yaml",
        daemon.cli(&["policy", "suggest"]).success().stdout,
    );
    daemon
        .cli(&["policy", "suggest", "--out", "draft"])
        .success();
    for policy in ["all.yaml", "draft"] {
        crate::offline(&sandbox, &["policy", "check", "--strict", policy]).success();
        let rows = daemon
            .cli(&["policy", "replay", policy, "--json"])
            .exits(1)
            .rows();
        assert_eq!(
            fields(&rows[..2], &["tool", "verdict"]),
            ["delete_shop deny", "refund pending"]
        );
        assert_eq!(
            fields(&rows[2..], &["calls", "unchanged", "unjudged"]),
            ["4 2 0"]
        );
    }

    for name in ["server-filesystem.yaml", "shop.yaml"] {
        daemon.write_policy(
            name,
            &fs::read_to_string(sandbox.path("draft").join(name)).unwrap(),
        );
    }
    daemon.cli(&["policy", "reload"]).success();
    let servers = daemon.cli(&["servers", "--json"]).success().rows();
    assert_eq!(fields(&servers, &["coverage"]), ["enforced", "enforced"]);

    assert_eq!(files.tools(), offered);
    files.call("write_file", note).allowed();
    assert!(!shop.tools().contains(&"delete_shop".to_owned()));
    shop.call("list_items", json!({})).allowed();
    for tool in ["delete_shop", "refund", "added_later"] {
        shop.call(tool, json!({})).denied();
    }
    assert_eq!(shop_server.calls_of("delete_shop"), 1);
}
