//! Follows docs/writing-a-policy.md from top to bottom, as a new user would.

use std::fs;

use mcpfence_tests::*;

use crate::{fields, shop_tools, squeezed};

const INSTALLED: &str = "/etc/mcpfence/policy.d";

/// The work that the page's listings show.
fn use_agents(sandbox: &Sandbox) {
    for (user, path) in [(USER_A, "app/notes.md"), (USER_B, "~/notes.md")] {
        let actor = sandbox.user(user);
        actor.sh("git init -q ~/app").success();
        let server = sandbox.node_server("mcp-server-filesystem", &["~"]);
        let server = server.in_dir(actor.home().join("app"));
        let mut files = actor.connect(&server).initialize();
        files.tools();
        files
            .call("write_file", json!({"path": path, "content": "a\nb\n"}))
            .allowed();
    }
    let actor = sandbox.user(USER_A);
    let server = sandbox.python_server("mcp-server-git", &[]);
    let mut git = actor
        .connect(&server.in_dir(actor.home().join("app")))
        .initialize();
    git.tools();
    for tool in ["git_status", "git_diff_unstaged", "git_reset"] {
        git.call(tool, json!({"repo_path": "."}));
    }
}

/// Times, versions and record numbers differ from run to run. Totals do not.
fn comparable(text: &str) -> String {
    let lines = text.lines().map(|line| {
        let mut line = squeezed(line).replace(" now ", " s ago ");
        if !line.contains(" calls: ") {
            line.retain(|character| !character.is_ascii_digit());
        }
        squeezed(&line)
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Each command of a block, with the lines that it is shown to print.
fn commands(language: &str, block: &str) -> Vec<(String, Vec<String>)> {
    let mut commands: Vec<(String, Vec<String>)> = Vec::new();
    for line in block.replace("\\\n", "").lines() {
        match line.strip_prefix("$ ") {
            Some(command) => commands.push((command.into(), Vec::new())),
            None if language == "sh" => commands.push((line.into(), Vec::new())),
            None if line == "..." => {}
            None => commands.last_mut().unwrap().1.push(comparable(line)),
        }
    }
    commands
}

#[test]
fn every_command_in_the_guide_works_and_prints_what_is_shown() {
    let sandbox = Sandbox::new();
    sandbox.allow_sudo(USER_A);
    let mut setup = sandbox.daemon();
    fs::create_dir("/run/mcpfence").unwrap();
    setup.socket = "/run/mcpfence/control.sock".into();
    let daemon = setup.start();
    use_agents(&sandbox);
    let user = sandbox.outside(USER_A);
    let home = user.home();
    sandbox.write(home.join("tools.json"), json!(shop_tools()).to_string());
    let sudo = format!("sudo {}", sandbox.path("bin/mcpfence").display());
    let installed = daemon.setup.policy_dir.to_str().unwrap();

    let guide = fs::read_to_string(repository().join("docs/writing-a-policy.md")).unwrap();
    let mut ran = 0;
    for block in guide.split("```").skip(1).step_by(2) {
        let (language, block) = block.split_once('\n').unwrap();
        if language == "yaml" {
            let name = block.lines().next().unwrap().strip_prefix("# ").unwrap();
            sandbox.write(home.join(name), block);
            continue;
        }
        for (command, shown) in commands(language, block) {
            let script = command.replace("sudo mcpfence", &sudo);
            let finished = user.sh(&format!("cd && {}", script.replace(INSTALLED, installed)));
            let printed = comparable(&finished.stdout);
            for line in &shown {
                assert!(
                    printed.contains(line),
                    "{command}\nno {line:?} in:\n{}",
                    finished.stdout
                );
            }
            let has_findings = command.contains("explain") || command.contains("replay");
            finished.exits(has_findings.into());
            ran += 1;
        }
    }
    assert!(ran >= 12, "only {ran} commands were found");
    let servers = daemon.cli(&["servers", "--json"]).success().rows();
    assert_eq!(fields(&servers, &["coverage"]), ["enforced"; 2]);
}
