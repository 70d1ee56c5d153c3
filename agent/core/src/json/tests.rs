use super::*;

fn json(text: &str) -> Json<'_> {
    Json::parse(text.as_bytes()).unwrap()
}

fn canonical(text: &str) -> String {
    let mut out = Vec::new();
    json(text).canonical(&mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn members_are_read_in_place() {
    let value = json(r#" { "a" : [1, "x]\"", {"b":null}, true ] , "\u0063":-1.50e+3 } "#);
    let items: Vec<_> = value.get("a").unwrap().items().map(Json::raw).collect();
    assert_eq!(items, ["1", r#""x]\"""#, r#"{"b":null}"#, "true"]);
    assert_eq!(value.get("c").unwrap().as_number(), Some("-1.50e+3"));
    assert_eq!(value.get("b"), None);
    assert_eq!(value.items().count(), 0);
    assert_eq!(
        json("[ ]").items().count() + json("{ }").entries().count(),
        0
    );
}

#[test]
fn what_only_some_parsers_accept_is_an_error() {
    let texts = [
        "",
        "{a:1}",
        "{'a':1}",
        "[1,]",
        "{\"a\":1,}",
        "01",
        "+1",
        "1.",
        ".5",
        "1e",
        "-",
        "NaN",
        "\"\t\"",
        "\"\\x\"",
        "\"\\u12\"",
        "\"\\u+123\"",
        "{} {}",
        "[1]//",
        "\u{feff}{}",
        "\u{a0}1",
        "\u{c}1",
        "tru",
        "[}",
        "{\"a\"}",
        "\"a",
    ];
    for text in texts {
        assert!(Json::parse(text.as_bytes()).is_err(), "{text:?}");
    }
    assert_eq!(Json::parse(b"\"\xc0\xaf\""), Err(JsonError::Utf8(1)));
}

#[test]
fn a_repeated_key_is_found_at_any_depth_and_in_any_spelling() {
    for text in [
        r#"{"a":1,"a":2}"#,
        r#"[{"x":{"a":1,"b":{},"\u0061":2}}]"#,
        r#"{"😀":1,"\ud83d\ude00":2}"#,
    ] {
        let parsed = Json::parse(text.as_bytes());
        assert!(matches!(parsed, Err(JsonError::DuplicateKey(_))), "{text}");
    }
    json(r#"{"a":{"a":1},"b":{"a":1}}"#);
}

#[test]
fn keys_whose_hashes_collide_are_not_repeats() {
    json(r#"{"costarring":1,"liquid":2}"#);
    assert!(Json::parse(br#"{"liquid":0,"costarring":1,"liquid":2}"#).is_err());
}

#[test]
fn depth_is_limited_unless_lenient() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    json(&nested(MAX_DEPTH));
    assert_eq!(
        Json::parse(nested(MAX_DEPTH + 1).as_bytes()),
        Err(JsonError::TooDeep(MAX_DEPTH))
    );
    let deep = nested(20_000);
    let mut out = Vec::new();
    Json::parse_lenient(deep.as_bytes())
        .unwrap()
        .canonical(&mut out);
    assert_eq!(out, deep.as_bytes());
}

#[test]
fn the_last_of_repeated_keys_counts_when_lenient() {
    let value = Json::parse_lenient(b"{\"a\":NaN,\"a\":\"\t\"}").unwrap();
    assert_eq!(value.get("a").unwrap().as_str().unwrap(), "\t");
}

#[test]
fn a_lone_surrogate_is_an_ordinary_value() {
    let value = json(r#""\ud83d\u0041\ude00\ud83d\ude00\n\/""#);
    assert_eq!(value.as_str().unwrap(), "\u{fffd}A\u{fffd}😀\n/");
    assert_ne!(canonical(r#""\ud83d""#), canonical(r#""\ud83e""#));
}

#[test]
fn the_canonical_form_ignores_order_blanks_and_escapes_but_not_digits() {
    assert_eq!(
        canonical(r#"{ "b": [9007199254740993, 1.0], "\u0061": "\u00e9\u000A\/\u0001" }"#),
        r#"{"a":"é\n/\u0001","b":[9007199254740993,1.0]}"#
    );
}

#[test]
fn case_variants_include_unicode_folding_and_nul() {
    for (variant, key) in [
        ("Path", "path"),
        ("param\u{17f}", "params"),
        ("\u{212a}ey", "key"),
        ("\u{131}d", "id"),
        ("\u{130}d", "id"),
        ("pa\u{df}", "pass"),
        ("\u{fb01}le", "file"),
        ("name\0x", "name"),
    ] {
        assert!(is_case_variant(variant, key), "{variant}");
    }
    assert!(!is_case_variant("path", "path"));
    assert!(!is_case_variant("páth", "path"));
    assert!(json(r#"{"path":1,"\u0050ath":2}"#).has_case_variant("path"));
}

#[test]
fn a_special_byte_is_found_at_every_offset() {
    for offset in 0..20 {
        for special in [b'"', b'\\', 0, 0x1f] {
            let mut bytes: Vec<u8> = b" !#]\x7f\x80\xa2\xdc\xff".repeat(3);
            bytes[offset] = special;
            assert_eq!(string::plain_run(&bytes), offset);
        }
    }
}
