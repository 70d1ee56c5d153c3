//! Streams, lists and batches on their way to the client.

use mcpfence_tests::*;

use crate::raw::*;
use crate::site::*;

const HIDDEN: &str = r#"{"name":"hidden"},"#;

/// In this order, the sandbox is dropped last.
fn governed() -> (Sandbox, Daemon, Site) {
    let sandbox = Sandbox::new();
    let (daemon, site) = (
        declaring(&sandbox),
        Site::fixture(&sandbox, "127.0.0.1", PORT),
    );
    (sandbox, daemon, site)
}

fn list_reply(description: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"result":{{"tools":[{HIDDEN}{{"name":"a","description":"{description}"}}]}}}}"#
    )
}

fn ask_for_list(headers: &str) -> Vec<u8> {
    post(&request(1, "tools/list", json!({})), headers)
}

fn events(site: &Site, text: &str, piece: usize, open: bool) -> String {
    let pieces: Vec<_> = text
        .as_bytes()
        .chunks(piece)
        .map(String::from_utf8_lossy)
        .collect();
    site.script(json!({"type": "text/event-stream", "pieces": pieces, "open": open}))
}

#[test]
fn a_long_list_in_small_chunks_is_filtered_and_delivered_while_its_stream_stays_open() {
    let (_sandbox, _daemon, site) = governed();
    let event = format!(
        "event: message\ndata: {}\n\n",
        list_reply(&"x".repeat(80_000))
    );
    let mut connection = site.connect();
    connection
        .send(ask_for_list(&events(&site, &event, 1024, true)))
        .head();
    assert!(connection.stream_until("\n\n") == event.replace(HIDDEN, ""));
}

#[test]
fn comments_ids_retries_and_odd_data_lines_pass_unchanged() {
    let (_sandbox, daemon, site) = governed();
    let text = ": hi\r\n\r\nid: 1\r\nretry: 50\r\ndata:\r\n\r\ndata\n\ndata: {\"jsonrpc\":\"2.0\",\r\ndata:\"id\":1,\"result\":{}}\r\n\r\n";
    for piece in [1, 7, 1000] {
        let script = events(&site, text, piece, false);
        assert_eq!(
            site.connect().ask(post_call("allowed", &script)).text(),
            text
        );
        assert_eq!(site.connect().ask(ask_for_list(&script)).text(), text);
    }
    assert!(
        daemon
            .trail()
            .wait_for("outcome", 3)
            .iter()
            .all(|it| it["outcome"] == "ok")
    );
}

#[test]
fn a_filtered_json_list_has_its_new_length() {
    let (_sandbox, _daemon, site) = governed();
    let response = site.connect().ask(ask_for_list(""));
    assert_eq!(response.reply().tool_names(), ["allowed", "forbidden"]);
    assert!(response.header("content-length").is_some());
}

#[test]
fn a_list_that_is_replayed_on_a_resumed_stream_is_filtered() {
    let (_sandbox, _daemon, site) = governed();
    site.connect().call("allowed").allowed();
    let event = format!("id: 2\ndata: {}\n\n", list_reply(""));
    let headers = format!(
        "Accept: text/event-stream\r\nLast-Event-ID: 1\r\n{}",
        events(&site, &event, 9, false)
    );
    assert_eq!(
        site.connect().ask(message("GET /mcp", &headers, "")).text(),
        event.replace(HIDDEN, "")
    );
}

#[test]
fn a_batch_gets_its_denials_together_with_the_server_s_replies() {
    let (_sandbox, _daemon, site) = governed();
    let denied = call(2, "forbidden", json!({}));
    let mixed = json!([call(1, "allowed", json!({})), denied]);
    let replies = site.connect().ask(post(&mixed, "")).reply().0;
    Reply(replies[0].clone()).allowed();
    Reply(replies[1].clone()).denied();

    let with_notification =
        json!([{"jsonrpc": "2.0", "method": "notifications/initialized"}, denied]);
    let response = site.connect().ask(post(&with_notification, ""));
    assert_eq!(
        (response.status, &response.reply().0[0]["id"]),
        (200, &json!(2))
    );

    let streamed = site
        .connect()
        .ask(post(&mixed, &events(&site, "data: {}\n\n", 3, false)))
        .text();
    assert!(
        streamed.contains("mcpfence") && streamed.ends_with("\n\ndata: {}\n\n"),
        "{streamed}"
    );
    assert_eq!(site.saw("forbidden"), 0);
}

