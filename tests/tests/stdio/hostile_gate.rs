//! Plays a gate that has been taken over: the test stops the real one, and uses its sockets.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use mcpfence_link::hold::{FarEnd, FarEnds, HeldInput, HoldAsk, HoldError, NewChannels, Release};
use mcpfence_link::http::ConnectionId;
use mcpfence_link::ipc;
use mcpfence_link::message::{Ask, GateReport, Notice};
use mcpfence_link::policy_files::PolicyFiles;
use mcpfence_link::process::{ProcessFacts, ProcessKey};
use mcpfence_link::session::{SessionId, Toward};
use mcpfence_tests::process::Signal;
use mcpfence_tests::*;
use serde::de::DeserializeOwned;

use crate::rig::*;

struct Impostor {
    gate: u32,
    main: UnixStream,
    asks: UnixStream,
}

impl Impostor {
    /// The gate's first two sockets are its main one and one for asks.
    fn take_over(daemon: &Daemon) -> Self {
        let gate = daemon.gate_pid();
        process::stop(gate);
        let mut sockets = (3..)
            .filter(|fd| {
                fs::read_link(format!("/proc/{gate}/fd/{fd}"))
                    .is_ok_and(|to| to.to_string_lossy().starts_with("socket:"))
            })
            .map(|fd| UnixStream::from(process::copy_descriptor(gate, fd)));
        let impostor = Self {
            gate,
            main: sockets.next().unwrap(),
            asks: sockets.next().unwrap(),
        };
        impostor.report(&GateReport::Beat);
        impostor
    }

    fn report(&self, report: &GateReport) {
        ipc::send(&self.main, report, &[]).unwrap();
    }

    #[track_caller]
    fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> T {
        self.report(&GateReport::Beat);
        let (answer, fds) = exchange(&self.asks, ask);
        assert!(fds.is_empty(), "{ask:?} gave a descriptor");
        answer
    }

    fn next_hold(&self) -> (HeldInput, UnixStream) {
        wait_for("a hold", || {
            self.report(&GateReport::Beat);
            if !ipc::is_readable_within(&self.main, Duration::from_millis(100)) {
                return None;
            }
            match ipc::receive(&self.main).unwrap() {
                (Notice::HeldInput(held), mut fds) => Some((*held, fds.remove(0).into())),
                _ => None,
            }
        })
    }

    #[track_caller]
    fn assert_replaced(self, daemon: &Daemon) {
        // Beats go on, so that silence is not what ends it.
        wait_until("the monitor to end the gate", || {
            let _ = ipc::send(&self.main, &GateReport::Beat, &[]);
            !process::is_alive(self.gate)
        });
        drop((self.main, self.asks));
        daemon.wait_for_gate_after(self.gate);
    }

    fn leave(self, daemon: &Daemon) {
        process::signal(self.gate, Signal::SIGKILL);
        self.assert_replaced(daemon);
    }
}

#[track_caller]
fn exchange<T: DeserializeOwned>(
    socket: &UnixStream,
    ask: &impl serde::Serialize,
) -> (T, Vec<OwnedFd>) {
    ipc::send(socket, ask, &[]).unwrap();
    assert!(ipc::is_readable_within(socket, DEADLINE));
    ipc::receive(socket).unwrap()
}

fn key(pid: u32) -> ProcessKey {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let start = stat.rsplit_once(')').unwrap().1.split_whitespace().nth(19);
    ProcessKey {
        pid,
        start: start.unwrap().parse().unwrap(),
    }
}

fn sleeper(actor: &Actor) -> Child {
    actor.command("sleep").arg("600").spawn().unwrap()
}

#[track_caller]
fn assert_untouched(mut victim: Child) {
    assert!(process::is_alive(victim.id()) && !process::is_held(victim.id()));
    victim.kill().unwrap();
    victim.wait().unwrap();
}

