use super::*;
use crate::json::Json;

const FILES: &str = "match: {server: ['npm:@acme/server-files']}\n";

fn tool(name: &str, schema: &str) -> SeenTool {
    let definition = format!(r#"{{"inputSchema":{schema}}}"#);
    SeenTool {
        name: name.into(),
        listed: true,
        arguments: argument_names(Json::parse(definition.as_bytes()).unwrap()),
    }
}

fn warnings(body: &str) -> Vec<String> {
    let edits = r#"{"properties":{"path":{},"options":{},"edits":{"items":{"properties":{"oldText":{}}}}}}"#;
    let server = SeenServer {
        names: ["npm:@acme/server-files", "exe:/bin/old"]
            .map(ServerName::new)
            .into(),
        tools: vec![
            tool("write_file", r#"{"properties":{"path":{},"size":{}}}"#),
            tool("edit_file", edits),
            tool(
                "open_ended",
                r#"{"properties":{},"additionalProperties":true}"#,
            ),
        ],
    };
    let seen = Seen {
        servers: vec![server],
        users: vec!["jenkins".into()],
        groups: vec!["security".into()],
        is_group: &|name| name == "from-ldap",
    };
    let found = policy(body).compare(&seen);
    found.iter().map(ToString::to_string).collect()
}

fn reading(key: &str, path: &str) -> String {
    format!(
        "{FILES}tools: {{{key}: {{deny_if: [{{conditions: [{{path: {path}, op: exists}}]}}]}}}}"
    )
}

#[test]
fn a_name_that_fits_nothing_gets_its_near_miss() {
    let server = "did you mean `npm:@acme/server-files`?";
    for (body, expected) in [
        ("tools: {write_files: {}}".into(), "p.yaml:3:9: warning: `write_files` fits no tool seen here; did you mean `write_file`?"),
        ("hide: [writeFile]".into(), "`write_file`?"),
        ("hide: [mcp__fs__edit_file]".into(), "`edit_file`?"),
        ("hide: ['wirte_*']".into(), "`write_file`?"),
        (format!("{FILES}hide: [remove]"), "`mcpfence tools` lists them"),
        ("match: {server: ['npm:@acme/server-fiels']}".into(), server),
        ("unless: {server: ['npm:server-files']}".into(), server),
        ("match: {user: [jenkis]}".into(), "`jenkins`?"),
        ("match: {group: [secuirty]}".into(), "no group `secuirty`; did you mean `security`?"),
        ("approvers: [nobody-here]".into(), "no group `nobody-here`"),
        (reading("write_file", "args.pth"), "takes `args.pth`"),
        (reading("write_file", "args.paht"), "`path`?"),
        (reading("write_file", "[args.size, args.Paths]"), "`path`?"),
        (reading("edit_file", "'args.edits[].old_text'"), "`oldText`?"),
        (
            "tools: {write_file: {limits: [{counter: n, max: 1, window: 1, increment_from: args.sizes}]}}".into(),
            "`size`?",
        ),
    ] {
        let found = warnings(&body);
        assert!(found.len() == 1 && found[0].contains(expected), "{body}\n{found:?}");
    }
}

#[test]
fn what_may_be_meant_gets_no_warning() {
    for body in [
        "match: {server: ['npm:other', 'exe:/bin/old'], user: [ci], group: [security, from-ldap, 'a*']}".into(),
        "hide: [remove]".into(),
        "tools: {write_file: {}, write_files: {}}".into(),
        "match: {server: ['npm:other']}\nhide: [write_files]".into(),
        format!("{FILES}hide: ['delete_*']"),
        reading("write_file", "[args.path, 'args.paths[]', args.source]"),
        reading("write_file", "args.**"),
        reading("edit_file", "args.options.any"),
        reading("open_ended", "args.any"),
    ] {
        assert_eq!(warnings(&body), [""; 0], "{body}");
    }
}
