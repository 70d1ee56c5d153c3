//! `--from FILE`.

use mcpfence_tests::*;

use crate::{assert_shows, fields, offline, shop_tools};

fn saved_shop() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("tools.json", json!({"tools": shop_tools()}).to_string());
    sandbox
}

#[test]
fn a_saved_list_is_classified_with_its_evidence() {
    let sandbox = saved_shop();
    let rows = offline(&sandbox, &["tools", "--from", "tools.json", "--json"])
        .success()
        .rows();
    assert_eq!(
        fields(&rows, &["name", "class", "risk"]),
        [
            "add_note write medium",
            "delete_shop destructive critical",
            "frobnicate other unknown",
            "list_items read low",
            "refund financial critical",
            "run_script execute high"
        ]
    );
    let table = sandbox
        .outside(USER_A)
        .sh("mcpfence tools --from - --class destructive < tools.json");
    assert_shows(
        &table.success().stdout,
        &[
            r#"delete_shop destructive critical name says "delete""#,
            "1 tool:",
        ],
    );
}

#[test]
fn a_list_saved_on_windows_reads_the_same() {
    let sandbox = Sandbox::new();
    let text = format!("\u{feff}{:#}\n", json!({"tools": shop_tools()})).replace('\n', "\r\n");
    sandbox.write("utf8.json", &text);
    sandbox.write(
        "utf16.json",
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>(),
    );
    let [utf8, utf16] = ["utf8.json", "utf16.json"]
        .map(|file| offline(&sandbox, &["tools", "--from", file]).success());
    assert_shows(&utf8.stdout, &["6 tools"]);
    assert_eq!(utf8, utf16);
}

#[test]
fn a_policy_suggested_from_a_saved_list_treats_each_class_as_documented() {
    let sandbox = saved_shop();
    let suggested = offline(
        &sandbox,
        &[
            "policy",
            "suggest",
            "--from",
            "tools.json",
            "--server",
            "npm:shop",
        ],
    );
    sandbox.write("shop.yaml", suggested.success().stdout);
    sandbox.write(
        "tests.yaml",
        "policy: shop.yaml
defaults: {server: 'npm:shop'}
tests:
- {tool: list_items, after: 100, expect: allow}
- {tool: add_note, after: 30, expect: deny}
- {tool: run_script, expect: pending}
- {tool: refund, expect: pending}
- {tool: frobnicate, expect: pending}
- {tool: list_secrets, expect: deny, rule: '#/default'}
- {tool: delete_shop, server: 'npm:other', expect: allow}
",
    );
    offline(&sandbox, &["policy", "test", "tests.yaml"]).success();
    let rows = offline(
        &sandbox,
        &[
            "tools",
            "--from",
            "tools.json",
            "--policy",
            "shop.yaml",
            "--json",
        ],
    )
    .success()
    .rows();
    assert_eq!(
        fields(&rows, &["verdict"]),
        [
            "limited", "hidden", "approval", "allow", "approval", "approval"
        ]
    );
}

#[test]
fn a_suggestion_never_replaces_a_file() {
    let sandbox = saved_shop();
    let edited = sandbox.shared_dir("draft").join("shop.yaml");
    std::fs::write(&edited, "# mine").unwrap();
    let args = [
        "policy",
        "suggest",
        "--from",
        "tools.json",
        "--server",
        "npm:shop",
        "--out",
        "draft",
    ];
    assert_shows(
        &offline(&sandbox, &args).exits(2).stderr,
        &["draft/shop.yaml exists"],
    );
    assert_eq!(std::fs::read_to_string(edited).unwrap(), "# mine");
}

#[test]
fn a_draft_made_through_sudo_can_be_edited_without_it() {
    let sandbox = saved_shop();
    sandbox.allow_sudo(USER_A);
    let suggest = "sudo $(which mcpfence) policy suggest --from tools.json --out";
    let user = sandbox.outside(USER_A);
    user.sh(&format!(
        "{suggest} ~/draft && echo >> ~/draft/server.yaml && touch ~/draft/more.yaml"
    ))
    .success();
    user.sh(&format!("{suggest} roots && ! test -w roots/server.yaml"))
        .success();
}
