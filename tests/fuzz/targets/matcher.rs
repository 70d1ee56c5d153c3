//! The kernel's byte matchers must hold every call that the daemon would judge.

#![no_main]

use mcpfence_ebpf::http::looks_like_mcp;
use mcpfence_ebpf::matcher::could_be_request;
use mcpfence_ebpf::types::WINDOW;
use mcpfence_fuzz::calls_no;
use serde_json::Value;

const HEAD: &[u8] = b"POST /mcp HTTP/1.1\r\nAccept: application/json, text/event-stream\r\n\r\n";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let is_held = could_be_request(bytes);
    looks_like_mcp(bytes);
    if serde_json::from_slice::<Value>(bytes).is_ok_and(|payload| calls_no(&payload)) {
        assert!(is_held || bytes.len() > WINDOW || bytes.contains(&b'\n'));
        assert!(looks_like_mcp(&[HEAD, bytes].concat()).is_some());
    }
});
