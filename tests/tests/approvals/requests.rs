use std::sync::{Barrier, Mutex};

use mcpfence_tests::*;

use crate::{POLICY, pending};

#[test]
fn with_real_clients_an_approved_call_runs_once() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .policy(&POLICY.replace("pay", "write_file"))
        .start();
    let folder = sandbox.shared_dir("files");
    let server = sandbox.node_server("mcp-server-filesystem", &[folder.to_str().unwrap()]);
    for sdk in [Sdk::TypeScript2, Sdk::Python2] {
        let file = folder.join(format!("{sdk:?}"));
        let mut client = sandbox.user(USER_A).sdk(sdk, &server);
        let mut write =
            |content| client.call("write_file", json!({"path": file, "content": content}));

        let id = pending(write("agreed"));
        assert_eq!(pending(write("agreed")), id);
        daemon.cli_as(USER_APPROVER, &["approve", &id]).success();
        assert_ne!(pending(write("something else")), id);
        assert!(!file.exists());

        write("agreed").allowed();
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "agreed");
        assert_ne!(pending(write("agreed")), id);
    }
    let decision = &daemon.trail().records("approval")[0];
    assert_eq!(
        [&decision["state"], &decision["by"], &decision["user"]],
        ["approved", "approver", "user-a"]
    );
}

#[test]
fn an_approval_is_for_one_user_server_and_tool() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .policy(&POLICY.replace("pay", "'pay*'"))
        .start();
    let (server, user) = (sandbox.fixture(), sandbox.user(USER_A));
    let id = pending(
        user.connect(&server)
            .call("pay", json!({"to": "x", "sum": 1})),
    );
    daemon.cli(&["approve", &id]).success();

    let reordered = json!({"sum": 1, "to": "x"});
    pending(
        sandbox
            .user(USER_B)
            .connect(&server)
            .call("pay", reordered.clone()),
    );
    pending(
        user.connect(&sandbox.named_fixture("other"))
            .call("pay", reordered.clone()),
    );
    pending(user.connect(&server).call("pay_twice", reordered.clone()));
    user.connect(&server).call("pay", reordered).allowed();
    assert_eq!(
        daemon.trail().records("call").pop().unwrap()["approval"],
        id
    );
}

#[test]
fn only_root_or_another_user_in_every_file_s_approvers_decides() {
    let sandbox = Sandbox::new();
    let auditors = POLICY
        .replace("[approvers]", "[mcpfence]")
        .replace("pay", "both");
    let daemon = sandbox
        .daemon()
        .policy(&POLICY.replace("pay", "'*'"))
        .policy_named("second.yaml", auditors)
        .start();
    let server = sandbox.fixture();
    let ask = |user, tool| pending(sandbox.user(user).connect(&server).call(tool, json!({})));
    let approves = |user, id: &str| daemon.cli_as(user, &["approve", id]).code == 0;
    let sees = |user| daemon.cli_as(user, &["approvals", "--json"]).rows().len();

    let id = ask(USER_A, "pay");
    assert_eq!([USER_A, USER_B, USER_APPROVER].map(sees), [1, 0, 1]);
    assert_eq!(
        [USER_A, USER_B, USER_AUDITOR, USER_APPROVER].map(|user| approves(user, &id)),
        [false, false, false, true]
    );

    let own = ask(USER_APPROVER, "pay");
    assert!(
        daemon
            .cli_as(USER_APPROVER, &["approve", &own])
            .stderr
            .contains("your own call")
    );
    assert_eq!(ask(USER_APPROVER, "pay"), own);

    let id = ask(USER_A, "both");
    assert_eq!(
        [USER_APPROVER, USER_AUDITOR, ROOT].map(|user| approves(user, &id)),
        [false, false, true]
    );
}

