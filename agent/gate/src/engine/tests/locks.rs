//! What may happen in the middle of slow work. Each test acts from inside that work.

use std::collections::BTreeSet;

use super::*;
use crate::engine::store::state_log::State;

/// A set of words. An entry says whether a word is in it.
#[derive(Clone, Default)]
struct Words {
    words: BTreeSet<String>,
    during_snapshot: Arc<Mutex<Option<Hook>>>,
}

impl State for Words {
    const FILE: &str = "words.log";
    const IF_DAMAGED: &str = "";
    type Entry = (String, bool);

    fn apply(&mut self, (word, is_in): Self::Entry) {
        if is_in {
            self.words.insert(word);
        } else {
            self.words.remove(&word);
        }
    }

    fn removes_secret((_, is_in): &Self::Entry) -> bool {
        !is_in
    }

    fn snapshot(&self) -> impl Iterator<Item = Self::Entry> {
        run_hook(&self.during_snapshot);
        self.words.iter().map(|word| (word.clone(), true))
    }
}

#[test]
fn a_rewrite_keeps_nobody_waiting_and_what_is_removed_meanwhile_leaves_with_the_next() {
    let dir = tempfile::tempdir().unwrap();
    let log = Arc::new(StateLog::<Words>::open(dir.path(), &MemoryRecorder::default()).unwrap());
    log.lock().commit([("secret".into(), true)]);
    let same_log = Arc::clone(&log);
    *log.lock().during_snapshot.lock() = Some(Box::new(move || {
        let mut words = same_log.try_lock().expect("the lock is free");
        words.commit([("secret".into(), false), ("later".into(), true)]);
    }));

    log.lock().force_rewrite();
    log.maintain();
    let saved = StateLog::<Words>::read_only(dir.path()).unwrap();
    assert_eq!(Vec::from_iter(saved.words), ["later"]);

    log.maintain();
    let text = fs::read_to_string(dir.path().join(Words::FILE)).unwrap();
    assert!(text.contains("later") && !text.contains("secret"), "{text}");
}

#[test]
fn a_request_that_went_just_before_a_crash_leaves_the_disk_after_it() {
    let host = Host::new("all_tools: {action: require_approval}");
    let engine = host.open().unwrap();
    engine.shutdown();
    call(&mut Judges::open(&engine, info("a")), "secret").unwrap();
    engine.0.expire_approvals(Timestamp::MAX);
    let file = host.file("approvals.log");
    assert!(fs::read_to_string(&file).unwrap().contains("secret"));

    host.open().unwrap().shutdown();
    assert!(!fs::read_to_string(&file).unwrap().contains("secret"));
}

#[test]
fn while_a_decision_is_recorded_nobody_waits_and_its_request_stays_as_it_is() {
    let host = Host::new("all_tools: {action: require_approval}");
    let engine = host.open().unwrap();
    engine.shutdown();
    let root = Viewer::root();
    let mut judge = Judges::open(&engine, info("a"));
    call(&mut judge, "pay").unwrap();
    let id = engine.approvals(&root).remove(0).id;
    engine.approve(&id, &root, None).unwrap();

    let same_engine = engine.clone();
    let same_id = id.clone();
    *host.recorder.during_record.lock() = Some(Box::new(move || {
        assert!(same_engine.0.approvals.try_lock().is_some());
        assert!(call(&mut judge, "pay").unwrap().contains(&same_id));
        let second = same_engine.reject(&same_id, &Viewer::root(), None);
        assert!(matches!(second, Err(ActionError::Conflict(_))));
    }));
    engine.reject(&id, &root, None).unwrap();

    assert!(host.recorder.during_record.lock().is_none());
    let denial = call(&mut Judges::open(&engine, info("b")), "pay").unwrap();
    assert!(denial.contains("rejected"), "{denial}");
}

#[test]
fn a_copy_of_the_inventory_and_the_next_change_touch_no_other_tool() {
    let host = Host::new("");
    let engine = host.open().unwrap();
    engine.shutdown();
    let mut judge = Judges::open(&engine, info("a"));
    for number in 0..100 {
        list(&mut judge, &format!("get_{number}"), "Old.");
    }

    let copy = engine.0.whole_inventory();
    list(&mut judge, "one_more", "New.");
    engine.0.read_all_tools();

    let (_, server) = copy.servers().next().unwrap();
    assert_eq!(server.tools.size(), 100);
    assert!(server.tools.values().all(|it| Arc::strong_count(it) == 1));
    assert_eq!(engine.tools(&Viewer::root()).len(), 101);
}

#[test]
fn accepting_many_tools_lets_go_of_the_inventory_after_each() {
    let host = Host::new("pin: true");
    let engine = host.open().unwrap();
    engine.shutdown();
    let mut judge = Judges::open(&engine, info("a"));
    for description in ["Old.", "New."] {
        for name in ["a", "b", "c"] {
            list(&mut judge, name, description);
        }
    }

    let same_engine = engine.clone();
    *host.recorder.during_record.lock() = Some(Box::new(move || {
        assert!(same_engine.0.inventory.try_lock().is_some());
        assert_eq!(same_engine.status().tools_changed, 2);
        list(&mut judge, "c", "Newer.");
    }));
    let accepted = engine.accept(&Acceptance::default(), &Viewer::root());

    let names = Vec::from_iter(accepted.unwrap().into_iter().map(|tool| tool.name));
    assert_eq!(names, ["a", "b"]);
    assert_eq!(engine.status().tools_changed, 1);
}
