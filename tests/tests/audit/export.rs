//! The trail in other systems' formats: pushed as OTLP logs, and written as OCSF events.

use std::collections::{BTreeSet, VecDeque};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use mcpfence_tests::collector::{Post, collect};
use mcpfence_tests::*;

use crate::{POLICY, call_all, column, numbered, offline};

const SETTINGS: &str = "[export]\notlp_url = 'http://127.0.0.1:4318'\n";
const TAKEN: (&str, &str) = ("200 OK", "{}");

/// Keeps every post, and gives the answers that a test has queued before it takes any.
#[derive(Clone, Default)]
struct Endpoint {
    posts: Arc<Mutex<Vec<Post>>>,
    answers: Arc<Mutex<VecDeque<(&'static str, &'static str)>>>,
}

impl Endpoint {
    fn start(answers: &[(&'static str, &'static str)]) -> Self {
        let endpoint = Self::default();
        endpoint.answers.lock().unwrap().extend(answers);
        let own = endpoint.clone();
        collect(TcpListener::bind("127.0.0.1:4318").unwrap(), move |post| {
            own.posts.lock().unwrap().push(post);
            own.answers.lock().unwrap().pop_front().unwrap_or(TAKEN)
        });
        endpoint
    }

    fn bodies(&self) -> Vec<String> {
        self.posts
            .lock()
            .unwrap()
            .iter()
            .map(|it| it.body.clone())
            .collect()
    }

    fn records(&self) -> Vec<Value> {
        let mut records = Vec::new();
        for body in json_lines(self.bodies().join("\n").as_bytes()) {
            let listed = &body["resourceLogs"][0]["scopeLogs"][0]["logRecords"];
            records.extend_from_slice(listed.as_array().unwrap());
        }
        records
    }

    /// Each as it first came.
    fn lines(&self) -> String {
        let mut seen = BTreeSet::new();
        let lines = self.records().into_iter();
        let lines = lines.map(|it| format!("{}\n", it["body"]["stringValue"].as_str().unwrap()));
        lines.filter(|line| seen.insert(line.clone())).collect()
    }
}

fn attribute<'a>(record: &'a Value, key: &str) -> Option<&'a str> {
    let mut attributes = record["attributes"].as_array()?.iter();
    attributes.find(|it| it["key"] == key)?["value"]["stringValue"].as_str()
}

fn caught_up(daemon: &Daemon) -> Value {
    wait_for("the export to catch up", || {
        Some(daemon.status()["export"].clone()).filter(|it| it["lag_records"] == 0)
    })
}

fn do_each_kind_of_call(sandbox: &Sandbox) {
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    session.call("get_\u{1b}[31m\"x", json!({})).allowed();
    session.call("forbidden", json!({})).denied();
    session.request("prompts/get", json!({"name": "review"}));
    session.request("resources/read", json!({"uri": "docs://a"}));
    session.finish();
}

#[test]
fn the_trail_arrives_byte_for_byte_as_valid_otlp_with_mcp_s_attributes() {
    let sandbox = Sandbox::new();
    let endpoint = Endpoint::start(&[]);
    let headers = sandbox.write("headers", "Authorization: Bearer hunter2\r\n");
    let settings = format!("{SETTINGS}headers_file = {headers:?}");
    let daemon = sandbox.daemon().policy(POLICY).config(&settings).start();
    do_each_kind_of_call(&sandbox);
    daemon.trail().wait_for("session_end", 1);
    wait_until("all has come", || endpoint.lines() == daemon.trail().text());

    let mut records = endpoint.records();
    let counted = sandbox.check_format("otlp", &endpoint.bodies().join("\n"));
    assert!(counted.trim().parse::<usize>().unwrap() >= records.len());
    records.retain(|it| it["eventName"] == "mcpfence.call");
    for (index, key, value) in [
        (0, "mcp.method.name", "tools/call"),
        (0, "network.transport", "pipe"),
        (0, "user.name", USER_A.name),
        (1, "gen_ai.tool.name", "forbidden"),
        (1, "gen_ai.operation.name", "execute_tool"),
        (1, "mcpfence.verdict", "deny"),
        (1, "jsonrpc.request.id", "3"),
        (2, "gen_ai.prompt.name", "review"),
        (3, "mcp.resource.uri", "docs://a"),
    ] {
        assert_eq!(attribute(&records[index], key), Some(value), "{key}");
    }
    assert_eq!(column(&records, "severityNumber"), json!([9, 13, 9, 9]));
    let head = &endpoint.posts.lock().unwrap()[0].head;
    assert!(
        head.starts_with("post /v1/logs ") && head.contains("bearer hunter2"),
        "{head}"
    );
}

