//! Everyday programs, fed text that is full of MCP, do the same with and without us.

use mcpfence_tests::*;

use crate::rig::*;

const FILTERS: [&str; 27] = [
    "cat",
    "tac",
    "tee",
    "head -c 99999999",
    "tail -n 5",
    "sort",
    "uniq",
    "wc",
    "tr a-z A-Z",
    "cut -c 1-200",
    "nl",
    "fold -w 70",
    "expand",
    "od -N 9999999 -x",
    "base64",
    "cksum",
    "md5sum",
    "sha256sum",
    "grep -a -v nothing",
    "sed s/id/ID/",
    "awk {print}",
    "gzip -n",
    "xz -0",
    "iconv -f latin1 -t utf8",
    "jq -R .",
    "git hash-object --stdin",
    "openssl dgst -sha1",
];

/// Programs that no list could name.
const OTHERS: [&str; 9] = [
    "./my-cat",
    "./my-digest",
    "python3 digest.py",
    "python3 lines.py",
    "python3 responses.py",
    "perl -pe s/id/ID/",
    "node copy.js",
    "sh then_echo.sh",
    "bash loop.sh",
];

const SCRIPTS: [(&str, &str); 6] = [
    (
        "digest.py",
        "import sys, zlib\nprint(zlib.crc32(sys.stdin.buffer.read()))",
    ),
    (
        "lines.py",
        "import sys\nfor line in sys.stdin.buffer: sys.stdout.buffer.write(line); sys.stdout.flush()",
    ),
    (
        "responses.py",
        "import re, sys\nfor it in re.findall(rb'{\"jsonrpc.*\"result.*', sys.stdin.buffer.read()):\n print(it.decode())",
    ),
    ("copy.js", "process.stdin.pipe(process.stdout)"),
    ("then_echo.sh", "python3 lines.py; echo done"),
    (
        "loop.sh",
        "for n in 1 2 3 4; do IFS= read -r -n 999 line; echo \"$line\"; done; cat",
    ),
];

/// Returns the names of the texts.
fn write_files(sandbox: &Sandbox) -> Vec<&'static str> {
    for (name, code) in SCRIPTS {
        sandbox.write(name, code);
    }
    std::fs::copy("/bin/cat", sandbox.path("my-cat")).unwrap();
    std::fs::copy("/usr/bin/sha256sum", sandbox.path("my-digest")).unwrap();

    let [hello, call] = [initialize(0), forbidden(1)].each_ref().map(line);
    let answer = |id: u64| line(&json!({"jsonrpc": "2.0", "id": id, "result": {"content": []}}));
    let transcript = [hello.clone(), answer(0), call.clone(), answer(1)].concat();
    let weights: Vec<_> = (0..20_000).map(|n| format!("\"w{n}\":{n}")).collect();
    let frame = |body: &str| format!("Content-Length: {}\r\n\r\n{body}", body.len());
    let log = "{\"level\":\"info\",\"method\":\"tools/call\",\"ms\":3}\n";
    let long_call = call.replace("forbidden", &"\\\"error\\\": ".repeat(20_000));
    let texts = [
        (
            "readme",
            format!("# Usage\n\nSend this:\n\n    {call}\nThat is all.\n"),
        ),
        ("transcript", transcript.clone()),
        ("long-transcript", transcript.repeat(1000)),
        ("conversation", format!("{hello}{call}{call}")),
        ("handshake", hello.clone()),
        ("long-call", format!("{hello}{long_call}")),
        ("call-and-note", format!("{call}was denied\n")),
        ("log", log.repeat(3)),
        (
            "prefixed-log",
            format!("[INFO] sent\n{call}[INFO] got {}", answer(1)),
        ),
        (
            "weights",
            format!("{{\"params\":{{{}}},\"loss\":NaN}}\n", weights.join(",")),
        ),
        ("frames", frame(hello.trim()) + &frame(call.trim())),
        ("pretty", format!("{:#}\n", forbidden(1))),
        (
            "windows",
            format!("\u{feff}{transcript}").replace('\n', "\r\n"),
        ),
    ];
    for (name, text) in &texts {
        sandbox.write(name, text);
    }
    sandbox.write("forbidden", call);
    texts.map(|(name, _)| name).into()
}

