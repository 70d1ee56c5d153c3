//! What a server's record says of its authentication.

use mcpfence_tests::*;

use crate::raw::*;
use crate::site::*;

fn posture(daemon: &Daemon) -> String {
    let record = &daemon
        .cli(&["record", "http-fixture", "--json"])
        .success()
        .rows()[0];
    let auth = &record["auth"];
    format!(
        "{} {}",
        auth["http"].as_str().unwrap(),
        auth["beyond_loopback"]
    )
}

#[test]
fn a_server_is_open_once_it_answers_with_no_credential_and_its_address_says_to_whom() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    for (host, is_exposed, grade) in [
        ("127.0.0.1", false, "C"),
        ("0.0.0.0", true, "F"),
        ("::", true, "F"),
    ] {
        let site = Site::fixture(&sandbox, host, PORT);
        let bearer = "Authorization: Bearer hunter2\r\n";
        site.connect().ask(post_call("allowed", bearer));
        assert_eq!(posture(&daemon), format!("token {is_exposed}"));
        site.connect().call("allowed").allowed();
        site.connect()
            .ask(post_call("allowed", "X-Api-Key: hunter2\r\n"));
        assert_eq!(posture(&daemon), format!("open {is_exposed}"));
        assert_eq!(daemon.cli(&["servers", "--json"]).rows()[0]["grade"], grade);
    }
    assert!(!daemon.get("/v1/records").contains("hunter2"));
}