#[test]
fn nothing_that_was_not_offered_is_touched_or_told() {
    let mut rig = Rig::new();
    let secret = rig.sandbox.write("secret.yaml", "hunter2");
    let victims = [
        sleeper(&rig.sandbox.root()),
        sleeper(&rig.sandbox.outside(ROOT)),
    ];
    let waiting = rig.connect(&rig.sandbox.fixture());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let listener_id = rustix::fs::fstat(&listener).unwrap().st_ino;
    // A session that an earlier daemon opened, whose ends the gate must name.
    let resumed = rig.connect(&rig.sandbox.fixture()).initialize();
    rig.daemon.restart();
    let impostor = Impostor::take_over(&rig.daemon);

    for pid in [
        victims[0].id(),
        victims[1].id(),
        waiting.pid,
        rig.daemon.pid(),
    ] {
        let key = key(pid);
        for id in 0..4 {
            impostor.ask::<()>(&Ask::Reclaim {
                id: SessionId(id),
                server: Some(key),
                client: Some(key),
                engine_client: Some(key),
                server_input: 0,
            });
        }
        // No answer is the single byte that stands for none, an empty list or false.
        for ask in [
            Ask::Describe(key),
            Ask::Cgroup(key),
            Ask::Container(key),
            Ask::Mounts(key),
            Ask::Parent(key),
            Ask::Ancestors(key),
            Ask::SocketPeers(key),
            Ask::IsBusy(key),
            Ask::Directory(key),
            Ask::RealPath(key, "/etc".into()),
            Ask::Resolve(key, "/etc".into()),
            Ask::ResolveAll(key, vec!["/etc".into()]),
            Ask::Stamps(key, vec!["/etc".into()]),
            Ask::Exists(key, "/etc".into()),
        ] {
            assert_eq!(impostor.ask::<u8>(&ask), 0, "{ask:?}");
        }
        impostor.ask::<()>(&Ask::Dismiss(key));
        impostor.ask::<()>(&Ask::Unwatch(key));
    }
    assert!(
        impostor
            .ask::<Result<Vec<u8>, String>>(&Ask::SettingsFile(secret.clone()))
            .is_err()
    );
    assert!(
        impostor
            .ask::<Option<PolicyFiles>>(&Ask::Overlay(secret))
            .is_none()
    );
    assert!(
        impostor
            .ask::<Result<(), String>>(&Ask::FleetSocket)
            .is_err()
    );
    impostor.ask::<()>(&Ask::Steer(listener_id, true));
    assert_eq!(impostor.ask::<u8>(&Ask::Server(listener_id)), 0);
    assert_eq!(impostor.ask::<u8>(&Ask::Listeners), 0);
    for id in 0..4 {
        assert_eq!(impostor.ask::<u8>(&Ask::Dial(ConnectionId(id))), 0);
        assert_eq!(impostor.ask::<u8>(&Ask::FindDialer(ConnectionId(id))), 0);
    }
    // What was offered is told.
    assert!(
        impostor
            .ask::<Option<ProcessFacts>>(&Ask::Describe(key(resumed.pid)))
            .is_some()
    );

    impostor.leave(&rig.daemon);
    victims.into_iter().for_each(assert_untouched);
    assert_caught(waiting);
}

#[test]
fn a_hold_gives_no_credentials_no_kill_and_no_paths_with_the_client_s_rights() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture().wrapped(&["env", "API_TOKEN=hunter2"]);
    let mut session = rig.connect(&server);
    let impostor = Impostor::take_over(&rig.daemon);
    session.send(&allowed(1));
    let (held, socket) = impostor.next_hold();

    let told = format!("{held:?}");
    assert!(
        told.contains("API_TOKEN=") && !told.contains("hunter2"),
        "{told}"
    );
    let (ends, _): (Result<Option<FarEnds>, HoldError>, _) =
        exchange(&socket, &HoldAsk::FindClient);
    let FarEnd::Client(client) = ends.unwrap().unwrap().peer else {
        panic!("no client");
    };
    let resolve = |key, path: &str| impostor.ask::<Option<String>>(&Ask::Resolve(key, path.into()));
    assert_eq!(resolve(client.key, "/etc"), None);
    assert_eq!(
        resolve(held.process.key, "/usr/../etc").as_deref(),
        Some("/etc")
    );
    assert_eq!(
        resolve(
            held.process.key,
            &format!("{}/run/x", rig.daemon.setup.state_dir.display())
        ),
        None
    );

    exchange::<Option<Duration>>(&socket, &HoldAsk::Release(Release::Kill { dismiss: false }));
    session.receive().allowed();
    impostor.leave(&rig.daemon);
    assert_caught(session);
}

