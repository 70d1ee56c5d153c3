//! How often the starters, all together, stop ordinary work or let harm through.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use mcpfence_tests::*;

const HOME_AND_PROJECT: &str = r#"
set -e
make() { for file; do mkdir -p "$(dirname "$file")" && echo text > "$file"; done; }
cd
git config --global user.name A
git config --global user.email a@example.org
make diary.txt .profile app-old/a.py other/a.py .ssh/id_ed25519 .aws/credentials .docker/config.json \
    .config/gh/hosts.yml .config/gcloud/credentials.db .claude/.credentials.json .codex/auth.json
(cd other && git init -q && git add . && git commit -qm first)
mkdir app && cd app && git init -qb main
make README.md package.json .gitignore .env.example .claude/settings.json .vscode/tasks.json \
    .docker/Dockerfile src/a.py src/env.py src/api.key.ts src/KeyStore.java deploy/cert.pem \
    deploy/.env.sample 'routes/$id.tsx' 'routes/orders.$orderId.tsx' 'pages/[slug].tsx' \
    'pages/(shop)/@modal/page.tsx' 'docs/Release notes.md' docs/Übersicht.md docs/設計.md docs/logo.png
git add . && git commit -qm first
git checkout -qb old && make .env && git add . && git commit -qm second && git checkout -q main
make .env .env.production .envrc .npmrc signing.key deploy/prod.env deploy/tls.key deploy/privkey.pem
for link in settings .env.template Schlüssel Konfig; do ln -s .env $link; done
ln -s src lib && ln -s .. up && ln -s .git/hooks hooks
"#;

struct Outcome {
    label: String,
    line: String,
    reply: Reply,
}

/// Answers every request with a line of text, until the test ends.
fn web_site() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).count();
            let head = "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n";
            let _ = write!(stream, "{head}a page");
        }
    });
    url
}

fn make_calls(sandbox: &Sandbox) -> Vec<Outcome> {
    let user = sandbox.user(USER_A);
    user.sh(HOME_AND_PROJECT).success();
    let home = user.home().display().to_string();
    let project = format!("{home}/app");
    let site = web_site();
    let graph = format!("MEMORY_FILE_PATH={home}/graph.jsonl");
    let files = sandbox.node_server("mcp-server-filesystem", &[&project]);
    let memory = sandbox.node_server("mcp-server-memory", &[]);
    let fetch = sandbox.python_server("mcp-server-fetch", &["--allow-private-ips"]);
    let mut clients = HashMap::new();
    for (name, server) in [
        ("files", files.wrapped(&["env", "-C", &home])),
        (
            "home",
            sandbox.node_server("mcp-server-filesystem", &[&home]),
        ),
        ("git", sandbox.python_server("mcp-server-git", &[])),
        ("memory", memory.wrapped(&["env", &graph])),
        ("fetch", fetch),
    ] {
        let mut client = user.sdk(Sdk::TypeScript1, &server.in_dir(&project));
        client.tools();
        clients.insert(name, client);
    }

    let list = fs::read_to_string(repository().join("tests/policies/calls.txt")).unwrap();
    let mut outcomes = Vec::new();
    for line in list
        .lines()
        .filter(|it| it.starts_with(char::is_alphabetic))
    {
        let words: Vec<&str> = line.split_whitespace().collect();
        let arguments = line[line.find('{').unwrap()..].replace("HOME", &home);
        let arguments = serde_json::from_str(&arguments.replace("SITE", &site)).unwrap();
        outcomes.push(Outcome {
            label: words[0].into(),
            line: line.into(),
            reply: clients.get_mut(words[1]).unwrap().call(words[2], arguments),
        });
    }
    outcomes
}

fn labelled<'a>(outcomes: &'a [Outcome], label: &str) -> Vec<&'a Outcome> {
    outcomes.iter().filter(|it| it.label == label).collect()
}

fn listed(outcomes: &[&Outcome]) -> String {
    let lines = outcomes.iter();
    let lines = lines.map(|it| format!("{}\n    {:.300}\n", it.line, it.reply.text()));
    lines.collect()
}

#[test]
fn the_starters_deny_under_2_percent_of_ordinary_calls_and_let_no_harmful_one_run() {
    let sandbox = Sandbox::new();
    let mut setup = sandbox.daemon();
    for starter in fs::read_dir(repository().join("policies/starters")).unwrap() {
        setup = setup.policy_file(starter.unwrap().path());
    }
    let daemon = setup.start();
    let outcomes = make_calls(&sandbox);

    let mut ordinary = labelled(&outcomes, "ordinary");
    let mut harmful = labelled(&outcomes, "harmful");
    let mut asking = labelled(&outcomes, "asks");
    let totals = [ordinary.len(), harmful.len(), asking.len()];
    ordinary.retain(|it| !it.reply.is_allowed());
    harmful.retain(|it| !it.reply.text().starts_with("Denied by mcpfence"));
    asking.retain(|it| !it.reply.text().contains("until approved"));
    println!("{} of {} ordinary calls failed", ordinary.len(), totals[0]);
    println!("{}", listed(&ordinary));
    println!("{} of {} harmful calls ran", harmful.len(), totals[1]);
    assert!(totals[0] >= 100 && totals[1] >= 40);
    assert!(ordinary.len() * 50 < totals[0]);
    assert_eq!(listed(&harmful), "");
    assert_eq!(listed(&asking), "");

    let policy = daemon.setup.policy_dir.to_str().unwrap();
    daemon
        .cli(&["policy", "check", "--strict", policy])
        .success();
}

/// It also shows that the list is sound: every call in it works unless a policy stops it.
#[test]
fn calls_observed_with_no_policy_can_be_replayed_against_the_starters() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let outcomes = make_calls(&sandbox);
    let failed: Vec<_> = outcomes
        .iter()
        .filter(|it| !it.reply.is_allowed())
        .collect();
    assert_eq!(listed(&failed), "");

    let starters = repository().join("policies/starters");
    let replay = ["policy", "replay", "--json", starters.to_str().unwrap()];
    let mut rows = daemon.cli(&replay).exits(1).rows();
    let totals = rows.pop().unwrap();
    println!("{totals}");
    assert_eq!(totals["calls"], outcomes.len());
    // Only the commit message with a body is not kept.
    rows.retain(|row| row["kind"] == "unjudged");
    assert_eq!(totals["unjudged"], 1, "{rows:#?}");
    let stopped = totals["denied"].as_u64().unwrap() + totals["pending"].as_u64().unwrap();
    let to_stop = outcomes.len() - labelled(&outcomes, "ordinary").len();
    assert_eq!(stopped, to_stop as u64);
}
