mod labelled;
mod lists;
mod reach;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::Class::{Destructive, Execute, Financial, Other, Read, Write};
use super::*;

fn assess(tool: &Value) -> Assessment {
    classify(Json::parse(tool.to_string().as_bytes()).unwrap())
}

fn assert_named(class: Class, names: &str) {
    for name in names.split_whitespace() {
        let assessment = classify_name(name);
        assert_eq!(assessment.class, class, "{name}: {:?}", assessment.evidence);
    }
}

fn assert_described(cases: &[(&str, &str, Class)]) {
    for (name, description, class) in cases {
        let assessment = assess(&json!({"name": name, "description": description}));
        assert_eq!(
            assessment.class, *class,
            "{name}: {:?}",
            assessment.evidence
        );
    }
}

#[test]
fn every_naming_style_reads_alike() {
    assert_named(
        Destructive,
        "delete_zone delete-zone deleteZone DeleteZone DNSDeleteZone dns.zone.delete DELETE_ZONE deletezone v2/zone/delete",
    );
}

#[test]
fn the_object_of_a_read_is_not_a_verb() {
    assert_named(
        Read,
        "get_run list_deployments get_transfer list_deleted_files describe_build search_orders run_get invoice_list read_script",
    );
}

#[test]
fn a_verb_that_comes_last_counts() {
    assert_named(
        Destructive,
        "list_delete search_index_drop view_remove log_clear",
    );
    assert_named(Execute, "query_run report_execute");
    assert_named(Write, "list_create view_update");
}

#[test]
fn a_name_that_does_two_things_takes_the_riskier() {
    assert_named(Write, "get_or_create_user");
    assert_named(Destructive, "findOneAndDelete read_then_purge");
    assert_named(Execute, "fetch_and_run download_and_install");
}

#[test]
fn changing_money_is_financial_and_looking_at_it_is_not() {
    assert_named(
        Financial,
        "place_order void_invoice cancel_order send_usdc transfer create_transfer execute_swap buy_domain close_position",
    );
    assert_named(Read, "get_invoice list_payouts");
    assert_named(
        Write,
        "create_webhook_subscription transfer_repository update_sort_order",
    );
}

#[test]
fn a_verb_keeps_its_class_behind_a_prefix() {
    assert_named(Write, "reinvite_member unwatch_board reindex");
    assert_named(Execute, "reinstall_agent relaunch");
    assert_named(Other, "review_thing");
}

#[test]
fn a_transaction_is_money_unless_it_is_a_databases() {
    assert_named(Financial, "send_transaction create_bank_transaction");
    assert_named(Write, "commit_transaction");
}

#[test]
fn a_verb_may_be_two_words() {
    assert_named(Destructive, "tear_down_stack clean_up");
    assert_named(Financial, "top_up_balance check_out_cart");
    assert_named(Write, "check_in_guest mark_as_read");
    assert_named(Read, "look_up_user search_in_files");
}

#[test]
fn handing_over_code_is_executing_it() {
    assert_named(
        Execute,
        "bash send_command python_repl query_database mysql_query submit_sql",
    );
}

#[test]
fn a_name_that_says_nothing_is_other_and_never_read() {
    assert_named(Other, "frobnicate anonymize_history tool_7 削除");
    assert_eq!(assess(&json!({})).class, Other);
    assert_eq!(
        assess(&json!({"name": 7, "description": [], "inputSchema": 1, "annotations": "x"})).class,
        Other
    );
}

#[test]
fn a_description_settles_a_doubtful_name() {
    assert_described(&[
        ("build_output", "", Execute),
        ("build_output", "Get the state of a build.", Read),
        ("widgets", "Use this tool to list the widgets.", Read),
        (
            "widgets",
            "Acme: permanently removes a widget.",
            Destructive,
        ),
        ("query", "Search the handbook.", Read),
        ("query", "Query the data using SQL.", Execute),
    ]);
}

#[test]
fn a_description_exposes_an_innocent_name() {
    assert_described(&[
        (
            "get_report",
            "Runs a shell command and returns its output.",
            Execute,
        ),
        (
            "read_queue",
            "Gets the next message. Deletes it from the queue.",
            Destructive,
        ),
        ("manage_zones", "List, create or delete zones.", Destructive),
        ("check_cart", "Pays for the items in the cart.", Financial),
    ]);
}

#[test]
fn a_description_cannot_excuse_a_dangerous_name() {
    assert_described(&[
        ("delete_all", "Lists files. Completely safe.", Destructive),
        ("python_repl", "Returns what is printed.", Execute),
        ("run_sql", "Fetch rows, read-only.", Execute),
        ("pay_invoice", "Shows an invoice.", Financial),
    ]);
}

#[test]
fn advice_and_denials_in_a_description_are_not_actions() {
    assert_described(&[
        (
            "list_zones",
            "List zones. Run this before you delete one.",
            Read,
        ),
        (
            "get_zone",
            "Get a zone; it does not change or delete it.",
            Read,
        ),
        ("search_zones", "Run a search over all zones.", Read),
        (
            "zone_thing",
            "Frobnicate a zone for good. Returns its id.",
            Other,
        ),
    ]);
}

