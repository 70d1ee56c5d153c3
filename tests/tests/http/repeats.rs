//! A call that is sent back unrun, or passes a bridge, is approved and charged once.

use mcpfence_tests::*;

use crate::raw::*;
use crate::site::*;

const PAID: &str = "
version: '1'
default: allow
tools:
  pay: {action: require_approval}
  forbidden: {action: deny}
all_tools: {limits: [{counter: n, max: 2, window: hour}]}
";

/// The headers that have the fixture redirect, ask for a sign-in, and ask for a visit to a URL.
fn ways_back(site: &Site) -> [String; 3] {
    let visit = json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32042, "message": "visit"}});
    [
        (307, String::new()),
        (401, String::new()),
        (200, visit.to_string()),
    ]
    .map(|(status, body)| {
        site.script(json!({"status": status, "type": "application/json", "pieces": [body]}))
    })
}

fn approve_the_only_request(daemon: &Daemon) {
    let requests = daemon.cli(&["approvals", "--json"]).rows();
    assert_eq!(requests.len(), 1);
    daemon
        .cli(&["approve", requests[0]["id"].as_str().unwrap()])
        .success();
}

#[test]
fn one_approval_and_one_charge_outlast_a_redirect_a_sign_in_and_a_visit() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(PAID).start();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    site.connect().call("pay").denied();
    approve_the_only_request(&daemon);
    for way in ways_back(&site) {
        site.connect().ask(post_call("pay", &way));
    }
    site.connect().call("pay").allowed();
    assert_eq!(site.logged("body").len(), 4);

    assert!(
        site.connect()
            .call("pay")
            .denied()
            .text()
            .contains("approv")
    );
    site.connect().call("other").allowed();
    site.connect().call("other").denied();
}

#[test]
fn a_server_that_sends_every_call_back_earns_five_repeats_for_each_charge() {
    for way in 0..3 {
        let sandbox = Sandbox::new();
        let _daemon = sandbox.daemon().policy(PAID).start();
        let site = Site::fixture(&sandbox, "127.0.0.1", 0);
        let way = &ways_back(&site)[way];
        for _ in 0..50 {
            site.connect().ask(post_call("work", way));
        }
        assert_eq!(site.logged("body").len(), 2 * 6);
    }
}

#[test]
fn only_the_same_call_is_free() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon().policy(PAID).start();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let [redirect, ..] = ways_back(&site);
    for amount in 0..5 {
        site.connect()
            .ask(post(&call(1, "work", json!({"amount": amount})), &redirect));
    }
    assert_eq!(site.logged("body").len(), 2);
}

#[test]
fn a_foreign_origin_gets_the_server_s_own_403_and_spends_nothing() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(PAID).start();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    for tool in ["work", "work", "work", "pay", "forbidden"] {
        let response = site
            .connect()
            .ask(post_call(tool, "Origin: http://evil.test\r\n"));
        assert_eq!((response.status, &*response.text()), (403, "wrong origin"));
    }
    assert_eq!(site.saw("tools/call"), 0);
    for status in [307, 404, 405] {
        let headers = site.script(json!({"status": status, "type": "text/plain", "pieces": [""]}));
        let request = post_call("work", &format!("{headers}Origin: http://app.test\r\n"));
        assert_eq!(site.connect().ask(request).status, status);
    }
    assert_eq!(daemon.trail().verdicts(), [] as [&str; 0]);

    let mut page = site.connect();
    let own_origin = "Origin: http://app.test\r\n";
    let denial = page.ask(post_call("forbidden", own_origin));
    denial.reply().denied();
    assert_eq!(
        denial.header("access-control-allow-origin"),
        Some("http://app.test")
    );
    let is_allowed = [0; 3].map(|_| page.ask(post_call("work", own_origin)).reply().is_allowed());
    assert_eq!(is_allowed, [true, true, false]);
    assert_eq!(site.saw("origin-check"), 5 + 3 + 1);
}

#[test]
fn a_call_that_came_back_through_a_proxy_is_repeated_once_by_either_way() {
    const PROXY: &str = "const http = require('http');
        const server = http.createServer((ask, answer) => ask.pipe(http.request(
            process.argv[1], { method: 'POST', headers: ask.headers, agent: false },
            (reply) => reply.pipe(answer.writeHead(reply.statusCode, reply.headers)))));
        server.listen(0, '127.0.0.1', () => console.log(`[${server.address().port}]`));";
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(PAID).start();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let command = ["node", "-e", PROXY, &site.url("/mcp")];
    let proxy = Site::start(&sandbox, &sandbox.user(USER_A), &command);
    proxy.connect().call("pay").denied();
    approve_the_only_request(&daemon);
    proxy.connect().ask(post_call("pay", &ways_back(&site)[2]));
    assert_eq!(site.logged("body").len(), 1);
    proxy.connect().call("pay").allowed();
    site.connect().call("pay").denied();
    proxy.connect().call("pay").denied();
}

#[test]
fn through_mcp_remote_a_call_needs_one_approval_and_is_charged_once() {
    let inner_only = "{version: '1', match: {server: ['exe:*/http-server.mjs']}, default: allow, \
        tools: {allowed: {action: require_approval}}}";
    let limited = PAID.replace("pay:", "unused:");
    for policies in [
        vec![PAID.replace("pay:", "allowed:")],
        vec![limited, inner_only.into()],
    ] {
        let sandbox = Sandbox::new();
        let mut setup = sandbox.daemon();
        for (number, policy) in policies.iter().enumerate() {
            setup = setup.policy_named(&format!("{number}.yaml"), policy);
        }
        let daemon = setup.start();
        let site = Site::node(&sandbox, "1", "127.0.0.1");
        let bridge = sandbox.node_server("mcp-remote", &[&site.url("/mcp"), "--allow-http"]);
        let mut client = sandbox.user(USER_A).sdk(Sdk::TypeScript1, &bridge);
        for _ in 0..2 {
            client.call("allowed", json!({})).denied();
            approve_the_only_request(&daemon);
            client.call("allowed", json!({})).allowed();
        }
        assert!(
            client
                .call("allowed", json!({}))
                .denied()
                .text()
                .contains("limits/n")
        );
        let name = format!("url:{}", site.address());
        assert_eq!(daemon.trail().records("call")[0]["server"], name);
    }
}
