//! Approvals from another machine, through a store that anyone may write to.

use mcpfence_tests::*;

use crate::PATIENT;
use crate::key::Key;
use crate::store::{Store, URL};

const POLICY: &str = "
version: 1
default: allow
approvers: [security]
inspect: {patterns: {ticket: 'TKT-[0-9]{6}'}}
tools: {deploy: {action: require_approval}}
";

struct Scene {
    daemon: Daemon,
    session: Session,
    lead: Key,
    store: Option<Store>,
    sandbox: Sandbox,
}

impl Scene {
    /// `others` are further approvers' settings, by name.
    fn new(others: &[(&str, &str)]) -> (Self, Vec<Key>) {
        let sandbox = Sandbox::new();
        let store = Some(Store::start(&sandbox, &[]));
        let lead = Key::new(&sandbox, "lead");
        let entry = |name: &str, key: &Key, rest: &str| {
            format!("{{name = '{name}', key = '{}'{rest}}}", key.public)
        };
        let mut entries = vec![entry("lead", &lead, "")];
        let mut keys = Vec::new();
        for (name, rest) in others {
            let key = Key::new(&sandbox, name);
            entries.push(entry(name, &key, rest));
            keys.push(key);
        }
        let settings = format!(
            "{PATIENT}\nfleet_store = '{URL}'\nfleet_approvers = [{}]",
            entries.join(", ")
        );
        let daemon = sandbox.daemon().policy(POLICY).config(&settings).start();
        let session = sandbox
            .user(USER_A)
            .connect(&sandbox.fixture())
            .initialize();
        (
            Self {
                daemon,
                session,
                lead,
                store,
                sandbox,
            },
            keys,
        )
    }

    fn list(&self, args: &[&str]) -> Finished {
        let mut command = self.sandbox.outside(USER_APPROVER).command("mcpfence");
        run(command
            .args(["approvals", "--fleet"])
            .args(args)
            .env("MCPFENCE_FLEET_STORE", URL))
    }

    /// Makes a call that must wait, and gives its fleet id.
    fn ask(&mut self, arguments: Value) -> String {
        self.session.call("deploy", arguments).denied();
        let call = self.daemon.trail().records("call").pop().unwrap();
        wait_for("the request in the store", || {
            let rows = self.list(&["--json"]).success().rows();
            let row = rows.iter().find(|it| it["id"] == call["approval"])?;
            Some(row["fleet_id"].as_str()?.to_owned())
        })
    }

    fn redis(&self, args: &[&str]) -> String {
        let mut command = self.sandbox.outside(USER_B).command("redis-cli");
        run(command.args(args))
            .success()
            .stdout
            .trim_end()
            .to_owned()
    }

    /// Leaves a decision as anyone with the store's password could, and gives the host's answer.
    fn plant(&self, id: &str, decision: &str) -> String {
        let receipt = format!("mcpfence:1:receipt:{id}");
        self.redis(&["DEL", &receipt]);
        self.redis(&["SET", &format!("mcpfence:1:decision:{id}"), decision]);
        wait_for("a receipt", || {
            Some(self.redis(&["GET", &receipt])).filter(|it| !it.is_empty())
        })
    }
}

fn decide(key: &Key, verb: &str, id: &str) -> Finished {
    key.run(&[
        verb,
        "--fleet",
        id,
        "--fleet-store",
        URL,
        "--note",
        "as planned",
    ])
}

fn decision(key: &Key, id: &str, time: &str) -> String {
    let text = json!({"mcpfence_decision_on": id, "state": "approved", "time": time}).to_string();
    json!({"signature": key.sign_text(&text), "text": text}).to_string()
}

#[test]
fn an_approver_sees_the_call_with_secrets_masked_and_lets_it_pass_once() {
    let (mut scene, _) = Scene::new(&[]);
    let long = "x".repeat(5000) + "END";
    let arguments = json!({"to": "prod\u{1b}[2J", "password": "hunter2", "text": format!("use {SECRET}"), "long": long});
    let id = scene.ask(arguments.clone());
    let stored = scene.redis(&["GET", &format!("mcpfence:1:request:{id}")]);
    for secret in ["hunter2", SECRET] {
        assert!(!stored.contains(secret), "{secret} is in the store");
    }
    assert!(scene.list(&[]).success().stdout.contains(&id));
    let shown = scene.list(&[&id[..12]]).success().stdout;
    assert!(
        shown.contains(&long) && shown.contains("Parts are masked") && !shown.contains('\u{1b}')
    );

    assert!(
        decide(&scene.lead, "approve", &id[..12])
            .exits(2)
            .stderr
            .contains("give the whole id")
    );
    decide(&scene.lead, "approve", &id).success();
    scene
        .session
        .call("deploy", json!({"to": "other"}))
        .denied();
    scene.session.call("deploy", arguments.clone()).allowed();
    let record = &scene.daemon.trail().records("approval")[0];
    assert_eq!(record["by"], "lead");
    assert_eq!(record["by_key"], scene.lead.public);
    assert_eq!(record["note"], "as planned");

    let again = scene.ask(arguments.clone());
    decide(&scene.lead, "reject", &again).success();
    assert!(
        scene
            .session
            .call("deploy", arguments)
            .denied()
            .text()
            .contains("rejected this call: as planned")
    );
    assert_eq!(scene.list(&["--json"]).rows().len(), 1);
}