#[test]
fn after_an_outage_and_kills_every_record_arrives_in_order() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(POLICY).config(SETTINGS).start();
    let user = sandbox.user(USER_A);
    let make_calls = |count| {
        let mut session = user.connect(&sandbox.fixture()).initialize();
        call_all(&mut session, numbered(count), &json!({}));
        session.finish();
    };
    make_calls(2000);
    wait_until("the outage is a problem", || {
        daemon.status()["problems"]
            .to_string()
            .contains("cannot be exported")
    });
    let metrics = daemon.get("/v1/metrics");
    let lag = metrics
        .lines()
        .find_map(|it| it.strip_prefix("mcpfence_export_lag_records "));
    assert!(lag.unwrap().parse::<u64>().unwrap() > 2000, "{metrics}");

    let endpoint = Endpoint::start(&[]);
    for round in 0..8 {
        if round % 2 == 0 {
            daemon.kill();
            daemon.start();
        } else {
            daemon.kill_gate();
        }
        make_calls(50 * round + 1);
    }
    wait_until("all has come", || endpoint.lines() == daemon.trail().text());
    assert_eq!(caught_up(&daemon)["lost_records"], 0);

    let first = endpoint.records()[0].clone();
    let repeats = || endpoint.records().iter().filter(|it| **it == first).count();
    let before = repeats();
    daemon.restart();
    caught_up(&daemon);
    assert_eq!(repeats(), before);
}

#[test]
fn records_that_are_pruned_during_an_outage_count_as_lost_and_the_rest_arrive() {
    let sandbox = Sandbox::new();
    let endpoint = Endpoint::start(&[]);
    let settings = format!("{SETTINGS}[audit]\nmax_size = '1MiB'");
    let mut daemon = sandbox.daemon().policy(POLICY).config(&settings).start();
    caught_up(&daemon);
    // This answer ends the export until a restart.
    let refusal = ("401 Unauthorized", "");
    endpoint.answers.lock().unwrap().push_back(refusal);
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    call_all(&mut session, numbered(1), &json!({}));
    wait_until("the outage is a problem", || {
        daemon.status()["problems"].to_string().contains("401")
    });
    let taken = daemon.status()["export"]["cursor"].as_u64().unwrap();
    call_all(&mut session, numbered(4000), &json!({}));
    session.finish();
    daemon.stop();
    endpoint.posts.lock().unwrap().clear();

    daemon.start();
    let status = caught_up(&daemon);
    let [last, lost] = ["cursor", "lost_records"].map(|key| status[key].as_u64().unwrap());
    let arrived = json_lines(endpoint.lines().as_bytes());
    let seqs = arrived.iter().map(|it| it["seq"].as_u64().unwrap());
    let seqs = Vec::from_iter(seqs.filter(|seq| (taken + 1..=last).contains(seq)));
    assert!(seqs.is_sorted() && lost > 4000, "{status}");
    assert_eq!(seqs.len() as u64 + lost, last - taken);
}

