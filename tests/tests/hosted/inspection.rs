//! A listed host's calls are judged as a local server's are.

use std::fs;
use std::process::Stdio;

use mcpfence_tests::*;

use crate::{HOST, INSPECT, POLICY, SERVER, TLS_CLIENT, URL, curl, is_kept};

fn exercise(mut client: SdkClient) {
    assert_eq!(client.call("allowed", json!({})).text(), "ran allowed");
    client.call("forbidden", json!({})).denied();
    assert_eq!(client.tools(), ["allowed", "forbidden", "limited"]);
    let passed = [(); 3].map(|()| client.call("limited", json!({})).is_allowed());
    assert_eq!(passed, [true, true, false]);
    client.close();
}

fn assert_no_miss(daemon: &Daemon) {
    assert_eq!(daemon.trail().records("miss"), [] as [Value; 0]);
    assert_eq!(daemon.trail().records("hosted"), [] as [Value; 0]);
}

#[test]
fn the_sdks_are_governed_with_sessions_and_on_the_old_transport() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("1");
    let daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    let user = sandbox.trusting(USER_A);
    for sdk in [Sdk::TypeScript1, Sdk::Python1, Sdk::Bun] {
        exercise(user.sdk_http(sdk, URL));
    }
    for sdk in [Sdk::TypeScript1, Sdk::Python1] {
        exercise(user.sdk_sse(sdk, &format!("https://{HOST}/sse")));
    }
    assert_eq!(
        ["allowed", "forbidden"].map(|tool| site.server.calls_of(tool)),
        [5, 0]
    );
    let calls = daemon.trail().records("call");
    assert_eq!(calls.len(), 25);
    assert!(
        calls
            .iter()
            .all(|it| it["server"] == SERVER && it["user"] == USER_A.name)
    );
    let servers = daemon.cli(&["servers", "--json"]).success().rows();
    assert_eq!(servers[0]["coverage"], "enforced");
    assert_eq!(servers[0]["tools"], 4);
    let record = &daemon.cli(&["record", HOST, "--json"]).success().rows()[0];
    assert_eq!(record["identity"]["level"], "consistent");
    let bill = daemon.cli(&["servers", "--format", "cyclonedx"]).success();
    sandbox.check_format("cyclonedx", &bill.stdout);
    assert_eq!(bill.rows()[0]["services"][0]["name"], SERVER);
    assert_no_miss(&daemon);
}

#[test]
fn the_newest_sdks_are_governed_and_an_approval_is_good_once() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    let setup = sandbox.inspecting(INSPECT).policy(POLICY);
    let asking = format!(
        "{{version: '1', default: allow, match: {{server: ['{SERVER}'], user: [user-b]}}, tools: {{allowed: {{action: require_approval}}}}}}"
    );
    let mut daemon = setup.policy_named("asking.yaml", asking).start();
    for sdk in [Sdk::TypeScript2, Sdk::Python2] {
        exercise(sandbox.trusting(USER_A).sdk_http(sdk, URL));
    }
    let mut client = sandbox.trusting(USER_B).sdk_http(Sdk::Python2, URL);
    client.call("allowed", json!({})).denied();
    let request = daemon.trail().records("call").pop().unwrap();
    daemon
        .cli(&["approve", request["approval"].as_str().unwrap()])
        .success();
    daemon.restart();
    client.call("allowed", json!({})).allowed();
    client.call("allowed", json!({})).denied();
    assert_eq!(site.server.calls_of("allowed"), 3);
    assert_no_miss(&daemon);
}