#[test]
fn write_access_to_the_store_approves_nothing() {
    const LATER: &str = "2099-01-01T00:00:00Z";
    let (mut scene, _) = Scene::new(&[]);
    let stranger = Key::new(&scene.sandbox, "stranger");
    let arguments = json!({"to": "prod"});
    let used = scene.ask(arguments.clone());
    let genuine = decision(&scene.lead, &used, LATER);
    scene.plant(&used, &genuine);
    scene.session.call("deploy", arguments.clone()).allowed();

    let id = scene.ask(arguments.clone());
    let forgeries = [
        ("approved".to_owned(), "not a signed decision"),
        (genuine.clone(), "for another request"),
        (genuine.replace(&used, &id), "does not fit its content"),
        (decision(&stranger, &id, LATER), "not in the settings"),
        (
            decision(&scene.lead, &id, "2020-01-01T00:00:00Z"),
            "too long before",
        ),
    ];
    for (forgery, why) in &forgeries {
        assert!(scene.plant(&id, forgery).contains(why), "{why}");
        scene.session.call("deploy", arguments.clone()).denied();
    }
    assert!(
        scene
            .daemon
            .get("/v1/metrics")
            .contains("mcpfence_fleet_refused_decisions_total 5\n")
    );

    // Nor can the approver be shown one call, and sign for another. The host would mend the entry.
    scene.daemon.while_stopped(|| {
        let key = format!("mcpfence:1:request:{id}");
        let harmless = scene.redis(&["GET", &key]).replace("prod", "test");
        scene.redis(&["SET", &key, &harmless]);
        let listed = scene.list(&["--json"]);
        assert!(listed.stdout.is_empty() && listed.stderr.contains("left out 1 request"));
        assert!(
            decide(&scene.lead, "approve", &id)
                .exits(2)
                .stderr
                .contains("someone has changed")
        );
    });
    assert_eq!(scene.daemon.trail().records("approval").len(), 1);
}

#[test]
fn an_approver_needs_the_policy_s_group_and_cannot_decide_on_their_own_call() {
    let (mut scene, keys) = Scene::new(&[
        (USER_A.name, ""),
        ("intern", ", groups = ['interns']"),
        ("officer", ", groups = ['security']"),
    ]);
    let id = scene.ask(json!({}));
    assert!(
        decide(&keys[0], "approve", &id)
            .exits(2)
            .stderr
            .contains("your own call")
    );
    assert!(
        decide(&keys[1], "approve", &id)
            .exits(2)
            .stderr
            .contains("a member of the policy's")
    );
    scene.session.call("deploy", json!({})).denied();
    decide(&keys[2], "approve", &id).success();
    scene.daemon.restart();
    scene.session.call("deploy", json!({})).allowed();
}

#[test]
fn a_request_outlasts_the_store_and_leaves_it_once_it_is_decided_on_the_host() {
    let (mut scene, _) = Scene::new(&[]);
    scene.store = None;
    scene.session.call("deploy", json!({})).denied();
    wait_until("the problem", || {
        scene.daemon.status()["fleet"]["error"].is_string()
    });
    assert!(scene.list(&[]).exits(2).stderr.contains("does not answer"));
    scene.store = Some(Store::start(&scene.sandbox, &[]));
    let id = scene.ask(json!({}));
    scene.daemon.cli(&["approve", &id[..12]]).success();
    wait_until("the request to leave", || {
        scene.list(&["--json"]).stdout.is_empty()
    });
    scene.daemon.cli(&["status"]).success();
}

#[test]
fn a_call_that_fits_the_policy_s_own_pattern_shows_no_argument_whatever_becomes_of_the_policy() {
    let (mut scene, _) = Scene::new(&[]);
    scene.store = None;
    let arguments = json!({"to": "prod", "ticket": "TKT-123456"});
    scene.session.call("deploy", arguments.clone()).denied();
    scene
        .daemon
        .write_policy("policy.yaml", &POLICY.replace("TKT", "OTHER"));
    scene.daemon.restart();
    scene.store = Some(Store::start(&scene.sandbox, &[]));
    let id = scene.ask(arguments);
    let stored = scene.redis(&["GET", &format!("mcpfence:1:request:{id}")]);
    assert!(
        stored.contains("deploy") && !stored.contains("123456"),
        "{stored}"
    );
}

#[test]
fn the_store_can_neither_fake_a_receipt_nor_stop_other_decisions_with_a_wrong_key() {
    let (mut scene, _) = Scene::new(&[]);
    let id = scene.ask(json!({}));
    let decision_key = format!("mcpfence:1:decision:{id}");
    let receipt_key = format!("mcpfence:1:receipt:{id}");
    scene.redis(&["HSET", &decision_key, "a", "b"]);
    wait_until("the key to be refused", || {
        scene.redis(&["GET", &receipt_key]).contains("WRONGTYPE")
    });

    // In place of the host, which must not follow the decision meanwhile.
    scene.daemon.kill();
    scene.redis(&["PERSIST", &format!("mcpfence:1:request:{id}")]);
    let lead = &scene.lead;
    std::thread::scope(|threads| {
        let rejecting = threads.spawn(|| decide(lead, "reject", &id));
        wait_until("the decision", || {
            scene.redis(&["GET", &decision_key]).contains("rejected")
        });
        scene.redis(&["SET", &receipt_key, "followed"]);
        assert!(
            rejecting
                .join()
                .unwrap()
                .exits(2)
                .stderr
                .contains("the store says")
        );
    });
}
