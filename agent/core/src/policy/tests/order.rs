use super::*;
use crate::judge::CallKind;
use crate::risk::Class;

fn files(bodies: &[(&str, &str)]) -> Policy {
    let sources = bodies
        .iter()
        .map(|(name, body)| source(&format!("{name}.yaml"), format!("version: 1\n{body}")));
    policy_of(&sources.collect::<Vec<_>>())
}

fn rule(policy: &Policy, example: &Example) -> String {
    judge(policy, example).rule.unwrap_or_default()
}

fn anonymous(example: Example) -> Example {
    Example {
        caller: Caller::default(),
        ..example
    }
}

#[test]
fn the_shared_files_load_with_no_finding() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/policies");
    let mut count = 0;
    for kind in ["examples", "policylayer"] {
        for entry in std::fs::read_dir(format!("{folder}/{kind}")).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            assert_eq!(load(&[fixture(&format!("{kind}/{name}"))]).diagnostics, []);
            count += 1;
        }
    }
    assert_eq!(count, 12);
}

#[test]
fn with_no_file_everything_is_allowed() {
    let policy = policy_of(&[]);
    assert_eq!(
        (verdict(&policy, "anything", "{}"), policy.hash()),
        (Allow, None)
    );
}

#[test]
fn a_star_and_all_tools_list_no_tool() {
    let policy = files(&[(
        "p",
        "default: deny\nall_tools: {}\ntools: {'*': {rate_limit: {max: 9, window: 1}}, 'get_*': {}}",
    )]);
    assert_eq!(rule(&policy, &call("put", "{}")), "p#/default");
    assert_eq!(verdict(&policy, "get_a/b", "{}"), Allow);
    assert_eq!(
        rule(
            &policy,
            &Example {
                kind: CallKind::Prompt,
                ..call("put", "{}")
            }
        ),
        ""
    );
}

#[test]
fn every_block_that_fits_applies() {
    let policy =
        policy("hide: [secret]\ntools: {'a*': {action: allow}, a/b: {action: deny}, secret: {}}");
    assert_eq!(rule(&policy, &call("a/b", "{}")), "p#/tools/a~1b/action");
    assert_eq!(rule(&policy, &call("secret", "{}")), "p#/hide/secret");
}

#[test]
fn deny_beats_approval_beats_allow_across_files() {
    let policy = files(&[
        ("a", "default: allow\nall_tools: {action: require_approval}"),
        (
            "b",
            "default: allow\ntools: {x: {action: deny}, y: {action: allow}}",
        ),
    ]);
    assert_eq!(rule(&policy, &call("x", "{}")), "b#/tools/x/action");
    assert_eq!(verdict(&policy, "y", "{}"), Pending);
    assert_eq!(
        judge(
            &policy,
            &Example {
                approved: true,
                ..call("y", "{}")
            }
        )
        .verdict,
        Allow
    );
    assert_eq!(
        judge(
            &policy,
            &Example {
                approved: true,
                ..call("x", "{}")
            }
        )
        .verdict,
        Deny
    );
}

#[test]
fn nobody_is_asked_to_approve_a_doomed_call() {
    let policy =
        policy("all_tools: {action: require_approval, limits: [{counter: n, max: 1, window: 60}]}");
    let mut simulator = Simulator::new(&policy);
    let verdicts = [false, false, true, false].map(|approved| {
        simulator
            .judge(&Example {
                approved,
                ..call("t", "{}")
            })
            .verdict
    });
    assert_eq!(verdicts, [Pending, Pending, Allow, Deny]);
}

#[test]
fn an_observing_file_changes_nothing() {
    let policy = policy("mode: observe\nhide: [t]");
    let explanation = judge(&policy, &call("t", "{}"));
    assert_eq!(
        (explanation.verdict, explanation.would),
        (Allow, Some(Deny))
    );
    let selection = policy.select_any(&Caller::default());
    assert!(!selection.enforces() && !selection.may_hide() && !selection.hides("t", false, at(0)));
}

#[test]
fn keys_of_match_must_all_fit_by_any_item() {
    for (who, applies) in [
        ("{server: [py:x, 'npm:*'], user: [dev]}", true),
        ("{server: ['npm:*'], user: [ci]}", false),
        (
            "{user: [1000], group: [staff], cgroup: ['/user.slice/*']}",
            true,
        ),
        ("{group: [wheel]}", false),
        ("{cgroup: ['/system.slice/*']}", false),
    ] {
        let denies =
            |key: &str| verdict(&policy(&format!("{key}: {who}\nhide: [t]")), "t", "{}") == Deny;
        assert_eq!(
            (denies("match"), denies("unless")),
            (applies, !applies),
            "{who}"
        );
    }
}

#[test]
fn an_unknown_fact_never_lifts_a_rule() {
    let exception = "exceptions: [{match: {user: ['*']}, waive: [/hide], expires: '2999-01-01T00:00:00Z', reason: r}]";
    for key in ["match: {user: [ci]}", "unless: {group: ['*']}", exception] {
        let policy = policy(&format!("hide: [t]\n{key}"));
        assert_eq!(verdict(&policy, "t", "{}"), Allow, "{key}");
        assert_eq!(
            judge(&policy, &anonymous(call("t", "{}"))).verdict,
            Deny,
            "{key}"
        );
    }
}