#[test]
fn a_client_s_earlier_calls_count_and_a_changed_tool_is_hidden() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    let policy = format!(
        "{{version: '1', default: allow, pin: true, tools: {{limited: {{deny_if: [{{conditions: \
         [{{path: 'agent.called[]', op: eq, value: '{SERVER}/allowed'}}]}}]}}}}}}"
    );
    let daemon = sandbox.inspecting(INSPECT).policy(&policy).start();
    let user = sandbox.trusting(USER_A);
    let mut client = user.sdk_http(Sdk::TypeScript2, URL);
    assert_eq!(client.tools().len(), 4);
    client.call("limited", json!({})).allowed();
    client.call("allowed", json!({})).allowed();
    client.call("limited", json!({})).denied();

    let server_dir = site.server.argv.last().unwrap();
    fs::write(format!("{server_dir}/changed"), "").unwrap();
    let mut other = user.sdk_http(Sdk::TypeScript2, URL);
    assert_eq!(other.tools(), [] as [&str; 0]);
    assert_eq!(
        daemon.trail().wait_for("tool_changed", 4)[0]["server"],
        SERVER
    );
    assert_no_miss(&daemon);
}

#[test]
fn oauth_works_and_leaves_no_token_header_or_query_behind() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("1");
    let setup = sandbox.inspecting(INSPECT).policy(POLICY);
    let mut daemon = setup.env("MCPFENCE_LOG", "debug").start();
    let url = format!("https://{HOST}/secure?key=planted-query");
    let script = format!("node peers/node/oauth-client.mjs '{url}' allowed forbidden");
    let answers = sandbox.trusting(USER_A).sh(&script).success().rows();
    assert_eq!(answers[0]["content"][0]["text"], "ran allowed");
    assert_eq!(answers[1]["isError"], true);
    assert_eq!(site.server.calls_of("forbidden"), 0);
    let record = &daemon.cli(&["record", HOST, "--json"]).success().rows()[0];
    assert_eq!(record["auth"]["http"], "oauth");
    daemon.stop();
    assert_no_miss(&daemon);
    assert!(!is_kept(&sandbox, &daemon, "planted"));
}

#[test]
fn a_forbidden_first_call_arrives_0_times_in_500() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    let daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    let user = sandbox.trusting(USER_A);
    assert_eq!(
        user.sh(&format!("{TLS_CLIENT} burst 500")).success().stdout,
        "denied\n"
    );
    assert_eq!(site.server.calls_of("forbidden"), 0);
    assert_eq!(daemon.trail().verdicts(), ["forbidden deny"; 500]);
    assert_no_miss(&daemon);
    let ungoverned = sandbox.outside(USER_A).with_roots(sandbox.path("cert.pem"));
    ungoverned.sh(&format!("{TLS_CLIENT} burst 1")).success();
    assert_eq!(site.server.calls_of("forbidden"), 1);
}

#[test]
fn every_way_to_the_host_is_governed() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    let daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    let user = sandbox.trusting(USER_A);
    let container = sandbox.other_network();
    container.link("10.9.0.1/24", "10.9.0.2/24");
    let ways = [
        format!("--resolve {HOST}:443:[::1]"),
        format!("--resolve {HOST}:443:[::ffff:127.0.0.1]"),
        "--tls-max 1.2".to_owned(),
        "--interface 127.0.0.9 --local-port 40000-40100".to_owned(),
        "--proxy http://me:planted@127.0.0.1:3128".to_owned(),
        format!("--resolve {HOST}:443:10.9.0.1"),
    ];
    for way in &ways {
        let network = if way.contains("10.9") {
            &container
        } else {
            &Network::current()
        };
        let [allowed, forbidden] = ["allowed", "forbidden"].map(|tool| {
            network
                .within(|| user.sh(&curl(way, tool)))
                .success()
                .stdout
        });
        assert!(allowed.contains("ran allowed"), "{way}: {allowed}");
        assert!(
            forbidden.contains(r#""isError":true"#),
            "{way}: {forbidden}"
        );
    }
    assert_eq!(site.server.calls_of("forbidden"), 0);
    assert_no_miss(&daemon);
    assert!(!is_kept(&sandbox, &daemon, "planted"));
}

