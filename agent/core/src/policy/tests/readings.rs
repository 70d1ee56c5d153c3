//! Values that a server may read in more than one way.

use proptest::prelude::*;
use serde_json::json;

use super::conditions::{passes, truth_of};
use super::*;
use crate::judge::CallKind;

const IN_PROJECT: &str = "{path: args.x, op: path_under, value: ['${project}']}";

fn started_in(directory: &str, folders: &[&str]) -> Origins {
    Origins {
        directory: directory.into(),
        home: Some("/home/dev".into()),
        folders: folders.iter().map(|folder| (*folder).into()).collect(),
        variables: Some(vec!["npm_config_userconfig".into()]),
        ..Origins::default()
    }
}

fn with(origins: &Origins, path: &str) -> Example {
    Example {
        origins: Some(origins.clone()),
        ..call("t", &json!({"x": path}).to_string())
    }
}

#[track_caller]
fn check(condition: &str, origins: &Origins, cases: &[(&str, &[&str])]) {
    for (expected, paths) in cases {
        for path in *paths {
            let found = truth_of(condition, &with(origins, path));
            assert_eq!(found, *expected, "{path}");
        }
    }
}

#[test]
fn a_path_is_decided_when_every_reading_agrees() {
    check(
        IN_PROJECT,
        &started_in("/home/dev/app", &["/home/dev/app/docs"]),
        &[
            (
                "true",
                &[
                    ".",
                    "src/a.py",
                    "./a:b",
                    "a/../b",
                    "~/app",
                    "/home/dev/x/../app",
                ],
            ),
            ("false", &["../../x", "~", "~/app2", "/home/dev/app/.."]),
            (
                "unknown",
                &["../x", "~/../x/../dev/x", "~root/x", " a", "-o/etc/x", ""],
            ),
            ("unknown", &["file:///etc/passwd", "C:/x", "HEAD:.env"]),
        ],
    );
}

#[test]
fn a_dollar_is_literal_unless_a_variable_may_have_that_name() {
    check(
        IN_PROJECT,
        &started_in("/home/dev/app", &[]),
        &[
            (
                "true",
                &["routes/$id.tsx", "/home/dev/app/($lang).$.tsx", "A$1.class"],
            ),
            (
                "unknown",
                &["$HOME/x", "a/${x}", "a/$(x)", "./$npm_config_userconfig"],
            ),
            // An unset variable leaves `/etc`, and `../x`.
            ("unknown", &["$x/etc", ".$x./x"]),
        ],
    );
}

#[test]
fn a_server_that_keeps_to_its_folders_opens_nothing_else_from_its_directory() {
    let mut origins = started_in("/home/dev", &["/home/dev/app"]);
    check(IN_PROJECT, &origins, &[("unknown", &["src/a.py"])]);
    origins.confined = true;
    check(IN_PROJECT, &origins, &[("true", &["src/a.py", "."])]);
    let in_git = "{path: args.x, op: path_under, value: ['${project}/.git']}";
    check(in_git, &origins, &[("unknown", &["app/.git/config"])]);
}

#[test]
fn a_tilde_is_also_a_name_where_one_exists() {
    let mut origins = started_in("/srv", &[]);
    check(IN_PROJECT, &origins, &[("true", &["~/app"])]);
    origins.holds_tilde = true;
    check(IN_PROJECT, &origins, &[("unknown", &["~/app"])]);
}

