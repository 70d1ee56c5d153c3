//! Runs the examples in the manual. Each YAML block is a policy, and a table that starts with
//! `Call` lists calls to it, in order, with their verdicts.

use super::*;
use crate::judge::CallKind;

const PAGES: [&str; 3] = ["policy", "approvals", "fleet"];

/// Reads `[prompt |resource ][SERVER/]NAME [ARGUMENTS]`.
fn example(text: &str) -> Example {
    let (kind, text) = match text.split_once(' ') {
        Some(("prompt", rest)) => (CallKind::Prompt, rest),
        Some(("resource", uri)) => {
            return Example {
                kind: CallKind::Resource,
                ..call(uri, &format!("{{\"uri\":\"{uri}\"}}"))
            };
        }
        _ => (CallKind::Tool, text),
    };
    let (id, args) = text.split_once(' ').unwrap_or((text, "{}"));
    let (server, name) = id.rsplit_once('/').unwrap_or(("npm:demo", id));
    Example {
        kind,
        server: Some(ServerName::new(server)),
        origins: Some(Origins {
            directory: "/home/dev/app".into(),
            home: Some("/home/dev".into()),
            variables: Some(Vec::new()),
            ..Origins::default()
        }),
        ..call(name, args)
    }
}

#[test]
fn the_manual_s_examples_give_the_verdicts_that_it_states() {
    let mut judged = 0;
    for page in PAGES {
        let path = format!("{}/../../docs/{page}.md", env!("CARGO_MANIFEST_DIR"));
        for section in std::fs::read_to_string(path)
            .unwrap()
            .split("```yaml\n")
            .skip(1)
        {
            let (yaml, after) = section.split_once("```").unwrap();
            assert_eq!(findings("example.yaml", yaml), "", "{yaml}");
            let policy = policy_of(&[source("example.yaml", yaml)]);
            let mut simulator = Simulator::new(&policy);
            let rows = after
                .lines()
                .skip_while(|line| !line.starts_with("| Call |"))
                .skip(2);
            for row in rows.take_while(|line| line.starts_with('|')) {
                let cells: Vec<_> = row
                    .split('|')
                    .map(|cell| cell.trim().trim_matches('`'))
                    .collect();
                assert_eq!(
                    simulator.judge(&example(cells[1])).verdict.as_str(),
                    cells[2],
                    "{row}"
                );
                judged += 1;
            }
        }
    }
    assert!(judged >= 40, "only {judged} examples were found");
}