#[test]
fn a_proxy_in_the_scope_is_not_taken_for_a_second_client() {
    let sandbox = Sandbox::new();
    sandbox.hosted_site("2");
    let daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    let mut proxy = sandbox.user(USER_B).command("node");
    proxy
        .arg("peers/node/local-proxy.mjs")
        .stdout(Stdio::piped());
    let mut proxy = proxy.spawn().unwrap();
    Lines::new(proxy.stdout.take().unwrap()).json();
    let through = "--proxy http://127.0.0.1:3129";
    for tool in ["allowed", "forbidden"] {
        sandbox.trusting(USER_A).sh(&curl(through, tool)).success();
    }
    assert_eq!(
        daemon.trail().verdicts(),
        ["allowed allow", "forbidden deny"]
    );
    assert_no_miss(&daemon);

    fs::copy("/usr/bin/curl", sandbox.path("bin/firefox")).unwrap();
    let untrusting = sandbox.user(USER_A).with_roots(sandbox.path("cert.pem"));
    untrusting
        .sh(&format!("firefox -sS {through} https://{HOST}/authorize"))
        .success();
    proxy.kill().unwrap();
    proxy.wait().unwrap();
}

#[test]
fn the_pause_does_not_interrupt_a_read_that_has_a_timeout() {
    let sandbox = Sandbox::new();
    sandbox.hosted_site("2");
    let daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    sandbox
        .trusting(USER_A)
        .sh(&format!("{TLS_CLIENT} timed 200"))
        .success();
    // Only a client that was paused can hang up on our certificate.
    assert_eq!(daemon.trail().wait_for("miss", 1)[0]["reason"], "untrusted");
}

#[test]
fn other_paths_stream_untouched_and_lead_nowhere_else() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    let setup = sandbox.inspecting(&format!("inspect = ['{HOST}/mcp']"));
    let daemon = setup.policy("{version: '1', default: deny}").start();
    let user = sandbox.trusting(USER_A);
    user.sh(&format!("{TLS_CLIENT} stream")).success();
    let body = line(&call(1, "forbidden", json!({}))).repeat(100_000);
    sandbox.write("body", &body);
    let echo = format!("curl -sS -H Expect: --data-binary @body https://{HOST}/v1/echo");
    assert!(user.sh(&echo).success().stdout == body);
    assert_eq!(daemon.trail().verdicts(), [] as [&str; 0]);

    let head = user
        .sh(&format!("curl -sS -i -d a https://{HOST}/v1/echo"))
        .success()
        .stdout;
    assert!(
        head.contains("200 OK") && !head.contains("Alt-Svc"),
        "{head}"
    );
    let fronted = user.sh(&curl("-i -H 'Host: other.test'", "allowed")).stdout;
    assert!(fronted.starts_with("HTTP/1.1 421"), "{fronted}");
    let elsewhere = curl("", "allowed").replace("test/mcp", "test/elsewhere");
    assert!(user.sh(&elsewhere).stdout.contains("isError"));
    assert_eq!(site.server.calls_of("allowed"), 0);
    assert_no_miss(&daemon);
}

#[test]
fn a_bridge_is_judged_once_and_a_browser_is_left_alone() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("1");
    let daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    // Neither has our root.
    let user = sandbox.user(USER_A).with_roots(sandbox.path("cert.pem"));
    exercise(user.sdk(Sdk::TypeScript1, &sandbox.node_server("mcp-remote", &[URL])));
    assert_eq!(site.server.calls_of("forbidden"), 0);
    assert_eq!(daemon.trail().records("call").len(), 5);
    assert_eq!(daemon.trail().records("miss"), [] as [Value; 0]);
    let record = &daemon.trail().wait_for("hosted", 1)[0];
    assert_eq!(record["reason"], "a bridge's calls are judged on stdio");

    fs::copy("/usr/bin/curl", sandbox.path("bin/firefox")).unwrap();
    let page = user
        .sh(&format!("firefox -sS -i https://{HOST}/authorize"))
        .success();
    assert!(page.stdout.contains("Alt-Svc"));
    let record = &daemon.trail().wait_for("hosted", 2)[1];
    assert_eq!(record["reason"], "a browser is not inspected");
    daemon.cli(&["status"]).success();
}

