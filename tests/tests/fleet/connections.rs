//! Certificates, and connections to the store that break.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use mcpfence_tests::*;

use crate::store::Store;
use crate::{PATIENT, daemon, limiting};

const THREE: &str = "{counter: n, max: 3, window: hour, scope: fleet}";
const TLS_URL: &str = "rediss://127.0.0.1:6380";

/// Stands between the daemon and the store.
#[derive(Default)]
struct Firewall {
    connections: AtomicUsize,
    /// Connections with a lower number carry nothing more, and are not closed.
    forgotten_below: AtomicUsize,
    /// The next script is run, and its connection is closed in place of the reply.
    cuts_next_reply: AtomicBool,
}

impl Firewall {
    const URL: &str = "redis://127.0.0.1:7000";

    fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:7000").unwrap();
        let firewall = Arc::new(Self::default());
        let shared = Arc::clone(&firewall);
        thread::spawn(move || {
            for client in listener.incoming() {
                let number = shared.connections.fetch_add(1, SeqCst);
                let firewall = Arc::clone(&shared);
                thread::spawn(move || firewall.carry(number, client?));
            }
        });
        firewall
    }

    /// Requests and replies alternate, and on loopback each is small enough to come in one read.
    fn carry(&self, number: usize, mut client: TcpStream) -> io::Result<()> {
        let mut store = TcpStream::connect("127.0.0.1:6379")?;
        let mut buffer = [0; 16 << 10];
        while let count @ 1.. = client.read(&mut buffer)? {
            if number < self.forgotten_below.load(SeqCst) {
                continue;
            }
            let is_script = buffer[..count].windows(7).any(|word| word == b"EVALSHA");
            store.write_all(&buffer[..count])?;
            let count = store.read(&mut buffer)?;
            if is_script && self.cuts_next_reply.swap(false, SeqCst) {
                break;
            }
            client.write_all(&buffer[..count])?;
        }
        Ok(())
    }
}

#[test]
fn a_connection_that_was_dropped_silently_denies_no_call() {
    let sandbox = Sandbox::new();
    let _store = Store::start(&sandbox, &[]);
    let firewall = Firewall::start();
    let setup = daemon(&sandbox, &limiting(THREE), Firewall::URL);
    let daemon = setup.config("[judge]\nfleet_timeout_ms = 10000").start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    session.call("shared", json!({})).allowed();

    let open = firewall.connections.load(SeqCst);
    firewall.forgotten_below.store(open, SeqCst);
    let passed = [(); 3].map(|()| session.call("shared", json!({})).is_allowed());
    assert_eq!(passed, [true, true, false]);
    assert_eq!(daemon.status()["fleet"]["failures"], 0);
}

#[test]
fn a_charge_whose_reply_is_lost_is_not_sent_again() {
    let sandbox = Sandbox::new();
    let _store = Store::start(&sandbox, &[]);
    let firewall = Firewall::start();
    let _daemon = daemon(&sandbox, &limiting(THREE), Firewall::URL).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    session.call("shared", json!({})).allowed();

    firewall.cuts_next_reply.store(true, SeqCst);
    let cut = session.call("shared", json!({})).denied();
    assert!(cut.text().contains("cannot be reached"));
    let third = wait_for("the store to be asked again", || {
        let reply = session.call("shared", json!({}));
        (!reply.text().contains("cannot be reached")).then_some(reply)
    });
    third.allowed();
    session.call("shared", json!({})).denied();
}

#[test]
fn a_store_that_demands_a_client_certificate_is_shown_one() {
    let sandbox = Sandbox::new();
    sandbox.certificate();
    let tls = "--port 0 --tls-port 6380 --tls-cert-file cert.pem --tls-key-file key.pem \
               --tls-ca-cert-file cert.pem";
    let _store = Store::start(&sandbox, &tls.split(' ').collect::<Vec<_>>());
    let identity = "fleet_certificate_file = 'cert.pem'\nfleet_key_file = 'key.pem'";
    let authority = "fleet_ca_file = 'cert.pem'";
    for (files, is_allowed) in [
        (authority.to_owned(), false),
        (identity.to_owned(), false),
        (format!("{identity}\n{authority}"), true),
    ] {
        let setup = daemon(&sandbox, &limiting(THREE), TLS_URL);
        let mut daemon = setup.config(&format!("{PATIENT}\n{files}")).start();
        let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
        let reply = session.call("shared", json!({}));
        assert_eq!(reply.is_allowed(), is_allowed, "{files}");
        session.finish();
        daemon.stop();
    }
}

#[test]
fn a_mistake_in_the_certificates_is_named_at_the_start() {
    let sandbox = Sandbox::new();
    sandbox.certificate();
    std::fs::rename(sandbox.path("key.pem"), sandbox.path("other.pem")).unwrap();
    sandbox.certificate();
    let pair = |certificate: &str, key: &str| {
        format!("fleet_certificate_file = '{certificate}'\nfleet_key_file = '{key}'")
    };
    for (url, files, said) in [
        (TLS_URL, "fleet_key_file = 'key.pem'".into(), "set both"),
        (
            TLS_URL,
            "fleet_ca_file = 'absent'".into(),
            "cannot read absent",
        ),
        (
            TLS_URL,
            pair("key.pem", "key.pem"),
            "key.pem holds no PEM certificate",
        ),
        (
            TLS_URL,
            pair("cert.pem", "cert.pem"),
            "cert.pem holds no unencrypted",
        ),
        (
            TLS_URL,
            pair("cert.pem", "other.pem"),
            "with the key other.pem",
        ),
        (crate::URL, pair("cert.pem", "key.pem"), "rediss://"),
    ] {
        let setup = daemon(&sandbox, &limiting(THREE), url).config(&format!("[judge]\n{files}"));
        let errors = run(&mut setup.command(&[])).exits(2).stderr;
        assert!(errors.contains(said), "{errors}");
    }
}
