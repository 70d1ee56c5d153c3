use std::io::Write;

use mcpfence_core::identity::ProcessId;

use super::*;

const THREE: &str = "all_tools: {limits: [{counter: n, max: 3, window: day}]}";

#[test]
fn a_call_that_cannot_be_recorded_is_denied_and_costs_nothing() {
    let host = Host::new(&format!(
        "{THREE}\ntools: {{pay: {{action: require_approval}}}}"
    ));
    let engine = host.open().unwrap();
    let mut judge = Judges::open(&engine, info("a"));
    call(&mut judge, "pay").unwrap();
    let root = Viewer::root();
    engine
        .approve(&engine.approvals(&root)[0].id, &root, None)
        .unwrap();

    host.recorder.is_full.store(true, Ordering::Relaxed);
    for tool in ["pay", "t", "t", "t"] {
        assert!(call(&mut judge, tool).unwrap().contains("audit trail"));
    }
    host.recorder.is_full.store(false, Ordering::Relaxed);
    assert_eq!(call(&mut judge, "pay"), None);
    assert_eq!(room(&mut judge, "t"), 2);
}

#[test]
fn an_unrecorded_call_passes_if_nothing_is_enforced_or_the_setting_says_so() {
    for (body, on_failure) in [
        ("mode: observe", OnFailure::DenyWhenEnforcing),
        ("", OnFailure::Continue),
    ] {
        let recorder = Arc::new(MemoryRecorder {
            is_full: true.into(),
            on_failure,
            ..MemoryRecorder::default()
        });
        let host = Host {
            recorder,
            ..Host::new(body)
        };
        assert_eq!(
            call(&mut Judges::open(&host.open().unwrap(), info("a")), "t"),
            None
        );
    }
}

#[test]
fn a_torn_line_loses_nothing_before_or_after_it() {
    let host = Host::new(THREE);
    for _ in 0..2 {
        assert_eq!(
            call(&mut Judges::open(&host.open().unwrap(), info("a")), "t"),
            None
        );
        let mut file = fs::File::options()
            .append(true)
            .open(host.file("counters.log"))
            .unwrap();
        file.write_all(b"{\"added\":{\"own").unwrap();
    }
    assert_eq!(
        room(&mut Judges::open(&host.open().unwrap(), info("a")), "t"),
        1
    );
}

#[test]
fn rewriting_the_file_under_load_loses_no_charge() {
    let host = Host::new("all_tools: {limits: [{counter: n, max: 3000, window: day}]}");
    let engine = host.open().unwrap();
    engine.shutdown();
    std::thread::scope(|scope| {
        let charging = scope.spawn(|| room(&mut Judges::open(&engine, info("a")), "t"));
        while !charging.is_finished() {
            engine.0.counters.lock().force_rewrite();
            engine.0.counters.maintain();
        }
        assert_eq!(charging.join().unwrap(), 3000);
    });
    assert_eq!(host.open().unwrap().limits(&Viewer::root())[0].used, "3000");
}

#[test]
fn counts_are_kept_while_their_file_cannot_be_written() {
    let host = Host::new(THREE);
    let engine = host.open().unwrap();
    fs::create_dir(host.file("counters.new")).unwrap();
    engine.0.counters.lock().force_rewrite();
    engine.shutdown();
    assert!(engine.status().state_errors > 0);
    assert_eq!(room(&mut Judges::open(&engine, info("a")), "t"), 3);

    fs::remove_dir(host.file("counters.new")).unwrap();
    fs::remove_file(host.file("counters.log")).unwrap();
    engine.0.counters.maintain();
    assert_eq!(
        room(&mut Judges::open(&host.open().unwrap(), info("a")), "t"),
        0
    );
}

#[test]
fn a_session_s_counts_wait_for_it_and_end_with_it() {
    let host = Host::new("all_tools: {rate_limit: {max: 3, window: day}}");
    let mut judge = Judges::open(&host.open().unwrap(), info("a"));
    call(&mut judge, "t");
    judge.suspend();

    let (engine, root) = (host.open().unwrap(), Viewer::root());
    let mut judge = engine.resume(info("a"));
    assert_eq!(room(&mut judge, "t"), 2);
    assert_eq!(
        (
            engine.sessions(&root)[0].calls,
            engine.limits(&root)[0].share
        ),
        (4, 1.0)
    );
    drop(judge);
    assert_eq!(engine.0.counters.lock().iter().count(), 0);
}