#[test]
fn dots_after_a_link_are_read_both_ways() {
    let mut example = call("t", r#"{"x":"/home/dev/app/out/../x"}"#);
    example.resolved = [("/home/dev/app/out/../x".into(), Some("/etc/x".into()))].into();
    assert!(!passes(IN_PROJECT, &example)[0]);
}

#[test]
fn behind_a_bridge_only_an_absolute_path_is_known() {
    let mut example = with(&started_in("/home/dev/app", &[]), "a");
    example.server = Some(ServerName::new("url:mcp.example.org"));
    assert_eq!(truth_of(IN_PROJECT, &example), "unknown");
}

#[test]
fn a_forbidden_name_is_so_in_every_unicode_spelling() {
    let spellings = [
        ("Geh\u{e4}lter", "Geha\u{308}lter"),
        ("Geha\u{308}lter", "Geh\u{e4}lter"),
        ("Keys", "\u{212a}eys"),
    ];
    for (written, sent) in spellings {
        let example = call("t", &json!({"x": format!("/a/{sent}/b")}).to_string());
        for test in [
            format!("op: path_under, value: ['/a/{written}']"),
            format!("op: path_under, value: ['/**/{written}']"),
            format!("op: regex, value: '/{written}/'"),
            format!("op: contains, value: '{written}'"),
            format!("op: eq, value: '/a/{written}/b'"),
        ] {
            assert!(
                !passes(&format!("{{path: args.x, {test}}}"), &example)[1],
                "{test}"
            );
        }
        let not_it = format!("{{path: args.x, op: neq, value: '/a/{written}/b'}}");
        assert!(!passes(&not_it, &example)[0]);
        let allowed = format!("{{path: args.x, op: path_under, value: ['/a/{written}']}}");
        assert!(!passes(&allowed, &example)[0], "it may be another folder");
    }
}

#[test]
fn a_uri_is_judged_as_servers_normalise_it() {
    let allows = |rule: &str, test: &str, uri: &str| {
        let policy = policy(&format!(
            "resources: {{{rule}: [{{conditions: [{{path: args.uri, {test}}}]}}]}}"
        ));
        let example = Example {
            kind: CallKind::Resource,
            ..call(uri, &json!({"uri": uri}).to_string())
        };
        judge(&policy, &example).verdict == Allow
    };
    let rules = [
        ("require", "op: regex, value: '^docs://site/public/'"),
        ("deny_if", "op: regex, value: '^docs://site/staff/'"),
        ("deny_if", "op: contains, value: 'docs://site/staff/'"),
        ("deny_if", "op: eq, value: 'docs://site/staff/a'"),
        ("require", "op: not_in, value: ['docs://site/staff/a']"),
    ];
    for (rule, test) in rules {
        for rest in ["a", "a%20b", "x/../a", "Gehälter", "v1..v2"] {
            assert!(
                allows(rule, test, &format!("docs://site/public/{rest}")),
                "{test} {rest}"
            );
        }
        for uri in [
            "docs://site/public/../staff/a",
            "docs://site/public/%2e%2E/staff/a",
            "docs://site/public/.\t./staff/a",
            "docs://site/public/..%2fstaff/a",
            "docs://site/./staff/a",
            "docs://site/%73taff/a",
            "DOCS://site/staff/a",
            " docs://site/staff/a",
        ] {
            assert!(!allows(rule, test, uri), "{test} {uri}");
        }
    }
}

#[test]
fn so_is_a_url_in_an_argument_and_no_other_text() {
    let starts = |start: &str| format!("{{path: args.x, op: regex, value: '^{start}'}}");
    let example = |text: &str| call("t", &json!({"x": text}).to_string());
    let climbing = example("https://git.test/ours/../theirs");
    assert!(!passes(&starts("https://git.test/ours/"), &climbing)[0]);
    assert!(
        !passes(
            &starts("https://git.test/"),
            &example("HTTPS://Git.Test:443/a")
        )[1]
    );
    assert!(!passes(&starts("https://a/admin"), &example("https://a/%61dmin"))[1]);
    assert_eq!(
        truth_of(&starts(".* "), &example("https://a/b%20c")),
        "false"
    );
    assert_eq!(
        truth_of(&starts(".*%"), &example("https://a/b is good")),
        "false"
    );
    assert_eq!(truth_of(&starts("fix:"), &example("Fix: a/../b")), "false");
}

#[test]
fn a_denial_and_its_explanation_say_why_a_value_is_unknown() {
    let policy = policy(
        "all_tools: {deny_if: [{on_deny: That is a key., conditions: [{path: args.x, op: path_under, value: [/a/keys]}]}]}",
    );
    let origins = started_in("/a", &["/b"]);
    assert_eq!(
        judge(&policy, &with(&origins, "/a/keys")).reason.unwrap(),
        "That is a key."
    );
    for (example, why) in [
        (with(&origins, "keys"), "more than one place"),
        (with(&origins, "/a\\b"), "backslash"),
        (with(&origins, "/$X"), "expand the `$`"),
        (call("t", r#"{"x":"a"}"#), "folders are not known"),
        (call("t", r#"{"x":5}"#), "wrong type"),
        (call("t", "{}"), "missing"),
    ] {
        let explanation = judge(&policy, &example);
        let reason = explanation.reason.unwrap();
        assert!(
            reason.starts_with("Cannot tell") && reason.contains(why),
            "{reason}"
        );
        let traced = &explanation.files[0].steps[0].conditions[0];
        assert!(traced.why.as_ref().unwrap().contains(why));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The oracle is a URL parser, which removes dots as Node's `path.resolve` does.
    #[test]
    fn no_path_is_allowed_that_some_server_would_open_outside(
        path in r"(~|/home/dev|a|\.|\.\.)(/(app|a|\.|\.\.|~|dev)){0,5}",
    ) {
        let origins = started_in("/home/dev/app", &["/home/dev/app/a"]);
        let is_inside = |base: &str, path: &str| {
            let url = url::Url::parse(&format!("file://{base}/")).unwrap().join(path).unwrap();
            format!("{}/", url.path()).starts_with("/home/dev/app/")
        };
        let expanded = match path.strip_prefix('~') {
            Some(rest) => format!("/home/dev{rest}"),
            None => path.clone(),
        };
        let mut inside = vec![is_inside("/home/dev/app", &expanded), is_inside("/home/dev/app/a", &expanded)];
        let is_home = |end: usize| url::Url::parse("file:///~/").unwrap().join(&format!(".{}", &path[1..end])).unwrap().path().starts_with("/~/");
        let mut ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        if path.starts_with('~') && !ends.all(is_home) {
            inside.extend([is_inside("/home/dev/app", &path), is_inside("/home/dev/app/a", &path)]);
        }
        let expected = [inside.iter().all(|it| *it), !inside.iter().any(|it| *it)];
        prop_assert_eq!(passes(IN_PROJECT, &with(&origins, &path)), expected);
    }
}
