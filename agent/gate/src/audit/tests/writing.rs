use std::io::Write;

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::record::{Record, StopRecord, SwitchRecord};

use super::*;
use crate::audit::settings::TrailLimits;
use crate::audit::verify::Problem;
use crate::audit::{Ending, OpenError, append, recover};

fn append_bytes(dir: &TempDir, bytes: &[u8]) {
    let newest = paths(dir).pop().unwrap();
    let mut file = fs::OpenOptions::new().append(true).open(newest).unwrap();
    file.write_all(bytes).unwrap();
}

#[test]
fn a_record_is_in_the_file_on_return_with_its_host_and_boot() {
    let dir = scratch();
    let trail = open(&dir, 1);
    assert_eq!(trail.record(call(1000, "ls")).unwrap(), 1);

    let found = &find(&dir, "")[0];
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(
        [&found["tool"], &found["boot"], &found["host"]],
        ["ls", boot.trim(), host.trim()]
    );
}

#[test]
fn a_queued_record_leaves_with_the_next_one_or_by_itself() {
    let dir = scratch();
    let trail = open(&dir, 1);
    trail.record_soon(call(1000, "first"));
    assert_eq!(trail.record(call(1000, "second")).unwrap(), 2);
    assert_eq!(find(&dir, "")[0]["tool"], "first");

    wait_until(|| files::read_synced_head(dir.path()) == Some(trail.head()));
    trail.record_soon(call(1000, "alone"));
    wait_until(|| find(&dir, "").len() == 3);
}

#[test]
fn the_chain_and_the_digest_key_carry_on_across_runs() {
    let dir = trail_of(250);
    let digest = open(&dir, 1).digest(b"args");
    let trail = open(&dir, 1);
    assert_eq!(trail.record(call(1000, "ls")).unwrap(), 251);
    assert_eq!(trail.digest(b"args"), digest);
    assert_ne!(open(&scratch(), 1).digest(b"args"), digest);
    assert_eq!(assert_intact(&dir).records, 251);
}

#[test]
fn a_directory_has_one_writer_at_a_time() {
    let dir = scratch();
    let first = open(&dir, 1);
    let second = append(dir.path(), Event::Off(SwitchRecord::default()));
    assert!(matches!(second, Err(OpenError::Busy(_))));

    first.close();
    assert!(first.record(call(1000, "late")).is_err());
    assert_eq!(
        append(dir.path(), Event::Off(SwitchRecord::default())).unwrap(),
        1
    );
}

#[test]
fn the_next_run_learns_how_the_last_one_ended() {
    let stop = || Event::Stop(StopRecord::default());
    let (off, on) = (
        Event::Off(SwitchRecord::default()),
        Event::On(SwitchRecord::default()),
    );
    for (last_words, ending) in [
        (vec![], Ending::Crash),
        (vec![stop()], Ending::Stopped),
        (vec![stop(), off.clone(), on.clone()], Ending::Off),
        (vec![off.clone(), stop(), on], Ending::Off),
        (vec![off], Ending::Off),
    ] {
        let dir = trail_of(3);
        for event in last_words {
            append(dir.path(), event).unwrap();
        }
        let last_run = open(&dir, 1).last_run().unwrap();
        let last_sign_of_life = find(&dir, "kind=call,stop").pop().unwrap();
        let time: Timestamp = last_sign_of_life["time"].as_str().unwrap().parse().unwrap();
        assert_eq!((last_run.ending, last_run.time), (ending, time));
    }
    assert_eq!(open(&scratch(), 1).last_run(), None);
}

#[test]
fn a_torn_last_line_is_reported_then_removed_and_recorded() {
    for torn in [&b"{\"v\":1,\"seq\":6,\"time\":\"20"[..], b"{", &[0; 5000]] {
        let dir = trail_of(5);
        append_bytes(&dir, torn);
        assert!(assert_intact(&dir).notes[0].contains("half-written"));

        open(&dir, 1).record(call(1000, "ls")).unwrap();
        assert_eq!(find(&dir, "kind=recovery")[0]["torn_bytes"], torn.len());
        let report = assert_intact(&dir);
        assert!(report.records == 7 && report.notes[0].contains("torn line"));
    }
}

#[test]
fn synced_records_that_are_gone_stay_missing_after_a_restart() {
    let dir = trail_of(5);
    let segment = &paths(&dir)[0];
    let text = fs::read_to_string(segment).unwrap();
    fs::write(
        segment,
        text.split_inclusive('\n').take(3).collect::<String>(),
    )
    .unwrap();

    assert_eq!(open(&dir, 1).record(call(1000, "ls")).unwrap(), 7);
    assert_eq!(find(&dir, "kind=recovery")[0]["missing"], 2);
    let found = &verify(dir.path(), &[]).unwrap().findings[0];
    assert_eq!((found.problem, found.seq), (Problem::Removed, Some(4)));
}

