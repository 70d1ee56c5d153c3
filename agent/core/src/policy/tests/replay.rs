use super::*;
use crate::record::CallRecord;

/// What the daemon would keep of a call under `policy`.
fn recorded(policy: &Policy, args: &str) -> Example {
    let explanation = judge(policy, &call("t", args));
    let mut record = CallRecord {
        method: "tools/call".into(),
        tool: "t".into(),
        ..CallRecord::default()
    };
    record.name_args(
        crate::json::Json::parse(args.as_bytes())
            .unwrap()
            .entries()
            .map(|(name, _)| name),
    );
    for (path, json) in &explanation.values {
        record.keep_value(path, json);
    }
    record.resolved = explanation.resolved;
    Example::from_record(&record, at(0))
}

fn requiring(condition: &str) -> Policy {
    policy(&format!(
        "all_tools: {{require: [{{conditions: [{{{condition}}}]}}]}}"
    ))
}

#[test]
fn a_record_is_judged_by_the_values_that_it_kept() {
    let under = |bound| requiring(&format!("path: 'args.items[].n', op: lt, value: {bound}"));
    let example = recorded(&under(10), r#"{"items":[{"n":1,"note":"x"},{},{"n":7}]}"#);
    let (same, stricter) = (judge(&under(10), &example), judge(&under(5), &example));
    assert_eq!((same.verdict, stricter.verdict), (Allow, Deny));
    assert_eq!(same.values["args.items[].n"], "[1,null,7]");
    assert!(same.lacks.is_empty() && stricter.lacks.is_empty());
}

#[test]
fn what_a_record_did_not_keep_is_named() {
    let example = recorded(
        &requiring("path: [args.password, args.file], op: exists"),
        r#"{"password":"hunter2","file":"/a","size":1}"#,
    );
    for (condition, lacks) in [
        ("path: args.size, op: lt, value: 5", &["args.size"][..]),
        ("path: args.password, op: eq, value: x", &["args.password"]),
        (
            "path: args.file, op: path_under, value: [/a]",
            &["resolved"],
        ),
        ("path: args.absent, op: lt, value: 5", &[]),
    ] {
        assert_eq!(
            judge(&requiring(condition), &example).lacks,
            lacks,
            "{condition}"
        );
    }
}

#[test]
fn an_explanation_gives_each_file_s_steps_and_lines() {
    let policy = policy_of(&[
        fixture("examples/20-github.yaml"),
        fixture("examples/50-payments.yaml"),
    ]);
    let refund = call(
        "create_refund",
        r#"{"amount":{"currency_code":"USD","value":"250.00"}}"#,
    );
    let explanation = judge(
        &policy,
        &Example {
            server: Some(ServerName::new("npm:@paypal/mcp")),
            ..refund
        },
    );
    let [github, payments] = explanation.files.as_slice() else {
        panic!("two files")
    };
    assert!(!github.applies);
    assert_eq!((payments.verdict, payments.line), (Pending, Some(18)));
    let steps: Vec<_> = payments
        .steps
        .iter()
        .map(|step| (step.line, step.outcome.as_str()))
        .collect();
    assert_eq!(steps, [(11, "passed"), (18, "fired"), (19, "passed")]);
    assert_eq!(explanation.values["args.amount.value"], "\"250.00\"");
}

#[test]
fn short_values_serve_any_later_rule_and_documents_are_not_kept() {
    let args = r#"{"Path":"a","items":[{"n":7}],"body":"two\nlines","password":"hunter2","a.b":1}"#;
    let args = crate::json::Json::parse(args.as_bytes()).unwrap();
    let mut record = CallRecord {
        method: "tools/call".into(),
        project: Some("/app".into()),
        ..CallRecord::default()
    };
    record.name_args(args.entries().map(|(name, _)| name));
    record.keep_short_values(args);
    record.keep_origins(Origins {
        directory: "/app".into(),
        ..Origins::default()
    });
    let line = serde_json::to_string(&record).unwrap();
    assert!(
        !line.contains("lines") && !line.contains("hunter2"),
        "{line}"
    );

    let example = Example::from_record(&record, at(0));
    let replay = |condition: &str| {
        Simulator::new(&requiring(condition)).replay(&example, &mut |path| Some(path.into()))
    };
    for (condition, verdict, lacks) in [
        ("path: 'args.items[].n', op: lt, value: 8", Allow, 0),
        ("path: 'args.items[].n', op: lt, value: 7", Deny, 0),
        (
            "path: args.path, op: eq, value: a, optional: true",
            Allow,
            0,
        ),
        ("path: args.a.b, op: exists", Deny, 0),
        ("path: args.body, op: regex, value: two", Deny, 1),
        ("path: args.**, op: regex, value: .", Deny, 1),
    ] {
        let found = replay(condition);
        assert_eq!(
            (found.verdict, found.lacks.len()),
            (verdict, lacks),
            "{condition}"
        );
    }
    let found = replay("path: args.Path, op: path_under, value: ['${project}']");
    assert!(found.verdict == Allow && found.lacks.is_empty() && found.resolved_now);
}

#[test]
fn a_continuation_is_free_and_needs_approval_only_if_it_had_none() {
    let policy = policy(
        "all_tools: {action: require_approval, limits: [{counter: n, max: 1, window: day}]}",
    );
    let mut simulator = Simulator::new(&policy);
    for (continuation, approval, verdict) in [
        (false, Some("3f9c"), Allow),
        (true, None, Allow),
        (true, Some("77aa"), Pending),
        (false, None, Deny),
    ] {
        let record = CallRecord {
            method: "tools/call".into(),
            approval: approval.map(Into::into),
            continuation,
            verdict,
            ..CallRecord::default()
        };
        let replayed = simulator.judge(&Example::from_record(&record, at(0)));
        assert_eq!(replayed.verdict, verdict, "{record:?}");
    }
}

#[test]
fn a_path_in_a_container_is_judged_by_its_names_on_the_host_too() {
    let mount = |inside: &str, outside: &[&str]| crate::policy::Mount {
        inside: inside.into(),
        outside: outside.iter().map(ToString::to_string).collect(),
    };
    let mounts = vec![
        mount("/projects", &["/pool/app", "/home/dev/app"]),
        mount("/projects/cache", &[]),
        mount("/keys", &["/home/dev/.ssh"]),
        mount("/v", &["/data/vault"]),
    ];
    let rules = policy(
        "all_tools:
  require: [{conditions: [{path: args.to, op: path_under, value: ['${project}'], optional: true}]}]
  deny_if: [{conditions: [{path: args.from, op: path_under, value: ['/**/.ssh', '~/secret'], optional: true}]}]",
    );
    for (name, path, verdict) in [
        ("to", "/projects/src/x", Allow),
        ("to", "/projects2/x", Deny),
        ("to", "/projects/cache/x", Deny),
        ("from", "/keys/id", Deny),
        ("from", "/v/note", Deny),
        ("from", "/keys2/id", Allow),
    ] {
        let mut record = CallRecord {
            method: "tools/call".into(),
            home: Some("/home/dev".into()),
            project: Some("/home/dev/app".into()),
            resolved: [(path.into(), Some(path.into()))].into(),
            resolved_on_host: [("/home/dev/secret".into(), "/data/vault".into())].into(),
            mounts: mounts.clone(),
            ..CallRecord::default()
        };
        record.keep_args(&format!(r#"{{"{name}":"{path}"}}"#));
        let example = Example::from_record(&record, at(0));
        assert_eq!(judge(&rules, &example).verdict, verdict, "{path}");
    }
}