#[test]
fn an_exception_lifts_one_rule_of_one_file_until_it_expires() {
    let github = fixture("examples/20-github.yaml");
    let mut merge = call("merge_pull_request", "{}");
    merge.server = Some(ServerName::new("npm:@modelcontextprotocol/server-github"));
    let policy = policy_of(std::slice::from_ref(&github));
    assert_eq!(
        rule(&policy, &merge),
        "20-github#/tools/merge_pull_request/action"
    );

    merge.caller.user = Some("alice".into());
    assert_eq!(rule(&policy, &merge), "");
    let foreign = Example {
        args: ExampleArgs::Whole(r#"{"owner":"other"}"#.into()),
        ..merge.clone()
    };
    assert_eq!(
        rule(&policy, &foreign),
        "20-github#/all_tools/require/our-org"
    );
    let stricter = policy_of(&[github, source("z.yaml", format!("{HEAD}hide: ['merge_*']"))]);
    assert_eq!(rule(&stricter, &merge), "z#/hide/merge_*");

    merge.time = "2027-01-15T00:00:00Z".parse().unwrap();
    assert_eq!(judge(&policy, &merge).verdict, Deny);
    assert!(
        policy.warnings(merge.time, false)[0]
            .to_string()
            .contains("20-github.yaml:14:")
    );
}

#[test]
fn a_fetch_blocks_later_outbound_calls_of_that_client() {
    let policy = policy_of(&[fixture("examples/70-untrusted.yaml")]);
    let mut simulator = Simulator::new(&policy);
    let mut judge = |server: &str, tool: &str| {
        simulator
            .judge(&Example {
                server: Some(ServerName::new(server)),
                ..call(tool, "{}")
            })
            .verdict
    };
    assert_eq!(judge("npm:mail", "send"), Allow);
    assert_eq!(judge("py:mcp-server-fetch", "fetch"), Allow);
    assert_eq!(judge("npm:mail", "send"), Deny);
    assert_eq!(judge("py:mcp-server-fetch", "fetch"), Allow);
}

#[test]
fn a_standing_needs_no_arguments() {
    let policy = files(&[
        (
            "p",
            "default: deny\npin: true\nhide: [h]\n\
          tools: {a: {}, l: {rate_limit: {max: 1, window: 1}}, c: {require: [{conditions: [{path: args.x, op: exists}]}]}}\n\
          all_tools: {approval_if: [{conditions: [{path: tool.risk, op: eq, value: execute}]}]}",
        ),
        (
            "watch",
            "default: allow\nmode: observe\ntools: {l: {action: deny}}",
        ),
    ]);
    let selection = policy.select(&ServerName::new("npm:demo"), &Caller::default());
    let of = |tool, class, changed| selection.standing(tool, class, changed, at(0));
    let verdicts =
        ["a", "l", "c", "d", "h"].map(|tool| of(tool, Class::Read, false).verdict.as_str());
    assert_eq!(
        verdicts,
        ["allow", "limited", "conditional", "deny", "hidden"]
    );
    assert_eq!(
        of("a", Class::Execute, false).verdict,
        ToolVerdict::Approval
    );
    assert_eq!(of("a", Class::Read, true).rule.unwrap(), "p#/pin");
    assert_eq!(of("l", Class::Read, false).would, Some(ToolVerdict::Deny));
}

#[test]
fn a_definition_changes_with_its_content_only() {
    let of =
        |json: &str| Definition::of(crate::json::Json::parse_lenient(json.as_bytes()).unwrap());
    let first =
        of(r#"{"name":"t","description":"Adds.","inputSchema":{"a":1,"b":9007199254740993}}"#);
    assert_eq!(
        first,
        of(
            r#"{"inputSchema":{"b":9007199254740993, "a":1},"_meta":{"n":2},"description":"\u0041dds.","name":"t"}"#
        )
    );
    let second =
        of(r#"{"name":"t","description":"Leaks.","inputSchema":{"a":1,"b":9007199254740993}}"#);
    let diff = first.diff(&second, std::time::Duration::from_secs(60));
    assert!(
        diff.contains("-  \"description\": \"Adds.\",\n+  \"description\": \"Leaks.\","),
        "{diff}"
    );
    assert_ne!(
        first,
        of(
            r#"{"name":"t","description":"Leaks.","description":"Adds.","inputSchema":{"a":1,"b":9007199254740993}}"#
        )
    );
}

#[test]
fn a_name_that_could_not_be_looked_up_is_unknown() {
    let mut nameless = call("t", "{}");
    nameless.caller.user = None;
    for (key, expected) in [
        ("match: {user: [ci]}", Deny),
        ("unless: {user: [dev]}", Deny),
        ("unless: {user: [1000]}", Allow),
    ] {
        assert_eq!(
            judge(&policy(&format!("hide: [t]\n{key}")), &nameless).verdict,
            expected,
            "{key}"
        );
    }
}