#[test]
fn only_what_the_specification_says_is_sent_again() {
    let sandbox = Sandbox::new();
    let endpoint = Endpoint::start(&[]);
    let partly = r#"{"partialSuccess":{"rejectedLogRecords":"1"}}"#;
    for (answer, is_repeated, is_lost) in [
        (("429 Slow\r\nretry-after: 1", ""), true, false),
        (("502 Down", ""), true, false),
        (("503 Down", ""), true, false),
        (("504 Down", ""), true, false),
        (("413 Large", ""), true, false),
        (("400 Bad", ""), false, true),
        (("500 Broken", ""), false, true),
        (("200 OK", partly), false, true),
    ] {
        // It has run before, so that the first request has several records.
        let mut daemon = sandbox.daemon().policy(POLICY).start();
        endpoint.posts.lock().unwrap().clear();
        endpoint.answers.lock().unwrap().push_back(answer);
        daemon.setup.rewrite_config(SETTINGS);
        daemon.restart();
        let status = caught_up(&daemon);
        daemon.stop();
        let records = endpoint.records();
        assert_eq!(
            records[1..].contains(&records[0]),
            is_repeated,
            "{answer:?}"
        );
        assert_eq!(status["lost_records"] != 0, is_lost, "{answer:?}");
    }
}

#[test]
fn a_refused_key_stops_the_export_and_loses_nothing() {
    let sandbox = Sandbox::new();
    let endpoint = Endpoint::start(&[("401 Unauthorized", "")]);
    let mut daemon = sandbox.daemon().policy(POLICY).config(SETTINGS).start();
    wait_until("it is a problem", || {
        daemon.status()["problems"].to_string().contains("401")
    });
    do_each_kind_of_call(&sandbox);
    assert_eq!(endpoint.bodies().len(), 1);
    endpoint.posts.lock().unwrap().clear();
    daemon.restart();
    wait_until("all has come", || endpoint.lines() == daemon.trail().text());
}

#[test]
fn a_version_1_cursor_is_followed_and_one_of_another_trail_is_not() {
    let sandbox = Sandbox::new();
    let endpoint = Endpoint::start(&[]);
    let mut daemon = sandbox.daemon().policy(POLICY).start();
    let first = daemon.trail().wait_for("start", 1).remove(0);
    daemon.setup.rewrite_config(SETTINGS);
    for (hash, next) in [(first["hash"].as_str().unwrap(), 2), (&"0".repeat(64), 1)] {
        daemon.stop();
        endpoint.posts.lock().unwrap().clear();
        let cursor = format!(r#"{{"version":1,"sent":"1:{hash}"}}"#);
        std::fs::write(daemon.setup.state_dir.join("export.cursor"), cursor).unwrap();
        daemon.start();
        caught_up(&daemon);
        assert_eq!(json_lines(endpoint.lines().as_bytes())[0]["seq"], next);
    }
}

#[test]
fn run_exports_its_last_record_before_it_exits() {
    let sandbox = Sandbox::new();
    let endpoint = Endpoint::start(&[]);
    sandbox.write("export.toml", SETTINGS);
    sandbox
        .root()
        .sh("mcpfence run --config export.toml -- true")
        .success();
    assert_eq!(
        endpoint.records().pop().unwrap()["eventName"],
        "mcpfence.stop"
    );
}

#[test]
fn calls_are_valid_ocsf_api_activity() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    do_each_kind_of_call(&sandbox);
    let written = daemon
        .cli(&["audit", "export", "--format", "ocsf"])
        .success();
    sandbox.check_format("ocsf", &written.stdout);
    let events = written.rows();
    assert_eq!(
        column(&events, "action"),
        json!(["Allowed", "Denied", "Allowed", "Allowed"])
    );
    assert_eq!(
        column(&events, "type_uid"),
        json!([600302, 600399, 600302, 600302])
    );
    assert_eq!(events[1]["api"]["operation"], "forbidden");
    assert_eq!(
        events[1]["policy"]["name"],
        "policy#/tools/forbidden/action"
    );
    assert_eq!(events[1]["actor"]["user"]["name"], USER_A.name);
    assert_eq!(
        offline(&daemon, &["export", "--format", "ocsf"]).stdout,
        written.stdout
    );
    offline(&daemon, &["export", "--format", "ocsf", "--kind", "miss"]).exits(2);
}