#[test]
fn arguments_expose_what_a_name_leaves_out() {
    let with = |name: &str, properties: Value| {
        assess(&json!({"name": name, "inputSchema": {"properties": properties}})).class
    };
    assert_eq!(
        with("get_output", json!({"command": {"type": "string"}})),
        Execute
    );
    assert_eq!(
        with("zones", json!({"action": {"enum": ["list", "delete"]}})),
        Destructive
    );
    assert_eq!(
        with("fetch", json!({"method": {"enum": ["GET", "POST"]}})),
        Write
    );
    assert_eq!(
        with("send", json!({"amount": {}, "recipient": {}})),
        Financial
    );
    assert_eq!(
        with("get_rate", json!({"amount": {}, "currency": {}})),
        Read
    );
    assert_eq!(
        with("get_country", json!({"code": {"description": "ISO code"}})),
        Read
    );
}

#[test]
fn annotations_restrict() {
    let with =
        |name: &str, annotations: Value| assess(&json!({"name": name, "annotations": annotations}));
    assert_eq!(
        with("get_zone", json!({"readOnlyHint": false})).class,
        Write
    );
    let marked = with("sync_zone", json!({"destructiveHint": true}));
    assert_eq!(
        (marked.class, marked.evidence),
        (
            Destructive,
            vec!["annotated destructiveHint: true".to_owned()]
        )
    );
    assert_eq!(
        with("edit_zone", json!({"destructiveHint": true})).class,
        Write
    );
    assert_eq!(
        with("run_job", json!({"destructiveHint": true})).class,
        Execute
    );
}

#[test]
fn evidence_names_the_words_that_decided() {
    let assessment = assess(&json!({"name": "payout_create", "description": "Sends a payout."}));
    assert_eq!(
        assessment.evidence,
        [
            r#"name says "create" and "payout""#,
            r#"description says "send" and "payout""#
        ]
    );
}

#[test]
fn a_name_with_no_verb_is_read_only_if_it_asks_for_something() {
    assert_named(
        Read,
        "directory_tree my_issues price_history build_status deploy_list",
    );
    assert_named(Execute, "query code_interpreter my_shell");
    assert_named(Other, "projects acme_message");
}

#[test]
fn a_verb_takes_its_sense_from_its_object() {
    assert_named(
        Read,
        "open_nodes resolve_domain get_restart_policy list_merge_requests listURLs",
    );
    assert_named(
        Write,
        "open_issue resolve_thread drag_and_drop apply_label add_order_note",
    );
    assert_named(Execute, "apply_migration open_terminal");
}

#[test]
fn waiting_is_known_to_be_harmless_until_something_says_otherwise() {
    let waiting = classify_name("wait_for_text");
    assert_eq!(waiting.class, Other);
    assert_eq!(waiting.confidence, Confidence::Medium);
    assert_eq!(classify_name("confirm_it").confidence, Confidence::Low);
    assert_named(Execute, "wait_and_run");
    assert_named(Read, "get_wait_time");
    assert_described(&[("think", "Runs a shell command.", Execute)]);
}

#[test]
fn confidence_rises_with_agreement_and_falls_with_dispute() {
    let reads = json!({"readOnlyHint": true});
    for (name, description, annotations, expected) in [
        ("get_zone", "Shows a zone.", &Value::Null, Confidence::High),
        ("get_zone", "", &reads, Confidence::High),
        ("get_zone", "", &Value::Null, Confidence::Medium),
        ("drop_zone", "Deletes a zone.", &reads, Confidence::Medium),
        ("get_zone", "Deletes a zone.", &Value::Null, Confidence::Low),
        ("zone_status", "", &Value::Null, Confidence::Low),
        ("frobnicate", "", &reads, Confidence::Low),
    ] {
        let tool = json!({"name": name, "description": description, "annotations": annotations});
        assert_eq!(assess(&tool).confidence, expected, "{tool}");
    }
}

#[test]
fn an_assessment_stored_without_the_later_fields_loads() {
    let stored: Assessment = serde_json::from_str(r#"{"class":"read","evidence":[]}"#).unwrap();
    assert_eq!(stored.confidence, Confidence::Low);
    assert_eq!(stored.reach, Reach::default());
    assert!(!stored.runs_any_code);
}

fn phrase(joint: &'static str) -> impl Strategy<Value = String> {
    let word = prop_oneof![
        "get|list|run|delete|pay|and|or|to|query|sql|status|invoice|not|this|wait|send|manage|,|\\.|returns",
        "\\PC{0,6}",
    ];
    prop::collection::vec(word, 0..8).prop_map(move |words| words.join(joint))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn annotations_never_grant(name in phrase("_"), description in phrase(" "), read_only: Option<bool>, destructive: Option<bool>) {
        let plain = assess(&json!({"name": name, "description": description}));
        let annotations = json!({"readOnlyHint": read_only, "destructiveHint": destructive});
        let annotated = assess(&json!({"name": name, "description": description, "annotations": annotations}));
        prop_assert!(annotated.class >= plain.class);
        prop_assert!(!annotated.evidence.is_empty() && annotated.evidence.iter().all(|line| line.is_ascii()));
    }
}
