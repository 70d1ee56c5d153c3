//! Every single bad byte and every cut of a state log.

use mcpfence_core::policy::Counters;

use super::*;
use crate::engine::tools::inventory;

/// The bytes of a `counters.log` with two charges.
fn two_charges() -> (Host, Vec<u8>) {
    let host = Host::new("all_tools: {limits: [{counter: n, max: 2, window: day}]}");
    let engine = host.open().unwrap();
    assert_eq!(room(&mut Judges::open(&engine, info("a")), "t"), 2);
    engine.shutdown();
    let bytes = fs::read(host.file("counters.log")).unwrap();
    (host, bytes)
}

/// What the file gives, and whether it was reported as damaged.
fn reopen(host: &Host) -> (String, bool) {
    let recorder = MemoryRecorder::default();
    let counters = StateLog::<Counters>::open(&host.file(""), &recorder).unwrap();
    let is_reported = !recorder.events.lock().is_empty();
    (format!("{:?}", counters.usage(|_| true)), is_reported)
}

#[test]
fn any_changed_byte_is_reported_or_changes_nothing() {
    let (host, whole) = two_charges();
    let (expected, _) = reopen(&host);
    // With no draft there is no rewrite, and so no wait for the disk.
    fs::create_dir(host.file("counters.new")).unwrap();
    for at in 0..whole.len() {
        for byte in [0, b'\n', b' ', b'"', b'#', b'7', 0xff, whole[at] ^ 1] {
            let mut bytes = whole.clone();
            bytes[at] = byte;
            fs::write(host.file("counters.log"), bytes).unwrap();
            let (usage, is_reported) = reopen(&host);
            assert!(is_reported || usage == expected, "{byte} at {at}");
        }
    }
}

#[test]
fn a_file_cut_anywhere_is_not_damaged_then_or_later() {
    let (host, mut whole) = two_charges();
    let (expected, _) = reopen(&host);
    let complete = whole.len();
    whole.extend(r#"{"added":{"key":"é\u0007","n":[-1.5,null,true]"#.as_bytes());
    for length in 0..whole.len() {
        for zeros in [0, 100] {
            let bytes = [&whole[..length], &vec![0; zeros]].concat();
            fs::write(host.file("counters.log"), bytes).unwrap();
            for _ in 0..2 {
                let (usage, is_reported) = reopen(&host);
                assert!(!is_reported, "cut at {length}");
                assert!(length < complete || usage == expected, "cut at {length}");
            }
        }
    }
}

#[test]
fn disused_pins_make_room_only_when_tools_run_out_and_that_is_recorded() {
    let host = Host::new("pin: true");
    let engine = host.open().unwrap();
    engine.shutdown();
    let list = |number: usize| {
        let server = ServerName::new(&format!("exe:/{number}"));
        let mut judge = Judges::open(
            &engine,
            SessionInfo {
                server,
                ..info("a")
            },
        );
        judge.listed(Json::parse(br#"{"name":"t"}"#).unwrap());
    };
    let change = |change: fn(&mut inventory::UserInventory)| {
        change(
            engine
                .0
                .inventory
                .lock()
                .users
                .get_mut(&Some(1000))
                .unwrap(),
        );
    };
    list(0);
    change(|holdings| {
        let server = holdings.servers.get_mut(&ServerName::new("exe:/0"));
        server.unwrap().sighting.last_seen = Timestamp::UNIX_EPOCH;
    });
    (1..300).for_each(list);
    assert_eq!(engine.servers(&Viewer::root()).len(), 300);

    change(|holdings| holdings.tools += 18_000);
    list(300);
    assert_eq!(engine.servers(&Viewer::root()).len(), 300);
    let events = host.recorder.events.lock();
    assert!(events.iter().any(|event| {
        matches!(event, Event::StateLoss(loss) if loss.reason.contains("exe:/0 was forgotten"))
    }));
}