#[test]
fn of_two_retries_at_once_one_runs() {
    let sandbox = Sandbox::new();
    // A rule on a path sends each call to a thread of its own, so that they really race.
    let racing =
        "all_tools: {require: [{conditions: [{path: args.path, op: path_under, value: [/]}]}]}";
    let daemon = sandbox
        .daemon()
        .policy(&format!("{POLICY}{racing}"))
        .start();
    let server = sandbox.fixture();
    let sessions = [0, 1].map(|_| Mutex::new(sandbox.user(USER_A).connect(&server).initialize()));
    let pay = |session: usize| {
        sessions[session]
            .lock()
            .unwrap()
            .call("pay", json!({"path": "/"}))
    };
    let together = Barrier::new(2);
    for round in 1..=200 {
        let route = format!("/v1/approvals/{}/approve", pending(pay(0)));
        assert_eq!(daemon.http("POST", &route, "").unwrap().0, 200);
        parallel(2, |session| {
            together.wait();
            pay(session)
        });
        assert_eq!(server.calls_of("pay"), round);
    }
}

#[test]
fn requests_and_approvals_expire() {
    let sandbox = Sandbox::new();
    let server = sandbox.fixture();
    for (setting, is_approved) in [
        ("approval_wait_seconds", false),
        ("approval_valid_seconds", true),
    ] {
        let mut daemon = sandbox
            .daemon()
            .policy(POLICY)
            .config(&format!("[judge]\n{setting} = 1"))
            .start();
        let mut session = sandbox.user(USER_A).connect(&server);
        let id = pending(session.call("pay", json!({})));
        if is_approved {
            daemon.cli(&["approve", &id]).success();
        }
        let last = daemon
            .trail()
            .wait_for("approval", 1 + usize::from(is_approved))
            .pop()
            .unwrap();
        assert_eq!([&last["approval"], &last["state"]], [&id, "expired"]);
        assert_ne!(daemon.cli(&["approve", &id]).code, 0);
        assert_ne!(pending(session.call("pay", json!({}))), id);
        session.finish();
        daemon.stop();
    }
    assert_eq!(server.calls_of("pay"), 0);
}

#[test]
fn a_request_its_approval_and_its_use_each_survive_a_crash() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(POLICY).start();
    let server = sandbox.fixture();
    let pay = || {
        sandbox
            .user(USER_A)
            .connect(&server)
            .call("pay", json!({"memo": "for the roof"}))
    };
    let crash = |daemon: &mut Daemon| {
        daemon.kill();
        daemon.start();
    };

    let id = pending(pay());
    crash(&mut daemon);
    assert_eq!(daemon.cli(&["approvals", "--json"]).rows()[0]["id"], id);
    daemon.cli_as(USER_APPROVER, &["approve", &id]).success();
    crash(&mut daemon);
    pay().allowed();
    crash(&mut daemon);
    assert_ne!(pending(pay()), id);
}

#[test]
fn the_arguments_leave_the_disk_with_their_request() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    let file = daemon.setup.state_dir.join("judge/approvals.log");
    let is_stored = || {
        std::fs::read_to_string(&file)
            .unwrap()
            .contains("for the roof")
    };

    daemon
        .cli(&[
            "approve",
            &pending(session.call("pay", json!({"memo": "for the roof"}))),
        ])
        .success();
    assert!(is_stored());
    assert_ne!(run(sandbox.user(USER_A).command("cat").arg(&file)).code, 0);
    session
        .call("pay", json!({"memo": "for the roof"}))
        .allowed();
    wait_until("the arguments to be removed", || !is_stored());
}

#[test]
fn a_rejection_tells_the_model_not_to_retry_and_withdraws_an_approval() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    let id = pending(session.call("pay", json!({})));
    daemon.cli(&["approve", &id]).success();
    daemon
        .cli_as(USER_APPROVER, &["reject", &id, "--note", "wrong account"])
        .success();

    let reply = session.call("pay", json!({})).denied();
    assert!(reply.text().contains("wrong account") && reply.text().ends_with("Do not retry."));
    assert_ne!(daemon.cli(&["approve", &id]).code, 0);
}

#[test]
fn limits_come_before_the_request_and_spare_the_approval() {
    let sandbox = Sandbox::new();
    let limited =
        |max| format!("{POLICY}all_tools: {{limits: [{{counter: n, max: {max}, window: day}}]}}");
    let daemon = sandbox.daemon().policy(&limited(1)).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    daemon
        .cli(&["approve", &pending(session.call("pay", json!({})))])
        .success();
    session.call("other", json!({})).allowed();

    for arguments in [json!({}), json!({"new": true})] {
        assert!(
            session
                .call("pay", arguments)
                .denied()
                .text()
                .contains("limits/n")
        );
    }
    assert_eq!(daemon.status()["approvals_pending"], 0);
    daemon.write_policy("policy.yaml", &limited(2));
    daemon.cli(&["policy", "reload"]).success();
    session.call("pay", json!({})).allowed();
}