#[test]
fn on_the_old_transport_a_denial_goes_out_on_the_stream() {
    let (_sandbox, daemon, site) = governed();
    let opening = "event: endpoint\ndata: http://localhost/messages?s=1\n\n";
    let mut stream = site.connect();
    stream
        .send(message(
            "GET /any",
            &format!(
                "Accept: text/event-stream\r\n{}",
                events(&site, opening, 5, true)
            ),
            "",
        ))
        .head();
    assert_eq!(stream.stream_until("\n\n"), opening);
    let body = call(7, "forbidden", json!({})).to_string();
    assert_eq!(
        site.connect()
            .ask(message("POST /messages?s=1", "", &body))
            .status,
        202
    );
    let event = stream.stream_until("\n\n");
    Reply(serde_json::from_str(event.strip_prefix("event: message\ndata: ").unwrap()).unwrap())
        .denied();

    // Some servers take the POSTs on the stream's own path.
    let accepted = site.script(json!({"status": 202, "type": "text/plain", "pieces": []}));
    let allowed = call(8, "allowed", json!({})).to_string();
    site.connect()
        .ask(message("POST /any?s=1", &accepted, &allowed));
    let second = opening.replace("s=1", "s=2");
    let headers = format!(
        "Accept: text/event-stream\r\n{}",
        events(&site, &second, 99, true)
    );
    let mut stream = site.connect();
    stream.send(message("GET /any", &headers, "")).head();
    stream.stream_until("\n\n");
    assert_eq!(
        site.connect()
            .ask(message("POST /any?s=2", "", &body))
            .status,
        202
    );

    site.connect()
        .ask(message("POST /messages?sessionId=2", &accepted, &allowed));
    assert_eq!(
        daemon.trail().wait_for("miss", 1)[0]["reason"],
        "unreadable"
    );
    let on_unknown_stream = site
        .connect()
        .ask(message("POST /messages?sessionId=2", "", &body));
    assert_eq!(on_unknown_stream.status, 403);
}

#[test]
fn a_failed_or_abandoned_call_has_its_outcome_and_the_server_sees_the_client_leave() {
    let (_sandbox, daemon, site) = governed();
    let unauthorized =
        site.script(json!({"status": 401, "type": "text/plain", "pieces": ["who?"]}));
    assert_eq!(
        site.connect()
            .ask(post_call("allowed", &unauthorized))
            .status,
        401
    );
    site.connect()
        .send(post_call("allowed", &events(&site, ": wait\n\n", 99, true)))
        .head();
    daemon.trail().wait_for("outcome", 2);
    let mut abandoned = site.connect();
    abandoned.send(post_call("silent", &site.script(json!({"status": 0}))));
    wait_until("the call to arrive", || site.saw("silent") == 1);
    drop(abandoned);
    wait_until("the server to see both leave", || {
        site.logged("closed").len() == 3
    });
    let outcomes = daemon.trail().wait_for("outcome", 3);
    assert_eq!(
        outcomes.iter().map(|it| &it["outcome"]).collect::<Vec<_>>(),
        ["error", "unanswered", "unanswered"]
    );
    wait_until("the connections to end", || {
        relayed_connections(&daemon) == 0
    });
}

#[test]
fn from_2026_07_28_on_a_closed_response_is_a_cancellation_that_the_server_sees() {
    let (_sandbox, daemon, site) = governed();
    let modern = |script: String| format!("MCP-Protocol-Version: 2026-07-28\r\n{script}");
    for (index, text) in [": wait\n\n", "id: 1\ndata:\n\n"].into_iter().enumerate() {
        let mut client = site.connect();
        client
            .send(post_call("allowed", &modern(events(&site, text, 99, true))))
            .head();
        client.stream_until("\n\n");
        drop(client);
        daemon.trail().wait_for("outcome", index + 1);
    }
    let mut before_any_response = site.connect();
    before_any_response.send(post_call(
        "silent",
        &modern(site.script(json!({"status": 0}))),
    ));
    wait_until("the call to arrive", || site.saw("silent") == 1);
    drop(before_any_response);
    wait_until("the server to see all leave", || {
        site.logged("closed").len() == 3
    });
    daemon.trail().wait_for("outcome", 3);

    let mut staying = site.connect();
    staying.ask(post_call(
        "allowed",
        &modern(events(&site, ": bye\n\n", 99, false)),
    ));
    let outcomes = daemon.trail().wait_for("outcome", 4);
    assert_eq!(
        outcomes.iter().map(|it| &it["outcome"]).collect::<Vec<_>>(),
        ["cancelled", "cancelled", "cancelled", "unanswered"]
    );
}

#[test]
fn all_pages_of_a_list_have_one_cache_scope() {
    let (_sandbox, _daemon, site) = governed();
    for tool in ["first", "hidden", "last"] {
        let result = json!({"tools": [{"name": tool}], "cacheScope": "public"});
        let page = json!({"jsonrpc": "2.0", "id": 1, "result": result}).to_string();
        let script = site.script(json!({"type": "application/json", "pieces": [page]}));
        let reply = site.connect().ask(ask_for_list(&script)).reply();
        assert_eq!(reply.0["result"]["cacheScope"], "private", "{tool}");
    }
}
