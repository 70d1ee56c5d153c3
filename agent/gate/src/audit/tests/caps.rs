use super::*;
use crate::audit::files::{FileKind, TrailFile};

#[test]
fn a_hundred_mebibytes_through_a_cap_of_ten_stay_within_it() {
    let dir = scratch();
    let trail = open(&dir, 10);
    let heavy = |uid| {
        let cgroup = Some("x".repeat(8 << 10));
        Event::Call(CallRecord {
            cgroup,
            ..call_record(uid, "heavy")
        })
    };
    let largest = std::thread::scope(|scope| {
        let (trail, dir) = (&trail, dir.path());
        let flood = |uid| {
            scope.spawn(move || {
                let size_after_one = |_| {
                    trail.record(heavy(uid)).unwrap();
                    files::total_bytes(dir).unwrap()
                };
                (0..(100 << 20) / (8 << 10) / 2).map(size_after_one).max()
            })
        };
        [1000, 2000]
            .map(flood)
            .map(|writer| writer.join().unwrap())
            .into_iter()
            .max()
    });
    assert!(
        (8 << 20..=10 << 20).contains(&largest.flatten().unwrap()),
        "{largest:?}"
    );

    trail.close();
    let report = assert_intact(&dir);
    assert_eq!(
        report.records + report.kept_records + report.pruned_records,
        report.head.seq
    );
}

#[test]
fn one_users_flood_pushes_out_only_that_users_history() {
    let dir = scratch();
    let trail = open(&dir, 2);
    write(&trail, 600, |index| call(1000 + index as u32 % 3, "early"));
    write(&trail, 6000, |index| {
        if index % 50 == 0 {
            call(1000, "during")
        } else {
            bulky(2000)
        }
    });
    trail.close();

    assert_eq!(
        (
            find(&dir, "tool=early").len(),
            find(&dir, "tool=during").len()
        ),
        (600, 120)
    );
    let flood = find(&dir, "user=2000").len();
    assert!((400..1000).contains(&flood), "{flood}");
    assert!(seqs(&find(&dir, "")).is_sorted_by(|a, b| a < b));
    assert_eq!(seqs(&find(&dir, "tool=early&last=2")), [599, 600]);
    assert_intact(&dir);
}

#[test]
fn users_who_flood_in_turn_each_keep_their_newest_records_in_few_files() {
    let dir = scratch();
    let trail = open(&dir, 2);
    write(&trail, 8000, |index| bulky(index as u32 / 800));
    trail.close();

    let calls = seqs(&find(&dir, "kind=call")).len();
    for uid in 0..10 {
        let left = find(&dir, &format!("user={uid}")).len();
        assert!(left > calls / 20, "user {uid} has {left} of {calls}");
    }
    assert!(paths(&dir).len() <= 64);
    assert_intact(&dir);
}

#[test]
fn old_records_are_pruned_while_nothing_is_written() {
    let dir = scratch();
    let flooded = open(&dir, 1);
    write(&flooded, 600, |index| bulky(u32::from(index > 3)));
    flooded.close();
    assert!(assert_intact(&dir).kept_records > 0);

    let settings = Settings {
        max_age: Duration::from_secs(1),
        ..capped(1)
    };
    let trail = Trail::open(dir.path(), &settings).unwrap();
    trail.record(call(1000, "ls")).unwrap();
    wait_until(|| find(&dir, "kind=call").is_empty());
    trail.close();
    assert_eq!(find(&dir, "kind=prune&last=1")[0]["reason"], "age");
    assert_intact(&dir);
}

#[test]
fn a_lower_cap_takes_hold_at_the_next_start() {
    let dir = scratch();
    write(&open(&dir, 64), 2500, |index| bulky(u32::from(index > 3)));
    open(&dir, 1).record(call(1000, "ls")).unwrap();
    assert!(files::total_bytes(dir.path()).unwrap() <= 1 << 20);
    assert_eq!(find(&dir, "user=0").len(), 4);
    assert_intact(&dir);
}

#[test]
fn a_step_that_was_cut_short_still_verifies_and_is_finished_at_the_next_start() {
    let dir = scratch();
    write(&open(&dir, 2), 400, |index| bulky(u32::from(index > 3)));
    let oldest = paths(&dir).remove(0);
    let content = fs::read(&oldest).unwrap();
    // This cap is passed by less than one of those segments.
    let max_size = ByteSize::kib(1200);
    let trail = Trail::open(
        dir.path(),
        &Settings {
            max_size,
            ..capped(1)
        },
    )
    .unwrap();
    wait_until(|| !oldest.exists());
    trail.close();
    let expected = find(&dir, "");
    assert_eq!(find(&dir, "kind=prune").len(), 1);

    let kept = files::list(dir.path()).unwrap().remove(0);
    fs::write(&oldest, content).unwrap();
    fs::rename(
        dir.path().join(&kept.name),
        dir.path().join(kept.draft().name),
    )
    .unwrap();
    fs::write(dir.path().join(TrailFile::kept(9, 9).draft().name), "half").unwrap();
    assert_intact(&dir);

    let _trail = open(&dir, 2);
    wait_until(|| !oldest.exists());
    let left = files::list_with_drafts(dir.path()).unwrap();
    assert!(left.iter().all(|entry| entry.kind != FileKind::Draft));
    assert_eq!(find(&dir, ""), expected);
    assert_intact(&dir);
}

#[test]
fn readers_see_a_sound_trail_while_it_is_pruned() {
    let dir = scratch();
    let trail = open(&dir, 1);
    write(&trail, 30, |_| call(1000, "quiet"));
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while trail.health().pruned_records < 5000 {
                assert_intact(&dir);
                assert_eq!(seqs(&find(&dir, "user=1000")), Vec::from_iter(1..=30));
            }
        });
        while !reader.is_finished() {
            trail.record(bulky(2000)).unwrap();
        }
    });
}
