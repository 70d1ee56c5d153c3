//! Files as people save them.

use super::*;

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

fn hash(path: &str, bytes: impl AsRef<[u8]>) -> String {
    policy_of(&[source(path, bytes)]).hash().unwrap().into()
}

#[test]
fn encodings_and_line_ends_make_no_difference() {
    for name in [
        "examples/30-filesystem.yaml",
        "examples/50-payments.yaml",
        "policylayer/capped-write.json",
    ] {
        let clean = String::from_utf8(fixture(name).bytes).unwrap();
        let windows = clean.replace('\n', "\r\n");
        let marked = format!("\u{feff}{windows}");
        let variants = [
            windows.clone().into_bytes(),
            marked.clone().into_bytes(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            utf16(&windows, u16::to_le_bytes),
            clean.replace('\n', "\r").into_bytes(),
            clean.replace('\n', " \t\n\n").into_bytes(),
            clean.replace(": ", ":\t").into_bytes(),
            clean.trim_end().into(),
        ];
        for (index, variant) in variants.iter().enumerate() {
            assert_eq!(
                hash(name, variant),
                hash(name, &clean),
                "{name}, variant {index}"
            );
        }
    }
}

#[test]
fn comments_layout_and_syntax_make_no_difference() {
    let clean = hash(
        "p.json",
        r#"{"version":"1","default":"deny","tools":{"a//b":{},"😀":{}}}"#,
    );
    let commented = "// Ours.\n{\n\t\"default\": \"deny\", /* all */\n\t\"version\": \"1\",\n\t\"tools\": {\"a//b\": {}, \"\\ud83d\\ude00\": {},},\n}\n";
    assert_eq!(hash("p.json", commented), clean);
    assert_eq!(
        hash(
            "p.yaml",
            "# Ours.\n---\nversion: '1' # one\ndefault: deny\ntools:\n  a//b: &none {}\n  😀: {<<: *none}\n...\n"
        ),
        clean
    );
    assert_ne!(hash("p.json", commented.replace("deny", "allow")), clean);
}

#[test]
fn what_the_first_release_loaded_keeps_its_hash() {
    let json = r#"{"version":"1","default":"deny","tools":{"a":{}}}"#;
    let expected = blake3::hash(br#"p/{"default":"deny","tools":{"a":{}},"version":"1"}"#).to_hex();
    for (path, bytes) in [
        ("p.json", json.into()),
        ("p.json", utf16(json, u16::to_be_bytes)),
        ("p.json", format!("\u{feff}\u{feff}{json}").into()),
        (
            "p.json",
            "version: '1'\ndefault: deny\ntools: {a: {}}".into(),
        ),
        ("p.yaml", format!("/* ours */ {json} // all").into()),
        ("p.yaml", json.replace("\"default\":", "default: ").into()),
    ] {
        assert_eq!(hash(path, bytes), expected[..16], "{path}");
    }
}

#[test]
fn words_that_yaml_once_converted_stay_what_they_say() {
    let policy = policy_of(&[source(
        "p.yaml",
        "version: 1\ndefault: deny\ntools:\n  no:\n  1.10:\n  007:\n  '<<':\n  on:\n    require:\n      - conditions: [{path: args.country, op: in, value: [NO, 0755]}]",
    )]);
    for (tool, args) in [
        ("no", "{}"),
        ("1.10", "{}"),
        ("007", "{}"),
        ("<<", "{}"),
        ("on", r#"{"country":"NO"}"#),
        ("on", r#"{"country":"0755"}"#),
    ] {
        assert_eq!(verdict(&policy, tool, args), Allow, "{tool}");
    }
    assert_eq!(verdict(&policy, "1.1", "{}"), Deny);
}

#[test]
fn what_cannot_be_read_names_its_cause() {
    let with = |body: &[u8]| [HEAD.as_bytes(), body].concat();
    for (bytes, cause) in [
        (
            with(b"tools:\n\ta: {action: deny}"),
            "4:1: error: this line is indented with a tab",
        ),
        (
            with(b"tools:\n  a:\n  \taction: deny"),
            "5:1: error: this line is indented with a tab",
        ),
        (
            with(b"description: caf\xe9"),
            "3:17: error: this is not UTF-8",
        ),
        (with("hide: [“a”]".as_bytes()), "curly quotes"),
        (
            with("tools:\n  \u{a0}a: {action: deny}".as_bytes()),
            "U+00A0",
        ),
        (
            with("hide: ['a\u{200b}b']".as_bytes()),
            "invisible character",
        ),
        (
            with("pin:\u{a0}true\nhide: [a]".as_bytes()),
            "3:1: error: U+00A0",
        ),
        (format!("```yaml\n{HEAD}```").into(), "Markdown code fence"),
        (with(b"\0\0\0"), "control character U+0000"),
        (b"\xff\xfe\0\0v\0\0\0".to_vec(), "UTF-32"),
        (b"\xff\xfev\0e".to_vec(), "UTF-16, and damaged"),
    ] {
        let found = findings("p.yaml", bytes);
        assert!(found.contains(cause), "{cause}: {found}");
    }
    assert!(findings("p.json", "{“version”: 1}").contains("straight double quotes"));
    assert!(
        findings("p.json", "{\"version\": \"1\",\n\"default\": \"de")
            .contains("2:12: error: this string is not closed")
    );
}

#[test]
fn a_directory_s_backups_are_passed_over() {
    for name in ["a.yaml", "a.YML", "a.b.json", "readme-mcp.yaml"] {
        assert_eq!(Entry::named(name), Entry::Policy, "{name}");
    }
    for name in [
        "a.yaml~",
        ".a.yaml.swp",
        "#a.yaml#",
        ".#a.yaml",
        "._a.yaml",
        "a.yaml.bak",
        "a.json.dpkg-old",
        "a.yaml.rpmsave",
        "README",
    ] {
        assert_eq!(Entry::named(name), Entry::Ignored, "{name}");
    }
    for name in ["a.yaml.txt", "a.toml", "team"] {
        assert_eq!(Entry::named(name), Entry::Stray, "{name}");
    }
    let copy = policy_of(&[source("a - Copy.yaml", HEAD)]);
    assert!(
        copy.warnings(at(0), true)[0]
            .message
            .contains("looks like a backup")
    );
}
