//! Compressed responses.

use mcpfence_tests::*;

use crate::raw::*;
use crate::site::*;

const ENCODINGS: [&str; 4] = ["gzip", "deflate", "br", "zstd"];
const HIDDEN: &str = r#"{"name":"hidden"},"#;

/// Bun has all four encoders.
pub fn pack(sandbox: &Sandbox, encoding: &str, text: &str) -> Vec<u8> {
    const SCRIPT: &str = r#"
        const zlib = require("node:zlib");
        const name = { br: "brotliCompress", zstd: "zstdCompress" }[process.env.ENCODING];
        const pack = zlib[`${name ?? process.env.ENCODING}Sync`];
        process.stdout.write(pack(require("node:fs").readFileSync(process.env.FILE)));"#;
    let mut bun = sandbox.outside(USER_A).command("bun");
    bun.args(["-e", SCRIPT]).env("ENCODING", encoding);
    let output = bun
        .env("FILE", sandbox.write("plain", text))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn script(site: &Site, kind: &str, encoding: &str, packed: &[u8], open: bool) -> String {
    let pieces: Vec<_> = packed.chunks(50).collect();
    site.script(json!({"type": kind, "encoding": encoding, "pieces": pieces, "open": open}))
}

fn list_reply() -> String {
    let description = "x".repeat(200_000);
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"result":{{"tools":[{HIDDEN}{{"name":"a","description":"{description}"}}]}}}}"#
    )
}

fn ask_for_list(headers: &str) -> Vec<u8> {
    post(&request(1, "tools/list", json!({})), headers)
}

#[test]
fn a_compressed_result_is_unchanged_and_has_its_outcome() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let result = json!({"padding": "x".repeat(300_000), "isError": true});
    let reply = json!({"jsonrpc": "2.0", "result": result, "id": 1}).to_string();
    for (index, encoding) in ENCODINGS.into_iter().enumerate() {
        let packed = pack(&sandbox, encoding, &reply);
        let script = script(&site, "application/json", encoding, &packed, false);
        let response = site.connect().ask(post_call("allowed", &script));
        assert_eq!(response.header("content-encoding"), Some(encoding));
        assert_eq!(response.body, packed);
        let outcomes = daemon.trail().wait_for("outcome", index + 1);
        assert_eq!(outcomes[index]["outcome"], "tool_error", "{encoding}");
    }
}

#[test]
fn a_compressed_list_hides_its_tools_also_on_a_stream_that_stays_open() {
    let sandbox = Sandbox::new();
    let _daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let list = list_reply();
    let event = format!("data: {list}\n\n");
    for encoding in ENCODINGS {
        let packed = pack(&sandbox, encoding, &list);
        let whole = script(&site, "application/json", encoding, &packed, false);
        let response = site.connect().ask(ask_for_list(&whole));
        assert_eq!(response.header("content-encoding"), None);
        assert!(response.text() == list.replace(HIDDEN, ""), "{encoding}");

        let packed = pack(&sandbox, encoding, &event);
        let stream = script(&site, "text/event-stream", encoding, &packed, true);
        let mut client = site.connect();
        client.send(ask_for_list(&stream)).head();
        assert!(
            client.stream_until("\n\n") == event.replace(HIDDEN, ""),
            "{encoding}"
        );
    }
}

#[test]
fn a_damaged_body_passes_as_it_is_and_counts_as_unanswered() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    for (index, encoding) in ENCODINGS.into_iter().enumerate() {
        let script = script(&site, "application/json", encoding, &[0xff; 120], false);
        let mut client = site.connect();
        assert_eq!(client.ask(post_call("allowed", &script)).body, [0xff; 120]);
        let outcomes = daemon.trail().wait_for("outcome", index + 1);
        assert_eq!(outcomes[index]["outcome"], "unanswered", "{encoding}");
    }
}