#[test]
fn a_gate_that_breaks_off_a_splice_is_replaced_and_the_next_one_governs() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let swap = HoldAsk::SwapChannels {
        description: Vec::new(),
        is_whole: true,
    };
    for (makes_channels, last) in [
        (false, swap),
        (false, HoldAsk::MakeChannels),
        (false, HoldAsk::TakeConnection),
        (true, HoldAsk::MakeChannels),
        (true, HoldAsk::Release(Release::Dismiss)),
    ] {
        let mut session = rig.connect(&server);
        let impostor = Impostor::take_over(&rig.daemon);
        session.send(&forbidden(1));
        let (_, socket) = impostor.next_hold();
        if makes_channels {
            let (ends, _) =
                exchange::<Result<Option<FarEnds>, HoldError>>(&socket, &HoldAsk::FindClient);
            assert!(ends.is_ok());
            let (made, fds) =
                exchange::<Result<NewChannels, HoldError>>(&socket, &HoldAsk::MakeChannels);
            assert!(made.is_ok() && fds.len() == 4);
        }
        ipc::send(&socket, &last, &[]).unwrap();
        impostor.assert_replaced(&rig.daemon);
        session.receive().denied();
        assert_governed(session);
    }
    assert_eq!(server.calls_of("forbidden"), 0);
}

#[test]
fn a_malformed_oversized_or_untimely_message_gets_the_gate_replaced() {
    let rig = Rig::new();
    let framed = |body: &[u8]| [&(body.len() as u64).to_le_bytes(), body].concat();
    let report = |report| framed(&ipc::encode(&report).unwrap());
    let for_either = [
        framed(b""),
        framed(&[0xff; 40]),
        u64::MAX.to_le_bytes().to_vec(),
        (ipc::MAX_MESSAGE_BYTES as u64 + 1).to_le_bytes().to_vec(),
    ];
    let for_main = [
        report(GateReport::Stopping),
        report(GateReport::Stopped(Vec::new())),
        report(GateReport::Ready { first_seq: 0 }),
        report(GateReport::Saved {
            id: SessionId(1),
            description: Vec::new(),
        }),
    ];
    let on_asks = for_either.iter().map(|bytes| (false, bytes));
    for (is_main, bytes) in for_either
        .iter()
        .chain(&for_main)
        .map(|bytes| (true, bytes))
        .chain(on_asks)
    {
        let impostor = Impostor::take_over(&rig.daemon);
        let mut socket = if is_main {
            &impostor.main
        } else {
            &impostor.asks
        };
        socket.write_all(bytes).unwrap();
        impostor.assert_replaced(&rig.daemon);
    }
    assert_governed(rig.connect(&rig.sandbox.fixture()));
    assert_eq!(rig.count("/capture/gate_restarts"), 12);
}