#[test]
fn an_overlay_restricts_one_cgroup_on_counters_of_its_own() {
    let host = Host::new(THREE);
    fs::create_dir(host.dir.path().join("job")).unwrap();
    let extra = host.write(
        "job/p.yaml",
        &format!("version: 1\ndefault: allow\nhide: [x]\n{THREE}"),
    );
    let engine = host.open().unwrap();
    engine.shutdown();
    let mut judge = Judges::open(&engine, info("a"));

    let _beside = engine.overlay("/jo", &extra).unwrap();
    assert_eq!(call(&mut judge, "x"), None);
    let replaced = engine.overlay("/job", &extra).unwrap();
    let overlay = engine.overlay("/job", &extra).unwrap();
    drop(replaced);
    assert!(call(&mut judge, "x").unwrap().contains("p#/hide/x"));
    assert_eq!(call(&mut judge, "t"), None);
    drop(overlay);
    assert_eq!(room(&mut judge, "x"), 1);
}

#[test]
fn a_user_s_servers_and_requests_are_bounded() {
    let host = Host::new("all_tools: {action: require_approval}");
    let (engine, root) = (host.open().unwrap(), Viewer::root());
    let mut judge = Judges::open(&engine, info("a"));
    judge.listed(Json::parse(br#"{"name":"pinned"}"#).unwrap());
    for number in 0..300 {
        let server = ServerName::new(&format!("exe:/{number}"));
        let mut other = Judges::open(
            &engine,
            SessionInfo {
                server,
                ..info("b")
            },
        );
        other.listed(Json::parse(br#"{"name":"throwaway"}"#).unwrap());
        call(&mut other, "t").unwrap();
    }
    assert_eq!(
        (engine.servers(&root).len(), engine.approvals(&root).len()),
        (256, 64)
    );
    assert_eq!(engine.tools(&root).pop().unwrap().name, "pinned");
    assert!(call(&mut judge, "t").unwrap().contains("too many"));
}

#[test]
fn one_user_s_histories_are_bounded_until_their_clients_end() {
    let engine = Host::new("").open().unwrap();
    engine.shutdown();
    let history = &engine.0.history;
    // Above the kernel's limit, so that no process has these pids.
    let client = |number: u32| ProcessId {
        pid: 5_000_000 + number,
        start: 1,
    };
    let is_known = |number, uid| {
        history.note_call(client(number), Some(uid), &"x".repeat(1000));
        history.called_by(client(number)).is_some()
    };
    assert!((0..12_000).any(|number| !is_known(number, 1000)));
    assert!(is_known(20_000, 1001));
    history.sweep(Timestamp::now());
    assert!(is_known(20_001, 1000));
}

#[test]
fn only_root_approves_for_an_unknown_caller() {
    let host = Host::new("approvers: [staff]\nall_tools: {action: require_approval}");
    let (engine, root) = (host.open().unwrap(), Viewer::root());
    call(
        &mut Judges::open(
            &engine,
            SessionInfo {
                caller: Caller::default(),
                ..info("a")
            },
        ),
        "t",
    );
    let member = Viewer {
        uid: 7,
        groups: vec!["staff".into()],
        ..Viewer::root()
    };
    let id = &engine.approvals(&root)[0].id;
    assert!(matches!(
        engine.approve(id, &member, None),
        Err(ActionError::Forbidden(_))
    ));
    assert!(engine.approve(id, &root, None).is_ok());
}

#[test]
fn an_idle_session_does_not_keep_a_replaced_policy() {
    let host = Host::new("hide: [old]");
    let engine = host.open().unwrap();
    let mut judge = Judges::open(&engine, info("a"));
    let _on_trial = engine.open_on_trial(info("b"));
    assert!(call(&mut judge, "old").is_some());
    let file = Arc::downgrade(&engine.0.policy.current().policy.files()[0]);

    engine.shutdown();
    host.write("p.yaml", "version: 1\ndefault: allow\nhide: [new]");
    engine.reload("root").unwrap();
    assert_eq!(file.strong_count(), 0);
    assert_eq!(call(&mut judge, "old"), None);
    assert!(call(&mut judge, "new").is_some());
}
