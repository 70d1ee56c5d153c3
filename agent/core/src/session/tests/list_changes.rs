//! Which subscriptions are told that the list of tools has changed.

use serde_json::{Value, json};

use super::rig::*;

const TOOLS: &str = r#"{"toolsListChanged":true}"#;

fn listen(id: &str, filter: &str) -> String {
    request(
        id,
        "subscriptions/listen",
        &format!(r#"{{"notifications":{filter}}}"#),
    )
}

fn notification(method: &str, params: &str) -> String {
    format!("{{\"jsonrpc\":\"2.0\",\"method\":\"notifications/{method}\",\"params\":{params}}}\n")
}

fn acknowledged(id: &str, filter: &str) -> String {
    let meta = format!(r#"{{"io.modelcontextprotocol/subscriptionId":{id}}}"#);
    let params = format!(r#"{{"_meta":{meta},"notifications":{filter}}}"#);
    notification("subscriptions/acknowledged", &params)
}

/// The subscription that each notification of a change names.
fn told(rig: &mut Rig) -> Vec<Value> {
    rig.delivered();
    rig.judge.tools_changed = true;
    assert!(
        rig.session
            .announce_list_changes(&mut rig.judge, &mut rig.out)
    );
    let mut ids = Vec::new();
    for line in rig.delivered().lines() {
        let message: Value = serde_json::from_str(line).unwrap();
        ids.push(message["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"].clone());
    }
    ids
}

#[test]
fn a_subscription_is_told_only_if_both_sides_agreed_on_it() {
    let mut rig = Rig::new();
    rig.client(listen("1", TOOLS));
    rig.client(listen("2", TOOLS))
        .server(acknowledged("2", "{}"));
    rig.client(listen("3", "{}"))
        .server(acknowledged("3", TOOLS));
    rig.client(listen("\"four\"", TOOLS));
    for byte in acknowledged("\"four\"", TOOLS).bytes() {
        rig.server([byte]);
    }
    assert_eq!(told(&mut rig), [json!("four")]);
}

#[test]
fn a_subscription_that_either_side_has_ended_is_told_nothing() {
    let mut rig = Rig::new();
    for id in ["1", "2", "3", "4"] {
        rig.client(listen(id, TOOLS))
            .server(acknowledged(id, TOOLS));
    }
    assert_eq!(told(&mut rig), [1, 2, 3, 4]);
    rig.client(notification("cancelled", r#"{"requestId":1}"#));
    rig.server(notification("cancelled", r#"{"requestId":2}"#));
    rig.server(result("3", "{}"));
    assert_eq!(told(&mut rig), [4]);
}

#[test]
fn the_capability_in_a_discovery_is_no_subscription() {
    let mut rig = Rig::new();
    rig.client(request("1", "server/discover", "{}"));
    rig.server(result(
        "1",
        r#"{"capabilities":{"tools":{"listChanged":true}}}"#,
    ));
    assert!(told(&mut rig).is_empty());
}
