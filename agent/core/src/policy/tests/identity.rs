use super::*;
use crate::code::{CodeFacts, Level};

fn digest(digit: char) -> String {
    format!("sha256:{}", String::from(digit).repeat(64))
}

fn with_code(version: Option<&str>, level: Level, digit: char) -> Example {
    Example {
        code: Some(CodeFacts {
            version: version.map(Into::into),
            digest: Some(digest(digit)),
            level,
        }),
        ..call("t", "{}")
    }
}

#[test]
fn a_level_admits_those_above_it_and_listed_digests() {
    let listed = digest('a').to_uppercase();
    let policy = policy(&format!(
        "identity: {{level: system, digests: ['{listed}']}}"
    ));
    for (level, digit, expected) in [
        (Level::Claimed, 'b', Deny),
        (Level::Consistent, 'b', Deny),
        (Level::System, 'b', Allow),
        (Level::Claimed, 'a', Allow),
    ] {
        let judged = judge(&policy, &with_code(None, level, digit));
        assert_eq!(judged.verdict, expected, "{level} {digit}");
    }
    let unknown = judge(&policy, &call("t", "{}"));
    assert_eq!(unknown.rule.as_deref(), Some("p#/identity"));
}

#[test]
fn one_file_s_digest_does_not_satisfy_another_file() {
    let own = format!("{HEAD}identity: {{digests: [{}]}}", digest('a'));
    let strict = format!("{HEAD}identity: {{level: consistent}}");
    let policy = policy_of(&[source("own.yaml", own), source("strict.yaml", strict)]);
    let judged = judge(&policy, &with_code(None, Level::Claimed, 'a'));
    assert_eq!(judged.rule.as_deref(), Some("strict#/identity"));
}

#[test]
fn an_unknown_version_fits_match_and_never_unless() {
    let deny = "all_tools: {action: deny}";
    let bad = policy(&format!(
        "match: {{server: npm:demo, version: ['<1.2', 1.10]}}\n{deny}"
    ));
    let not_good = policy(&format!(
        "unless: {{server: npm:demo, version: '>= 1.2'}}\n{deny}"
    ));
    for (version, under_bad, under_not_good) in [
        (Some("1.1.0-beta"), Deny, Deny),
        (Some("1.2.0"), Allow, Allow),
        (Some("1.10.0"), Deny, Allow),
        (Some("latest"), Deny, Deny),
        (None, Deny, Deny),
    ] {
        let example = with_code(version, Level::System, 'a');
        assert_eq!(judge(&bad, &example).verdict, under_bad, "{version:?}");
        assert_eq!(
            judge(&not_good, &example).verdict,
            under_not_good,
            "{version:?}"
        );
    }
}

#[test]
fn a_mistake_about_identity_is_named() {
    for (body, expected) in [
        ("identity: {}", "no code is approved"),
        ("identity: {digests: [abc]}", "this is no digest"),
        ("identity: {level: consistant}", "consistent"),
        ("match: {version: '1'}", "with no `server`"),
        (
            "match: {server: npm:a, version: ^1.2}",
            "`^1.2` is no version",
        ),
        ("match: {server: npm:a, version: []}", "is no version"),
        ("match: {server: npm:a, version: }", "is no version"),
    ] {
        let said = findings("p.yaml", format!("{HEAD}{body}"));
        assert!(
            said.contains("error") && said.contains(expected),
            "{body}: {said}"
        );
    }
}