#[test]
fn the_conformance_suite_scores_the_same() {
    let sandbox = Sandbox::new();
    sandbox.hosted_site("1");
    let setup = sandbox.inspecting(INSPECT).policy(POLICY);
    let results = sandbox.shared_dir("results");
    let script = format!(
        "cd {} && node ../node_modules/.bin/conformance server --suite all --url https://{HOST}/conformance | grep '^[✓✗]'",
        results.display()
    );
    let without = sandbox.trusting(USER_A).sh(&script).success().stdout;
    // Beside the three that a local server fails, the one on DNS rebinding wants a local URL.
    assert_eq!(
        [without.lines().count(), without.matches('✓').count()],
        [32, 28],
        "{without}"
    );
    let daemon = setup.start();
    assert_eq!(sandbox.trusting(USER_A).sh(&script).stdout, without);
    assert!(
        daemon
            .trail()
            .verdicts()
            .contains(&"test_sampling allow".to_owned())
    );
}

#[test]
fn run_gives_its_command_a_root_beside_those_that_it_had() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    let setup = sandbox
        .daemon()
        .policy(POLICY)
        .config(&format!("[hosted]\n{INSPECT}"));
    let temporary = sandbox.shared_dir("tmp");
    let script = format!(
        "{} && {TLS_CLIENT} burst 1 && curl -sS -d kept https://other.test/v1/echo && \
         node -e \"fetch('https://other.test/v1/echo').then(() => fetch('https://{HOST}/v1/echo'))\"",
        curl("", "allowed"),
    );
    let mut command = sandbox
        .root()
        .with_roots(sandbox.path("cert.pem"))
        .command("mcpfence");
    command
        .env("TMPDIR", &temporary)
        .env("SUDO_UID", USER_A.uid.to_string());
    command
        .arg("run")
        .args(setup.options())
        .args(["--", "sh", "-c", &script]);
    let finished = run(&mut command).success();
    assert!(finished.stdout.ends_with("denied\nkept"), "{finished:?}");
    assert!(
        finished.stderr.contains("1 allowed, 1 denied in"),
        "{finished:?}"
    );
    assert_eq!(site.server.calls_of("forbidden"), 0);
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[test]
fn a_root_is_for_one_host_and_only_the_leaf_s_key_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.certificate();
    sandbox.inspecting(INSPECT);
    let file = format!("certificates/{HOST}.pem");
    let root = sandbox.outside(ROOT);
    let script = format!(
        "openssl crl2pkcs7 -nocrl -certfile {file} | openssl pkcs7 -print_certs -text -noout"
    );
    let shown = root.sh(&script).success().stdout;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    let constraints = format!(
        "Name Constraints: critical Permitted: DNS:{HOST} Excluded: DNS:.{HOST} IP:0.0.0.0/0.0.0.0 IP:0:0:0:0:0:0:0:0/0:0:0:0:0:0:0:0"
    );
    assert_eq!(shown.matches(&constraints).count(), 2, "{shown}");
    root.sh(&format!(
        "openssl verify -x509_strict -CAfile both.pem -untrusted {file} {file}"
    ))
    .success();
    let first = fs::read_to_string(sandbox.path(&file)).unwrap();
    assert_eq!(first.matches("BEGIN PRIVATE KEY").count(), 1);
    sandbox.outside(USER_A).sh(&format!("cat {file}")).exits(1);

    sandbox.inspecting(&format!("inspect = ['{HOST}', 'second.test']"));
    assert_eq!(fs::read_to_string(sandbox.path(&file)).unwrap(), first);
}