#[test]
fn thousands_of_random_messages_leave_the_monitor_as_it_was() {
    let rig = Rig::new();
    let victim = sleeper(&rig.sandbox.root());
    let offered = rig.connect(&rig.sandbox.fixture()).initialize();
    let impostor = Impostor::take_over(&rig.daemon);
    let descriptors = process::descriptor_count(rig.daemon.pid());
    let paths = [
        "",
        "/",
        "..",
        "a\0b",
        "/proc/self/root",
        "/\u{212a}",
        &"/a".repeat(3000),
    ];
    let mut seeds = Vec::new();
    for key in [key(victim.id()), key(offered.pid)] {
        seeds.extend([
            Ask::Describe(key),
            Ask::SocketPeers(key),
            Ask::Steer(7, true),
        ]);
        seeds.extend(paths.map(|path| Ask::Resolve(key, path.into())));
        seeds.push(Ask::ResolveAll(key, paths.map(String::from).into()));
        seeds.push(Ask::Stamps(key, paths.map(String::from).into()));
    }
    seeds.push(Ask::SettingsFile(PathBuf::from("/nonexistent")));
    let (_, enclosed) = std::io::pipe().unwrap();

    let mut random = fastrand::Rng::with_seed(1);
    let mut sent = 0;
    while sent < 5000 {
        let mut bytes = ipc::encode(random.choice(&seeds).unwrap()).unwrap();
        for _ in 0..random.usize(..3) {
            let at = random.usize(..bytes.len());
            bytes[at] = if at == 0 {
                random.u8(..26)
            } else {
                random.u8(..)
            };
        }
        if random.bool() {
            bytes.truncate(random.usize(1..=bytes.len().min(4)));
        }
        if ipc::decode::<Ask>(&bytes).is_ok() {
            ipc::send_bytes(&impostor.asks, &bytes, &[enclosed.as_fd()]).unwrap();
            ipc::receive_bytes(&impostor.asks, usize::MAX).unwrap();
            sent += 1;
            let id = random.u64(2..);
            impostor.report(&GateReport::Closed(SessionId(id), Toward::Client));
            impostor.report(&GateReport::Ended(SessionId(id)));
            impostor.report(&GateReport::HungUp {
                dial: id,
                is_answered: false,
            });
            impostor.report(&GateReport::Beat);
        }
    }
    wait_until("the monitor to hold no more than it did", || {
        process::descriptor_count(rig.daemon.pid()) <= descriptors
    });
    impostor.leave(&rig.daemon);
    assert_untouched(victim);
    assert_governed(rig.connect(&rig.sandbox.fixture()));
}

#[test]
fn links_and_files_planted_in_the_state_directory_lead_root_nowhere() {
    let mut rig = Rig::new();
    let state = rig.daemon.setup.state_dir.clone();
    let gate_uid = fs::metadata(&state).unwrap().uid();
    let victim = sleeper(&rig.sandbox.outside(ROOT));
    let file = rig.sandbox.write("root-only/file", "precious");
    let folder = file.parent().unwrap().to_owned();
    let assert_intact = || {
        assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(
            [&file, &folder].map(|path| fs::metadata(path).unwrap().uid()),
            [0, 0]
        );
    };
    let plant = |name: &str, target: &PathBuf| {
        let path = state.join(name);
        let _ = fs::rename(&path, state.join(format!("was-{}", fastrand::u64(..))));
        symlink(target, &path).unwrap();
        lchown(&path, Some(gate_uid), None).unwrap();
    };
    let switch = |verb: &str| {
        rig.sandbox
            .outside(ROOT)
            .sh(&format!("mcpfence {verb} --state-dir {}", state.display()))
    };

    for name in [
        "daemon.pid",
        "off",
        "http.json",
        "audit.planted",
        "judge/planted",
    ] {
        plant(name, &file);
    }
    plant("run", &folder);
    plant("kept-planted", &folder);
    for name in ["audit.hard", "judge/hard"] {
        fs::hard_link(&file, state.join(name)).unwrap();
    }
    rig.daemon.restart();
    assert_governed(rig.connect(&rig.sandbox.fixture()));
    assert_intact();

    // `off` signals the process that this file names.
    let pid_file = state.join("daemon.pid");
    fs::remove_file(&pid_file).unwrap();
    fs::write(&pid_file, victim.id().to_string()).unwrap();
    lchown(&pid_file, Some(gate_uid), None).unwrap();
    let locked = fs::File::open(&pid_file).unwrap();
    locked.lock().unwrap();
    rig.daemon.stop();
    fs::remove_file(state.join("audit.loss")).unwrap();
    fs::hard_link(&file, state.join("audit.loss")).unwrap();
    switch("off").success();
    switch("on").success();
    assert_intact();
    assert_untouched(victim);
}
