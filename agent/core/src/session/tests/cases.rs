//! What other middlemen have got wrong.

use serde_json::json;

use super::rig::*;
use crate::judge::Outcome::*;

const LIST: &str = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/list\"}\n";

#[test]
fn a_denied_call_gets_a_result_that_every_client_accepts() {
    let mut rig = Rig::new();
    let expected = json!({"jsonrpc": "2.0", "id": 1, "result": {
        "content": [{"type": "text", "text": "no \"way\"\n"}],
        "isError": true,
        "resultType": "complete",
    }});
    assert_eq!(rig.client(call("1", "forbidden")).answer(), expected);
    assert_eq!(rig.forwarded(), "");
}

#[test]
fn prompts_resources_and_subscriptions_are_denied_with_an_error() {
    let both = r#"{"notifications":{"resourceSubscriptions":["a:b","a:forbidden"]}}"#;
    for (method, params) in [
        ("prompts/get", r#"{"name":"forbidden"}"#),
        ("resources/read", r#"{"uri":"a:forbidden"}"#),
        ("resources/subscribe", r#"{"uri":"a:forbidden"}"#),
        ("subscriptions/listen", both),
    ] {
        let mut rig = Rig::new();
        assert_eq!(
            rig.client(request("1", method, params)).answer()["error"]["code"],
            -31001
        );
        assert_eq!(rig.forwarded(), "", "{method}");
    }
}

#[test]
fn a_resource_s_only_argument_is_its_uri() {
    let read = request(
        "1",
        "resources/read",
        r#"{"uri":"a:b","_meta":{"progressToken":1}}"#,
    );
    assert_eq!(Rig::new().client(read).judge.args, [r#"{"uri":"a:b"}"#]);
}

#[test]
fn large_messages_arrive_intact_and_replies_are_not_held() {
    for size in [(64 << 10) + 1, (1 << 20) + 1, 16 << 20] {
        let text = "x".repeat(size);
        let request = call_with("1", "echo", &format!(r#"{{"text":"{text}"}}"#));
        let reply = text_result("1", &text);
        let mut rig = Rig::new();
        for piece in request.as_bytes().chunks(65536) {
            rig.client(piece);
        }
        for piece in reply.as_bytes().chunks(65536) {
            assert!(rig.server(piece).session.buffered() <= 64 << 10);
        }
        assert!(rig.forwarded() == request && rig.delivered() == reply);
        assert_eq!(rig.judge.outcomes, [(0, Ok)]);
    }
}

#[test]
fn a_server_cannot_slip_a_list_past_the_judge() {
    let list = result("1", r#"{"tools":[{"name":"hidden"}]}"#);
    let padding = format!(r#""content":[],"pad":"{}","tools""#, "x".repeat(200_000));
    for (early, late) in [
        (" ", list.clone()),
        (&list[..10], list[10..].to_owned()),
        (
            "",
            format!("{}\n{list}", r#"{"id":1,"result":{"tools":[]}}"#),
        ),
        ("", result("1", r#"{"tools":[]}"#) + &list),
        ("", list.replace(r#""id""#, r#""Method":0,"id""#)),
        ("", list.replace(r#""tools""#, &padding)),
    ] {
        let mut rig = Rig::new();
        rig.server(early).client(LIST);
        for piece in late.as_bytes().chunks(4096) {
            rig.server(piece);
        }
        assert_eq!(rig.judge.listed, ["hidden"], "{late:.80}");
    }
}

#[test]
fn calls_that_share_an_id_earn_no_free_retry() {
    let retry = request(
        "2",
        "tools/call",
        r#"{"name":"a","arguments":{},"requestState":"s"}"#,
    );
    let more = result("1", r#"{"resultType":"input_required"}"#);
    let mut rig = Rig::new();
    rig.client(call("1", "a").repeat(2)).server(more.repeat(2));
    assert_eq!(rig.client(retry).judge.continuations, 0);
}

#[test]
fn a_call_is_judged_byte_by_byte_and_with_its_name_last() {
    let args = format!(r#"{{"name":"echo","text":"{}"}}"#, "x".repeat(100 << 10));
    let mut rig = Rig::new();
    for byte in call_with("1", "forbidden", &args).bytes() {
        rig.client([byte]);
    }
    assert_eq!(rig.judge.calls, ["deny forbidden 1"]);
    assert_eq!(rig.forwarded(), "");
}

#[test]
fn a_character_split_at_any_offset_is_unchanged() {
    let request = call_with(r#""é😀""#, "echo", r#"{"text":"é€😀\\\""}"#);
    let reply = text_result(r#""é😀""#, r#"é€😀\\\"\\"#);
    for offset in 0..request.len() {
        let mut rig = Rig::new();
        let (head, tail) = request.as_bytes().split_at(offset);
        rig.client(head).client(tail);
        let (head, tail) = reply.as_bytes().split_at(offset.min(reply.len()));
        rig.server(head).server(tail);
        assert_eq!(
            (rig.forwarded(), rig.delivered()),
            (request.clone(), reply.clone())
        );
        assert_eq!(rig.judge.outcomes, [(0, Ok)], "{offset}");
    }
}

#[test]
fn banners_blank_lines_and_logs_from_the_server_pass() {
    let noise = b"Listening {\n\n\r\n{\"id\":2,\"result\":\"log\"}\n[INFO] \"\xff\n]}\n";
    let mut rig = Rig::new();
    rig.client(LIST).client(call("2", "echo")).server(noise);
    assert_eq!(rig.out.to_client, noise);
    assert_eq!(rig.judge.outcomes, []);
    assert_eq!(rig.server(text_result("2", "")).judge.outcomes, [(0, Ok)]);
}

#[test]
fn a_denial_follows_a_half_sent_reply() {
    let reply = text_result("1", &"x".repeat(1 << 20));
    let (head, tail) = reply.split_at(1 << 19);
    let mut rig = Rig::new();
    rig.client(call("1", "echo"))
        .server(head)
        .client(call("2", "forbidden"));
    assert!(rig.delivered() == head);
    let rest = rig.server(format!("{tail}next")).delivered();
    let denial = rest
        .strip_prefix(tail)
        .unwrap()
        .strip_suffix("\nnext")
        .unwrap();
    assert!(denial.starts_with(r#"{"jsonrpc":"2.0","id":2,"#));
}

#[test]
fn a_lone_surrogate_is_relayed_and_paired() {
    let request = call_with("1", "echo", r#"{"text":"\ud83d"}"#);
    let reply = text_result("1", r"\ud83d");
    let mut rig = Rig::new();
    rig.client(&request).server(&reply);
    assert_eq!((rig.forwarded(), rig.delivered()), (request, reply));
    assert_eq!(rig.judge.outcomes, [(0, Ok)]);
}

#[test]
fn hiding_a_tool_leaves_all_else_as_written() {
    let kept = r#"{ "name":"a", "x-new":[1.0,9007199254740993,"\u00e9"] }"#;
    let list = |tools: &str, cache: &str| {
        result("1", &format!(r#"{{"odd": 1,"tools":[{tools}],{cache}}}"#))
    };
    let mut rig = Rig::new();
    rig.client(LIST).server(list(
        &format!(r#"{{"name":"hidd\u0065n"}},{kept}"#),
        r#""ttlMs":3600000,"cacheScope":"public""#,
    ));
    assert_eq!(
        rig.delivered(),
        list(kept, r#""ttlMs":60000,"cacheScope":"private""#)
    );

    let whole = list(&format!(" {kept} , {kept} "), r#""cacheScope":"public""#);
    assert_eq!(
        rig.client(LIST).server(&whole).delivered(),
        whole.replace("public", "private")
    );
    assert_eq!(
        rig.observing().client(LIST).server(&whole).delivered(),
        whole
    );
}

#[test]
fn ids_are_echoed_as_written() {
    let uuid = r#""123e4567-e89b-12d3-a456-426614174000""#;
    for id in [
        "0",
        r#""0""#,
        "-1",
        "9007199254740993",
        "1.0",
        r#""\u0061""#,
        uuid,
    ] {
        let mut rig = Rig::new();
        let denial = rig
            .client(call_with(id, "forbidden", r#"{"n":9007199254740993}"#))
            .delivered();
        assert!(denial.contains(&format!(r#""id":{id},"#)), "{denial}");
        assert_eq!(rig.judge.args, [r#"{"n":9007199254740993}"#]);
    }
}

#[test]
fn a_number_and_a_string_are_different_ids() {
    let mut rig = Rig::new();
    rig.client(call("1", "a")).client(call(r#""1""#, "b"));
    rig.server(result(r#""1""#, r#"{"isError":true}"#))
        .server(result("1", "{}"));
    assert_eq!(rig.judge.outcomes, [(1, ToolError), (0, Ok)]);
}

#[test]
fn a_reused_id_gets_two_verdicts_and_two_outcomes() {
    let mut rig = Rig::new();
    rig.client(call("7", "a"))
        .client(call("7", "forbidden"))
        .client(call("7", "b"));
    rig.server(result("7", "{}"))
        .server("{\"jsonrpc\":\"2.0\",\"id\":7,\"error\":{}}\n");
    assert_eq!(
        rig.judge.calls,
        ["allow a 7", "deny forbidden 7", "allow b 7"]
    );
    assert_eq!(rig.judge.outcomes, [(0, Ok), (2, Error)]);
}

#[test]
fn a_server_request_with_the_id_of_an_open_call_is_not_its_reply() {
    let mut rig = Rig::new();
    rig.client(call("1", "a")).forwarded();
    rig.server(request("1", "roots/list", "{}"))
        .client(result("1", r#"{"roots":[]}"#));
    assert_eq!(rig.forwarded(), result("1", r#"{"roots":[]}"#));
    assert_eq!(rig.judge.outcomes, []);
}

#[test]
fn progress_is_delivered_at_once() {
    let progress = "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\"}\n";
    let mut rig = Rig::new();
    assert_eq!(
        rig.client(LIST)
            .client(call("2", "a"))
            .server(progress)
            .delivered(),
        progress
    );
}

#[test]
fn cancelling_id_zero_is_recorded_and_a_late_reply_is_harmless() {
    let cancel = "{\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":0}}\n";
    let mut rig = Rig::new();
    rig.client(call("0", "a"))
        .client(cancel)
        .server(result("0", "{}"));
    assert_eq!(rig.forwarded(), call("0", "a") + cancel);
    assert_eq!(rig.delivered(), result("0", "{}"));
    assert_eq!(rig.judge.outcomes, [(0, Cancelled)]);
}

#[test]
fn a_page_of_hidden_tools_keeps_its_cursor() {
    let page = r#"{"tools":[{"name":"hidden1"},{"name":"hidden2"}],"nextCursor":"3"}"#;
    let mut rig = Rig::new();
    let answer = rig.client(LIST).server(result("1", page)).answer();
    assert_eq!(answer["result"], json!({"tools": [], "nextCursor": "3"}));
}

#[test]
fn a_list_is_filtered_under_a_rounded_id_in_a_batch_and_after_a_cancel() {
    let tools = r#"{"tools":[{"name":"hidden"}]}"#;
    let cancel = "{\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":1}}\n";
    for (asked, answered) in [
        (
            request("9007199254740993", "tools/list", "{}"),
            result("9007199254740992", tools),
        ),
        (
            batch(&[call("2", "a"), LIST.into()]),
            batch(&[text_result("2", ""), result("1", tools)]),
        ),
        (format!("{LIST}{cancel}"), result("1", tools)),
    ] {
        let delivered = Rig::new().client(asked).server(&answered).delivered();
        assert_eq!(delivered, answered.replace(r#"{"name":"hidden"}"#, ""));
    }
}

#[test]
fn each_element_of_a_batch_is_judged() {
    let mut rig = Rig::new();
    rig.client(batch(&[
        call("1", "a"),
        call("2", "forbidden"),
        call("3", "b"),
    ]));
    assert_eq!(rig.forwarded(), batch(&[call("1", "a"), call("3", "b")]));
    assert_eq!(rig.answer()[0]["id"], 2);
    rig.server(batch(&[result("3", "{}"), result("1", "{}")]));
    assert_eq!(rig.judge.outcomes, [(2, Ok), (0, Ok)]);
}

#[test]
fn only_a_retry_that_the_server_asked_for_is_a_continuation() {
    let retry = |id, args| {
        request(
            id,
            "tools/call",
            &format!(r#"{{"name":"a","arguments":{args},"requestState":"s"}}"#),
        )
    };
    let mut rig = Rig::new();
    rig.client(retry("1", "{}"))
        .server(result("1", r#"{"resultType":"input_required"}"#));
    assert_eq!(
        rig.client(retry("2", r#"{"other":1}"#)).judge.continuations,
        0
    );
    assert_eq!(rig.client(retry("3", "{}")).judge.continuations, 1);
    assert_eq!(rig.client(retry("4", "{}")).judge.continuations, 1);
}

#[test]
fn a_server_that_always_asks_for_input_earns_32_rounds_for_each_charge() {
    let retry = r#"{"name":"a","arguments":{},"requestState":"s"}"#;
    let mut rig = Rig::new();
    for _ in 0..3 * 33 {
        rig.client(request("1", "tools/call", retry))
            .server(result("1", r#"{"resultType":"input_required"}"#));
    }
    assert_eq!(rig.judge.continuations, 3 * 32);
}

#[test]
fn peers_are_introduced_in_both_generations() {
    let mut old = Rig::new();
    old.client(request(
        "0",
        "initialize",
        r#"{"clientInfo":{"name":"c\u001b","version":"1"}}"#,
    ));
    old.server(result(
        "0",
        r#"{"protocolVersion":"2025-06-18","serverInfo":{"name":"s"}}"#,
    ));
    let [client, server] = &old.judge.introductions[..] else {
        panic!()
    };
    assert_eq!(client.client.as_deref(), Some(r"c\u{1b} 1"));
    assert_eq!(server.server.as_deref(), Some("s"));

    let meta = r#"{"name":"a","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}"#;
    let mut new = Rig::new();
    new.client(request("0", "tools/call", meta));
    assert_eq!(
        new.judge.introductions[0].protocol.as_deref(),
        Some("2026-07-28")
    );
}

#[test]
fn observing_changes_no_byte() {
    let asked = format!("{LIST}{}", call("2", "forbidden"));
    let answered = result("1", r#"{"tools":[{"name":"hidden"}]}"#);
    let mut rig = Rig::new().observing();
    rig.client(&asked).server(&answered);
    assert_eq!((rig.forwarded(), rig.delivered()), (asked, answered));
    assert_eq!(rig.judge.listed, ["hidden"]);
}
