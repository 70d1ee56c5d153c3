//! `path_under` and `host_in`.

use super::conditions::{check, passes, truth_of};
use super::*;

#[test]
fn a_path_is_under_a_tree_only_if_every_server_would_agree() {
    check(
        "op: path_under, value: ['${project}']",
        &[
            (
                "true",
                &[
                    "\"/home/dev/app\"",
                    "\"/home/dev/app/\"",
                    "\"/home/dev/app/../app/x\"",
                    "\"//home/./dev/app/a b/$\"",
                ],
            ),
            ("false", &["\"/home/dev/app2/x\"", "\"/home/dev\"", "\"/\""]),
            (
                "unknown",
                &[
                    "\"x\"",
                    "\"\"",
                    "\"~/app/x\"",
                    "\"/home/dev/app/$X\"",
                    "\"/home/dev/app/${X}\"",
                    "\"/home/dev/app/.env \"",
                    r#""/home/dev/app/a\\b""#,
                    r#""/home/dev/app/a\u0000""#,
                    "5",
                ],
            ),
        ],
    );
    check(
        "op: path_under, value: ['/**/.env', '${home}/.ssh/', '/srv/*/keys']",
        &[
            (
                "true",
                &[
                    "\"/.env\"",
                    "\"/a/b/.env/c\"",
                    "\"/home/dev/.ssh/id\"",
                    "\"/srv/a/keys/k\"",
                ],
            ),
            (
                "false",
                &["\"/a/x.env\"", "\"/home/other/.ssh\"", "\"/srv/a/b/keys\""],
            ),
        ],
    );
}

#[test]
fn a_link_gives_two_values() {
    let linked = |to: Option<&str>| {
        let mut example = call("t", r#"{"x":"/home/dev/app/link"}"#);
        example
            .resolved
            .insert("/home/dev/app/link".into(), to.map(Into::into));
        example
    };
    let under = |tree: &str| format!("{{path: args.x, op: path_under, value: ['{tree}']}}");
    assert!(!passes(&under("${project}"), &linked(Some("/etc/passwd")))[0]);
    assert!(!passes(&under("/**/.env"), &linked(Some("/home/dev/app/.env")))[1]);
    assert_eq!(truth_of(&under("${project}"), &linked(None)), "unknown");
    assert_eq!(
        truth_of(
            &under("${project}"),
            &Example {
                project: None,
                ..linked(Some("/a"))
            }
        ),
        "unknown"
    );
}

#[test]
fn a_forbidden_tree_is_so_under_its_real_name_and_an_allowed_one_does_not_grow() {
    let under = |tree: &str| format!("{{path: args.x, op: path_under, value: ['{tree}']}}");
    let mut example = call("t", r#"{"x":"/var/home/dev/keys/id"}"#);
    for (link, real) in [
        ("/home/dev", "/var/home/dev"),
        ("/home/dev/.ssh", "/var/home/dev/keys"),
    ] {
        example.resolved.insert(link.into(), Some(real.into()));
    }
    example.resolved.insert("/root/.ssh".into(), None);
    assert_eq!(truth_of(&under("${home}"), &example), "true");
    assert_eq!(passes(&under("${home}/.ssh/i*"), &example), [false, false]);
    assert_eq!(truth_of(&under("/root/.ssh"), &example), "false");
    assert_eq!(
        truth_of(&under("/app/[id]"), &call("t", r#"{"x":"/app/[id]/page"}"#)),
        "true"
    );
}

#[test]
fn a_host_is_known_only_if_every_parser_would_agree() {
    check(
        "op: host_in, value: [docs.rs, '*.x.org', 'api.test:8443', '[::1]', 10.0.0.1]",
        &[
            (
                "true",
                &[
                    "\"https://docs.rs\"",
                    "\"HTTPS://Docs.RS:443/a@b\"",
                    "\"https://a.b.x.org?q\"",
                    "\"https://api.test:8443/\"",
                    "\"https://[0::1]/\"",
                    "\"https://10.0.0.1\"",
                ],
            ),
            (
                "false",
                &[
                    "\"https://x.org\"",
                    "\"https://notx.org\"",
                    "\"https://docs.rs.evil.test\"",
                    "\"https://docs.rs:8443\"",
                    "\"https://api.test\"",
                    "\"https://evil.test#.x.org\"",
                ],
            ),
            (
                "unknown",
                &[
                    "\"http://docs.rs\"",
                    "\"docs.rs\"",
                    "\"https://docs.rs@evil.test\"",
                    r#""https://evil.test\\.x.org""#,
                    "\"https://docs.rs /\"",
                    "\"https://docs%2ers\"",
                    "\"https://dоcs.rs\"",
                    "\"https://docs.rs./\"",
                    "\"https:///docs.rs\"",
                    "\"https://docs.rs:+443\"",
                    "\"https://167772161\"",
                    "\"https://0xa.0.0.1\"",
                ],
            ),
        ],
    );
}

#[test]
fn plain_http_is_known_once_the_list_names_it() {
    check(
        "op: host_in, value: ['https://docs.rs/', 'http://intranet', 'http://localhost:*']",
        &[
            (
                "true",
                &[
                    "\"https://docs.rs\"",
                    "\"http://intranet:80/a\"",
                    "\"http://localhost:3000\"",
                ],
            ),
            ("false", &["\"http://other\"", "\"http://intranet:81\""]),
            (
                "unknown",
                &[
                    "\"http://docs.rs\"",
                    "\"https://intranet\"",
                    "\"ftp://intranet\"",
                ],
            ),
        ],
    );
}