/// A call to which the server answers that it needs another round.
fn round_of(tool: &str, is_retry: bool) -> Value {
    let asks = json!({"reply_with": {"resultType": "input_required", "requestState": "s"}});
    let mut request = modern(call(1, tool, asks));
    if is_retry {
        request["params"]["requestState"] = json!("s");
    }
    request
}

#[test]
fn a_continuation_is_asked_about_again_once_its_approver_no_longer_counts() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    let mut send = |is_retry| session.exchange(&round_of("pay", is_retry));
    daemon
        .cli_as(USER_APPROVER, &["approve", &pending(send(false))])
        .success();
    send(false).allowed();
    send(true).allowed();

    daemon.write_policy("policy.yaml", &POLICY.replace("[approvers]", "[mcpfence]"));
    daemon.cli(&["policy", "reload"]).success();
    pending(send(true));
}

#[test]
fn a_continuation_needs_approval_only_if_its_first_round_had_none() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    let mut send = |tool, is_retry| session.exchange(&round_of(tool, is_retry));
    daemon
        .cli(&["approve", &pending(send("pay", false))])
        .success();
    send("pay", false).allowed();
    send("pay", true).allowed();

    send("ship", false).allowed();
    daemon.write_policy("policy.yaml", &POLICY.replace("pay", "ship"));
    daemon.cli(&["policy", "reload"]).success();
    pending(send("ship", true));
    let replayed = ["pay", "ship"].map(|tool| {
        sandbox.write("tried.yaml", POLICY.replace("pay", tool));
        let rows = daemon
            .cli(&["policy", "replay", "tried.yaml", "--json"])
            .exits(1)
            .rows();
        let own = rows.iter().filter(|row| row["tool"] == tool);
        Vec::from_iter(own.map(|row| json!([row["recorded"], row["verdict"], row["calls"]])))
    });
    // Both continuations replay as they were judged. Only the round before the reload differs.
    assert_eq!(replayed, [vec![], vec![json!(["allow", "pending", 1])]]);
}

#[test]
fn a_subscription_needs_one_approval_for_each_resource() {
    let sandbox = Sandbox::new();
    let policy = format!("{POLICY}resources: {{action: require_approval}}");
    let daemon = sandbox.daemon().policy(&policy).start();
    let server = sandbox.fixture();
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    let mut uris = Vec::from_iter((0..8).map(|number| format!("docs:{number}")));
    uris.insert(1, "docs:0".into());
    let params = json!({"notifications": {"resourceSubscriptions": uris}});

    let mut listen = || session.request("subscriptions/listen", params.clone());

    for number in 0..8 {
        let reply = listen();
        let request = daemon.cli(&["approvals", "--json"]).rows().pop().unwrap();
        let id = request["id"].as_str().unwrap();
        assert!(reply.text().contains(id), "{reply:?}");
        assert_eq!(request["tool"], format!("docs:{number}"));
        daemon.cli(&["approve", id]).success();
    }
    assert!(!server.received_text().contains("docs:"));
    listen();
    assert!(server.received_text().contains("docs:7"));

    assert_eq!(daemon.cli(&["approvals", "--json"]).rows().len(), 0);
    assert!(listen().text().contains("until approved"));
}

#[test]
fn an_approved_resource_is_read_whatever_its_progress_token() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .policy(&format!("{POLICY}resources: {{action: require_approval}}"))
        .start();
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    let mut read = |token| {
        session.request(
            "resources/read",
            json!({"uri": "docs:plan", "_meta": {"progressToken": token}}),
        )
    };
    assert!(!read(1).is_allowed());
    let request = &daemon.cli(&["approvals", "--json"]).rows()[0];
    daemon
        .cli(&["approve", request["id"].as_str().unwrap()])
        .success();
    read(2).allowed();
}
