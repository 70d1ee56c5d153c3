//! Twenty daemons, each in its own cgroup and network namespace, run from one place.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use mcpfence_tests::collector::collect;
use mcpfence_tests::*;

use crate::key::{Key, Signed, denying};
use crate::replicated::{Replicated, use_up_the_limit};
use crate::site::{Site, wait_for_problem, wait_for_serial};

const HOSTS: usize = 20;
const HUB: &str = "10.0.0.1";
const MAX: usize = 300;

struct Host {
    session: Session,
    daemon: Daemon,
    server: Server,
    network: Network,
    address: String,
    sandbox: Sandbox,
}

impl Host {
    fn start(number: usize, settings: &str) -> Self {
        let sandbox = Sandbox::new();
        let network = sandbox.other_network();
        let address = format!("10.1.{number}.2");
        network.link(&format!("10.1.{number}.1/24"), &format!("{address}/24"));
        let server = sandbox.fixture();
        let (daemon, session) = network.within(|| {
            let route = format!("ip route add default via 10.1.{number}.1");
            sandbox.outside(ROOT).sh(&route).success();
            let daemon = sandbox.daemon().config(settings).start();
            (daemon, sandbox.user(USER_A).connect(&server).initialize())
        });
        Self {
            session,
            daemon,
            server,
            network,
            address,
            sandbox,
        }
    }
}

#[test]
fn twenty_hosts_follow_one_bundle_lose_no_record_and_keep_a_limit_through_a_failover() {
    let hub = Sandbox::new();
    hub.outside(ROOT)
        .sh(&format!("ip address add {HUB}/32 dev lo"))
        .success();
    let site = Site::new(&hub);
    let mut store = Replicated::start(&hub, HUB);
    let key = Key::new(&hub, "key");
    let first = key.sign_policy(1, &denying("old"), &[]);
    site.publish(&first);
    let export = format!(
        "[export]\notlp_url = 'https://{HUB}:8443'\nca_file = {:?}\n",
        site.certificate
    );
    let bundle = site.settings(&[&key]).replace("127.0.0.1", HUB);
    let settings = [bundle, export, store.settings()].concat();
    let mut hosts = Vec::from_iter((0..HOSTS).map(|number| Host::start(number, &settings)));
    for host in &hosts {
        wait_for_serial(&host.daemon, 1);
    }

    let limit = format!(
        "tools: {{shared: {{limits: [{{counter: n, max: {MAX}, window: hour, scope: fleet}}]}}}}"
    );
    let second = key.sign_policy(2, &(denying("new") + &limit), &[]);
    all_enforce_within_one_poll(&site, &second, &mut hosts);
    let tampered = Signed {
        bundle: second
            .bundle
            .replace("new", "own")
            .replace("\"serial\": 2", "\"serial\": 3"),
        ..second.clone()
    };
    for (bad, why) in [(&first, "is older than 2"), (&tampered, "does not fit")] {
        site.publish(bad);
        for host in &mut hosts {
            wait_for_problem(&host.daemon, why);
            host.session.call("new", json!({})).denied();
        }
    }
    every_record_arrives_through_kills(&mut hosts);
    a_crash_of_the_primary_admits_no_more_than_the_limit(&mut store, &mut hosts);
}

fn all_enforce_within_one_poll(site: &Site, signed: &Signed, hosts: &mut [Host]) {
    let etag = site.publish(signed);
    for host in hosts {
        let answers = wait_for("two polls", || {
            let polls = site.polls().into_iter();
            let own = polls.filter(|it| it.from == host.address && it.etag == etag);
            Some(Vec::from_iter(own.map(|it| it.status))).filter(|it| it.len() >= 2)
        });
        // A host sends an ETag only once that bundle is in force.
        assert_eq!(answers[..2], ["200", "304"]);
        host.session.call("new", json!({})).denied();
        host.session.call("old", json!({})).allowed();
    }
}

/// The endpoint has been down since the start, and comes up halfway through the kills.
fn every_record_arrives_through_kills(hosts: &mut [Host]) {
    let mut random = fastrand::Rng::with_seed(20);
    let mut victims = Vec::from_iter((0..HOSTS).chain(0..HOSTS));
    random.shuffle(&mut victims[..HOSTS]);
    random.shuffle(&mut victims[HOSTS..]);
    let received = Arc::<Mutex<Vec<String>>>::default();
    for (round, victim) in victims.into_iter().enumerate() {
        if round == HOSTS {
            start_endpoint(received.clone());
        }
        for host in hosts.iter_mut() {
            host.session.call("old", json!({"round": round})).allowed();
        }
        let host = &mut hosts[victim];
        if random.bool() {
            host.daemon.kill_gate();
        } else {
            host.daemon.kill();
            host.network.within(|| host.daemon.start());
        }
        // A session ends with the monitor, and with a gate that had yet to note its last reply.
        let user = host.sandbox.user(USER_A);
        host.session = host
            .network
            .within(|| user.connect(&host.server))
            .initialize();
    }
    for host in hosts {
        let trail = host.daemon.trail().text();
        assert_eq!(trail.matches("\"tool\":\"old\"").count(), 2 * HOSTS + 1);
        let positions = BTreeMap::from_iter(trail.lines().zip(0..));
        wait_until("every record", || {
            let received = received.lock().unwrap();
            let mut seen = BTreeSet::new();
            for position in received
                .iter()
                .filter_map(|line| positions.get(line.as_str()))
            {
                assert!(*position <= seen.len(), "a record came ahead of its turn");
                seen.insert(position);
            }
            seen.len() == positions.len()
        });
    }
}

fn start_endpoint(received: Arc<Mutex<Vec<String>>>) {
    collect(TcpListener::bind("127.0.0.1:4318").unwrap(), move |post| {
        let body: Value = serde_json::from_str(&post.body).unwrap();
        let records = body["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array();
        let lines = records
            .unwrap()
            .iter()
            .map(|it| it["body"]["stringValue"].as_str().unwrap().into());
        received.lock().unwrap().extend(lines);
        ("200 OK", "{}")
    });
}

fn a_crash_of_the_primary_admits_no_more_than_the_limit(
    store: &mut Replicated,
    hosts: &mut [Host],
) {
    let passed = AtomicUsize::new(0);
    let store = Mutex::new(store);
    let sessions = Vec::from_iter(hosts.iter_mut().map(|host| Mutex::new(&mut host.session)));
    parallel(HOSTS, |number| {
        use_up_the_limit(&mut sessions[number].lock().unwrap(), || {
            if passed.fetch_add(1, SeqCst) == MAX / 3 {
                store.lock().unwrap().kill_primary();
            }
        });
    });
    drop(sessions);
    let admitted: usize = hosts
        .iter()
        .map(|host| host.server.calls_of("shared"))
        .sum();
    println!("{admitted} calls passed a limit of {MAX}");
    // Each host may have been charged for a call or two whose reply was lost.
    assert!((MAX - 2 * HOSTS..=MAX).contains(&admitted), "{admitted}");
}
