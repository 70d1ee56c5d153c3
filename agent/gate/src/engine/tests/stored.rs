//! The files in `v1` must open for ever. Their times lie far ahead, so that nothing has expired.

use mcpfence_core::identity::{Instance, ProcessId};

use super::*;
use crate::engine::limits::history;

fn host_with_version_1() -> Host {
    let host = Host::new("this is not a policy");
    fs::create_dir(host.file("")).unwrap();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/engine/tests/v1")).unwrap()
    {
        let entry = entry.unwrap();
        fs::copy(entry.path(), host.file("").join(entry.file_name())).unwrap();
    }
    host
}

#[test]
fn version_1_opens_whole() {
    let host = host_with_version_1();
    let history = StateLog::<history::History>::open(&host.file(""), &*host.recorder).unwrap();
    let called = history.called_by(ProcessId { pid: 7, start: 9 }).unwrap();
    assert!(called.contains("npm:demo/fetch"));
    assert_eq!(history.called_by(ProcessId { pid: 8, start: 9 }), None);
    assert_eq!(history.resume("0123456789ab").calls, 4);

    let (engine, root) = (host.open().unwrap(), Viewer::root());
    assert_eq!(engine.status().damaged_state, [""; 0]);
    let status = engine.status().policy;
    assert!(status.error.is_some() && status.files[0].name == "p");

    let used: Vec<_> = engine
        .limits(&root)
        .into_iter()
        .map(|limit| (limit.scope, limit.used))
        .collect();
    assert_eq!(used, [("grant".into(), "3.5".into())]);

    let servers = engine.servers(&root);
    assert_eq!(
        (servers.len(), servers[0].self_reported.as_deref()),
        (1, Some("demo 1"))
    );
    assert!(
        engine.tools(&root)[0]
            .diff
            .as_ref()
            .unwrap()
            .contains("+  \"description\": \"New.\"")
    );

    let mut judge = Judges::open(&engine, info("a"));
    judge.listed(Json::parse(br#"{"name":"fetch","description":"Old."}"#).unwrap());
    assert_eq!(
        engine.tools(&root)[0].diff,
        None,
        "the pin fits the same definition"
    );
    assert_eq!(engine.approvals(&root).len(), 1);
    assert_eq!(
        call(&mut judge, "pay"),
        None,
        "the stored approval fits the same call"
    );
    assert!(call(&mut judge, "job_only").unwrap().contains("job#/hide"));
}

#[test]
fn a_server_with_a_new_name_keeps_the_counts_pins_and_approvals_of_version_1() {
    let host = host_with_version_1();
    let (engine, root) = (host.open().unwrap(), Viewer::root());
    let renamed = SessionInfo {
        server: ServerName::new("npm:renamed"),
        former_name: Some(ServerName::new("npm:demo")),
        instance: Some(Arc::new(Instance::default())),
        ..info("a")
    };
    // A second session must not inherit the counts again.
    drop(Judges::open(&engine, renamed.clone()));
    let mut judge = Judges::open(&engine, renamed);
    assert_eq!(call(&mut judge, "pay"), None);
    assert_eq!(room(&mut judge, "other"), 4, "3.5 and 1 of 9 are spent");

    let mut list = |description: &str| {
        let tool = serde_json::json!({"name": "fetch", "description": description}).to_string();
        judge.listed(Json::parse(tool.as_bytes()).unwrap());
        let mut tools = engine.tools(&root);
        tools.retain(|tool| tool.name == "fetch");
        tools
    };
    let changed = list("Newer.").pop().unwrap();
    assert_eq!(changed.server.as_str(), "npm:renamed");
    assert!(changed.diff.unwrap().contains("Old."));
    assert_eq!(list("Old.").pop().unwrap().diff, None);
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let host = host_with_version_1();
    fs::write(host.file("counters.log"), "{\"version\":2}\n").unwrap();
    let error = host.open().err().unwrap().to_string();
    assert!(
        error.contains("counters.log has format version 2"),
        "{error}"
    );
    assert_eq!(
        fs::read_to_string(host.file("counters.log")).unwrap(),
        "{\"version\":2}\n"
    );
}
