//! `policy sign`.

use std::fs;

use mcpfence_tests::*;

use crate::key::{Key, denying};

#[test]
fn nothing_is_signed_unless_the_checks_and_the_tests_pass() {
    let sandbox = Sandbox::new();
    let key = Key::new(&sandbox, "key");
    let out = sandbox.shared_dir("out").join("policy.bundle");
    let sign = |options: &[&str]| {
        key.run(
            &[
                &[
                    "policy",
                    "sign",
                    "rules",
                    "--strict",
                    "-o",
                    out.to_str().unwrap(),
                ],
                options,
            ]
            .concat(),
        )
    };
    sandbox.write("rules/README.md", "");
    assert!(sign(&[]).exits(2).stderr.contains("holds no policy file"));
    sandbox.write("rules/a.yaml", "version: 1\nhid: [x]");
    assert!(sign(&[]).exits(1).stdout.contains("a.yaml:2:1: error"));
    sandbox.write("rules/a.yaml", denying("x"));
    sandbox.write("rules/tests/a.yaml", "tests: [{tool: y, expect: deny}]");
    assert!(sign(&[]).exits(1).stdout.contains("0 passed, 1 failed"));
    sandbox.write("other.yaml", denying("y"));
    sandbox.write(
        "rules/tests/a.yaml",
        "policy: ../../other.yaml\ntests: [{tool: y, expect: deny}]",
    );
    assert!(sign(&[]).exits(2).stderr.contains("which is not in rules"));
    assert!(!out.exists());

    sandbox.write(
        "rules/tests/a.yaml",
        "policy: ../a.yaml\ntests: [{tool: x, expect: deny}]",
    );
    assert!(
        sign(&["--expires", "2020-01-01T00:00:00Z"])
            .exits(2)
            .stderr
            .contains("future")
    );
    assert!(
        sign(&["--serial", "5"])
            .success()
            .stdout
            .contains("1 passed, 0 failed")
    );
    assert!(
        sign(&["--serial", "5"])
            .exits(2)
            .stderr
            .contains("has the serial 5")
    );
    let verify = format!("minisign -V -P {} -m {}", key.public, out.display());
    let verified = sandbox.outside(USER_A).sh(&verify).success();
    assert!(
        verified
            .stdout
            .contains("mcpfence bundle, serial 5, expires")
    );
}

#[test]
fn files_and_a_key_that_were_saved_on_windows_give_the_same_bundle() {
    let sandbox = Sandbox::new();
    let key = Key::new(&sandbox, "key");
    let accepted = "{\"server\":\"npm:a\",\"hash\":\"00\"}\n{\"server\":\"npm:a\",\"hash\":null}\n";
    let texts = [
        (sandbox.path("rules/a.yaml"), denying("x")),
        (sandbox.path("accepted"), accepted.into()),
        (key.secret.clone(), fs::read_to_string(&key.secret).unwrap()),
    ];
    let savers: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| {
            format!("\u{feff}{text}\n")
                .replace('\n', "\r\n")
                .trim_end()
                .to_owned()
                .into_bytes()
        },
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    let bundles = savers.map(|save| {
        for (path, text) in &texts {
            sandbox.write(path, save(text));
        }
        let options = [
            "--serial",
            "1",
            "--expires",
            "2099-01-01T00:00:00Z",
            "--accept",
            "accepted",
        ];
        let bundle = key.sign_folder(&sandbox.path("rules"), &options).bundle;
        bundle.replace("\\n\"", "\"")
    });
    assert!(bundles[0].contains("npm:a"));
    assert!(bundles.iter().all(|it| *it == bundles[0]), "{bundles:?}");
}

#[test]
fn the_starters_are_signed_with_a_key_that_has_a_password() {
    let sandbox = Sandbox::new();
    let policies = repository().join("policies");
    let policies = policies.display();
    let root = sandbox.outside(ROOT);
    root.sh("printf 'open\\nopen\\n' | minisign -G -s key -p key.pub")
        .success();
    let sign = format!("mcpfence policy sign {policies}/starters --tests {policies}/tests --key");
    let asked = root.sh(&format!("setsid -w {sign} key")).exits(2);
    assert!(
        asked.stderr.contains("set MCPFENCE_KEY_PASSWORD"),
        "{}",
        asked.stderr
    );
    assert!(
        root.sh(&format!("{sign} key.pub"))
            .exits(2)
            .stderr
            .contains("it is a public key")
    );
    root.sh(&format!("MCPFENCE_KEY_PASSWORD=open {sign} key"))
        .success();
    root.sh("minisign -V -p key.pub -m policy.bundle").success();
}