#[test]
fn records_go_to_a_new_segment_when_the_open_one_is_removed() {
    let dir = scratch();
    let trail = open(&dir, 64);
    write(&trail, 3, |_| call(1000, "before"));
    fs::remove_file(&paths(&dir)[0]).unwrap();

    wait_until(|| trail.record(call(1000, "after")).is_ok() && !find(&dir, "").is_empty());
    assert_eq!(
        verify(dir.path(), &[]).unwrap().findings[0].problem,
        Problem::MissingFile
    );
}

#[test]
fn a_clock_that_goes_back_hides_no_record_from_a_query() {
    let dir = scratch();
    let mut writer = recover::open(dir.path(), TrailLimits::of(&capped(64)))
        .unwrap()
        .writer;
    let noon: Timestamp = "2026-03-01T12:00:00Z".parse().unwrap();
    for second in (0..600).chain(0..600) {
        writer
            .queue(&call(1000, "ls"), noon + SignedDuration::from_secs(second))
            .unwrap();
        writer.flush().unwrap();
    }
    let range = "since=2026-03-01T12:07:00Z&until=2026-03-01T12:07:02Z";
    assert_eq!(seqs(&find(&dir, range)), [421, 422, 1021, 1022]);
    assert_eq!(
        seqs(&find(&dir, &format!("{range}&last=3"))),
        [422, 1021, 1022]
    );
}

#[test]
fn a_trail_from_a_newer_version_is_left_alone() {
    let dir = trail_of(1);
    append_bytes(
        &dir,
        b"{\"v\":2,\"seq\":2,\"time\":\"x\",\"kind\":\"call\"}\n",
    );
    assert!(matches!(
        Trail::open(dir.path(), &capped(1)),
        Err(OpenError::Newer(_))
    ));
}

#[test]
fn a_trail_of_version_1_opens_whole() {
    let dir = copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/audit/tests/version-1"));
    let report = assert_intact(&dir);
    assert!(report.kept_records > 0 && files::read_synced_head(dir.path()) == Some(report.head));

    let mut kinds = Vec::new();
    let mut scan = Scan::new(dir.path(), &Query::default(), None).unwrap();
    scan.for_each(|summary, line| {
        Record::parse(line).unwrap();
        kinds.push(summary.kind.to_owned());
    })
    .unwrap();
    assert_eq!(kinds.len() as u64, report.records + report.kept_records);
    assert!(
        Event::KINDS[..18]
            .iter()
            .all(|kind| kinds.contains(&kind.to_string()))
    );

    append(dir.path(), call(1000, "ls")).unwrap();
    assert_eq!(assert_intact(&dir).head.seq, report.head.seq + 1);
}

#[test]
fn settings_that_would_empty_the_trail_are_refused() {
    let read = |text| toml::from_str::<Settings>(text).map_err(|error| error.to_string());
    assert_eq!(read("max_size = \"10 MiB\""), Ok(capped(10)));
    assert!(
        read("max_size = 100")
            .unwrap_err()
            .contains("smallest size")
    );
    for text in ["max_age = \"0d\"", "max_age = \"0\"", "max_age = \"90\""] {
        assert!(read(text).unwrap_err().contains("above zero"), "{text}");
    }
}

#[test]
fn records_are_refused_while_syncing_fails_and_counted_once_it_works() {
    let parent = scratch();
    let (dir, away) = (parent.path().join("state"), parent.path().join("away"));
    let trail = Trail::open(&dir, &capped(1)).unwrap();
    fs::rename(&dir, &away).unwrap();
    assert!(trail.record(call(1000, "lost")).unwrap_err().denies(true));
    fs::rename(&away, &dir).unwrap();
    wait_until(|| trail.health().failing.is_none());

    // The open segment takes lines, but the directory that names it cannot be synced.
    wait_until(|| files::read_synced_head(&dir) == Some(trail.head()));
    fs::rename(&dir, &away).unwrap();
    let _ = trail.record(call(1000, "unsafe"));
    wait_until(|| trail.health().failing.is_some());
    assert!(trail.record(call(1000, "lost")).is_err());
    fs::rename(&away, &dir).unwrap();

    wait_until(|| trail.health().failing.is_none());
    trail.record(call(1000, "ls")).unwrap();
    let report = trail.verify(&[]).unwrap();
    assert!(report.ok && report.notes.len() == 2, "{report:#?}");
}

#[test]
fn a_loss_file_of_version_1_is_reported_and_so_is_a_damaged_one() {
    let version_1 =
        r#"{"v":1,"loss":{"since":"2026-01-05T10:00:00Z","records":9,"calls":4,"reason":"full"}}"#;
    for (stored, calls, reason) in [(version_1, 4, "full"), (&version_1[..30], 0, "unreadable")] {
        let dir = trail_of(1);
        fs::write(dir.path().join("audit.loss"), stored).unwrap();
        for _ in 0..2 {
            open(&dir, 1).record(call(1000, "ls")).unwrap();
        }
        let losses = find(&dir, "kind=loss");
        assert_eq!(losses.len(), 1);
        assert_eq!(losses[0]["calls"], calls);
        assert!(losses[0]["reason"].as_str().unwrap().contains(reason));
        assert_intact(&dir);
    }
}
