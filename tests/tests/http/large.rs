//! Large calls and lists: whose thread they take, and how much memory.

use std::sync::Mutex;

use mcpfence_tests::*;

use crate::encodings::pack;
use crate::life_cycle::wait_until_read;
use crate::raw::*;
use crate::site::*;

const CLIENTS: usize = 12;
const MESSAGE_BYTES: usize = 7 << 20;
/// Four times `max_message_size`, and 1 MiB for each connection.
const BOUND_MIB: u64 = 32 + CLIENTS as u64;

fn with_small_budget(sandbox: &Sandbox) -> Daemon {
    let config = format!("[http]\nports = [{PORT}]\n[capture]\nmax_message_size = '8MiB'");
    sandbox.daemon().policy(POLICY).config(&config).start()
}

fn list_reply(tools: &[Value]) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": tools}}).to_string()
}

fn ask_for_list(headers: &str) -> Vec<u8> {
    post(&request(1, "tools/list", json!({})), headers)
}

#[test]
fn calls_that_exceed_the_budget_together_all_pass_within_it() {
    let sandbox = Sandbox::new();
    let daemon = with_small_budget(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT).discovered();
    let arguments = json!({"text": "x".repeat(MESSAGE_BYTES)});
    let request = post(&call(1, "allowed", arguments), "");
    let growth = daemon.peak_growth_mib(|| {
        parallel(CLIENTS, |_| site.connect().ask(&request).reply().allowed());
    });
    assert!(growth <= BOUND_MIB, "it grew by {growth} MiB");
}

#[test]
fn lists_that_are_read_late_are_all_filtered_within_the_budget() {
    let sandbox = Sandbox::new();
    let daemon = with_small_budget(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT).discovered();
    let large = json!({"name": "large", "description": "x".repeat(MESSAGE_BYTES)});
    let list = list_reply(&[json!({"name": "hidden"}), large]);
    let script = site.script(json!({"type": "application/json", "pieces": [list]}));
    let clients = [(); CLIENTS].map(|()| Mutex::new(site.connect()));
    let growth = daemon.peak_growth_mib(|| {
        for client in &clients {
            client.lock().unwrap().send(ask_for_list(&script));
        }
        wait_until("all lists to be asked for", || {
            site.saw("tools/list") == CLIENTS
        });
        site.connect().call("allowed").allowed();
        parallel(CLIENTS, |n| {
            let response = clients[n].lock().unwrap().response();
            assert_eq!(response.reply().tool_names(), ["large"]);
        });
    });
    assert!(growth <= BOUND_MIB, "it grew by {growth} MiB");
}

#[test]
fn a_list_for_which_no_memory_comes_free_fails_and_does_not_pass_unfiltered() {
    let sandbox = Sandbox::new();
    let _daemon = with_small_budget(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT).discovered();
    let text = "x".repeat(MESSAGE_BYTES);
    let request = post(&call(1, "allowed", json!({"text": text})), "");
    let (start, end) = request.split_at(request.len() - 1);
    let mut unfinished = site.connect();
    wait_until_read(&sandbox, unfinished.send(start));

    let list = list_reply(&[json!({"name": "hidden", "description": text})]);
    let script = site.script(json!({"type": "application/json", "pieces": [list]}));
    let mut lister = site.connect();
    lister.send(ask_for_list(&script)).head();
    lister.expect_end();
    unfinished.ask(end).reply().allowed();
}

#[test]
fn a_long_list_is_not_inspected_on_the_thread_of_the_control_socket() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT).discovered();
    let mut connection = site.connect();
    for (kind, start, end) in [
        ("application/json", "", ""),
        ("text/event-stream", "data: ", "\n\n"),
    ] {
        daemon.assert_done_by_workers(|round| {
            let list = list_reply(&new_tools(format!("{}_{round}", start.len()), 200));
            let body = [start, &list, end].concat();
            let script = site.script(json!({"type": kind, "pieces": [body]}));
            assert!(connection.ask(ask_for_list(&script)).text() == body);
        });
    }
}

#[test]
fn a_result_is_not_decompressed_on_the_thread_of_the_control_socket() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT).discovered();
    let reply = json!({"jsonrpc": "2.0", "id": 1, "result": {"numbers": vec![0; 1 << 20]}});
    for encoding in ["gzip", "br"] {
        let packed = pack(&sandbox, encoding, &reply.to_string());
        let script = json!({"type": "application/json", "encoding": encoding, "pieces": [packed]});
        let request = post_call("allowed", &site.script(script));
        daemon.assert_done_by_workers(|_| {
            assert_eq!(site.connect().ask(&request).body, packed);
        });
    }
}