/// `feed` runs each program on each text, and gives a line for each run.
fn assert_the_same(feed: impl Fn(&Actor, &[&str], &[&str]) -> Vec<String>) {
    let rig = Rig::with(|daemon| daemon.policy(DENY_ALL));
    let texts = write_files(&rig.sandbox);
    // Only a program that is known as a filter is spared a lone forbidden call.
    let with_forbidden = [&texts[..], &["forbidden"]].concat();
    let runs = FILTERS.map(|program| (program, &with_forbidden));
    for (program, texts) in runs.into_iter().chain(OTHERS.map(|it| (it, &texts))) {
        let words: Vec<_> = program.split(' ').collect();
        let free = feed(&rig.sandbox.outside(USER_A), &words, texts);
        let fenced = feed(&rig.sandbox.user(USER_A), &words, texts);
        assert_eq!(free.len(), texts.len(), "{program}: {free:?}");
        for (fenced, free) in fenced.iter().zip(&free) {
            assert_eq!(fenced, free, "{program}");
        }
        assert_eq!(fenced.len(), free.len());
    }
    assert!(rig.holds() > 100, "the texts did not look like MCP");
    for kind in ["call", "refusal", "session_start", "miss"] {
        assert_eq!(rig.daemon.trail().records(kind), [] as [Value; 0]);
    }
    assert_eq!(rig.daemon.cli(&["servers", "--json"]).success().stdout, "");
}

fn lines_of(command: &mut std::process::Command) -> Vec<String> {
    let finished = run(command).success();
    finished.stdout.lines().map(str::to_owned).collect()
}

fn by_script(interpreter: &str, script: &str) {
    assert_the_same(|actor, program, texts| {
        let mut command = actor.command(interpreter);
        let lines = lines_of(
            command
                .arg(script)
                .arg(json!([program]).to_string())
                .args(texts),
        );
        // A program that is missing would be the same both ways.
        let first: Value = serde_json::from_str(&lines[0]).unwrap();
        assert_eq!(first[2], 0, "{first}");
        lines
    });
}

/// The script gets the program as `$0`, and the texts as its arguments.
fn by_shell(script: &str) {
    assert_the_same(|actor, program, texts| {
        let mut command = actor.command("bash");
        lines_of(
            command
                .args(["-ec", script, &program.join(" ")])
                .args(texts),
        )
    });
}

#[test]
fn fed_by_python() {
    by_script("python3", "peers/python/feed.py");
}

#[test]
fn fed_by_node() {
    by_script("node", "peers/node/feed.mjs");
}

#[test]
fn fed_by_git_as_a_clean_filter() {
    by_shell(
        r#"export GIT_DIR=$(mktemp -d -p "$HOME") GIT_WORK_TREE=.
        git init -q; echo '* filter=mine' >"$GIT_DIR/info/attributes"
        git -c "filter.mine.clean=$0" -c filter.mine.required=true add "$@"
        git ls-files --stage; rm -rf "$GIT_DIR""#,
    );
}

#[test]
fn a_script_s_output_keeps_its_order_on_a_file_of_allowed_calls() {
    let rig = Rig::with(|daemon| daemon.policy("{ version: '1', default: allow }"));
    write_files(&rig.sandbox);
    rig.sandbox.write("calls", line(&allowed(1)).repeat(5000));
    let feed = |actor: Actor| {
        let mut command = actor.command("python3");
        command.args(["peers/python/feed.py", r#"[["sh", "then_echo.sh"]]"#]);
        lines_of(command.args(["calls"; 20]))
    };
    assert_eq!(
        feed(rig.sandbox.user(USER_A)),
        feed(rig.sandbox.outside(USER_A))
    );
    assert_eq!(rig.daemon.trail().records("call"), [] as [Value; 0]);
}

#[test]
fn fed_by_a_shell() {
    by_shell(r#"for text; do echo "$text $(cat "$text" | $0 | cksum)"; done"#);
}
