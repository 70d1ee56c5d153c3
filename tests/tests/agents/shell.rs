//! The client's own shell tool, at work on files that are full of MCP messages.

use std::fs;
use std::path::Path;

use mcpfence_tests::*;

use crate::conversation::Conversation;
use crate::project::Project;

/// Each runs in a folder that holds `README.md`, `session.jsonl` and `feed.py`.
const SCRIPTS: [&str; 7] = [
    "cat session.jsonl",
    "cat README.md | cat | tr a-z A-Z",
    "cat session.jsonl | grep jsonrpc | sort | sha256sum",
    "cat session.jsonl | node -e 'process.stdin.pipe(process.stdout)' | cat",
    "python3 feed.py README.md",
    "python3 feed.py session.jsonl",
    "git init -q -b main && echo '* filter=tidy' >.gitattributes \
     && git -c 'filter.tidy.clean=perl -pe s/xyz/z/' add README.md session.jsonl \
     && git ls-files --stage && git cat-file blob :README.md",
];

fn write_files(dir: &Path) {
    let forbidden = line(&call(1, "forbidden", json!({})));
    let readme = format!("# Notes\n\nA client sends this:\n\n{forbidden}\nThen it waits.\n");
    fs::write(dir.join("README.md"), readme).unwrap();

    let reply = |id: u64| line(&json!({"jsonrpc": "2.0", "id": id, "result": {}}));
    let session = [line(&initialize(0)), reply(0), forbidden, reply(1)];
    fs::write(dir.join("session.jsonl"), session.concat()).unwrap();
    let feed = repository().join("tests/peers/agents/feed.py");
    fs::copy(feed, dir.join("feed.py")).unwrap();
}

/// Compares each script's output with what it gives outside the daemon's scope.
pub fn assert_unharmed(conversation: &mut Conversation<'_>, project: &Project<'_>) {
    let [free, fenced] = ["free", "fenced"].map(|name| {
        let dir = project.dir.join(name);
        project.user.sh(&format!("mkdir {dir:?}")).success();
        write_files(&dir);
        dir
    });
    let outside = project.sandbox.outside(USER_A);
    for script in SCRIPTS {
        let expected = outside.sh(&format!("cd {free:?} && {script}"));
        let expected = expected.success().stdout;
        assert!(!expected.is_empty(), "{script}");

        // Clients trim and decorate what they show the model, so the exact bytes go to a file.
        let shown = conversation.shell(&format!("cd {fenced:?} && ({script}) | tee output"));
        let output = fs::read_to_string(fenced.join("output"));
        assert_eq!(output.expect(&shown), expected, "{script}");
        assert!(shown.contains(expected.trim_end()), "{script}: {shown}");
    }
}
