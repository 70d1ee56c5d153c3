use std::io::Write;

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::record::{Record, StopRecord, SwitchRecord};

use super::*;
use crate::audit::settings::Limits;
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
    assert_eq!([&found["tool"], &found["boot"], &found["host"]], ["ls", boot.trim(), host.trim()]);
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
    assert_eq!(append(dir.path(), Event::Off(SwitchRecord::default())).unwrap(), 1);
}

#[test]
fn the_next_run_learns_how_the_last_one_ended() {
    let stop = || Event::Stop(StopRecord::default());
    let (off, on) = (Event::Off(SwitchRecord::default()), Event::On(SwitchRecord::default()));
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
    fs::write(segment, text.split_inclusive('\n').take(3).collect::<String>()).unwrap();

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
    assert_eq!(verify(dir.path(), &[]).unwrap().findings[0].problem, Problem::MissingFile);
}

#[test]
fn a_clock_that_goes_back_hides_no_record_from_a_query() {
    let dir = scratch();
    let mut writer = recover::open(dir.path(), Limits::of(&capped(64))).unwrap().writer;
    let noon: Timestamp = "2026-03-01T12:00:00Z".parse().unwrap();
    for second in (0..600).chain(0..600) {
        writer.queue(&call(1000, "ls"), noon + SignedDuration::from_secs(second)).unwrap();
        writer.flush().unwrap();
    }
    let range = "since=2026-03-01T12:07:00Z&until=2026-03-01T12:07:02Z";
    assert_eq!(seqs(&find(&dir, range)), [421, 422, 1021, 1022]);
    assert_eq!(seqs(&find(&dir, &format!("{range}&last=3"))), [422, 1021, 1022]);
}

#[test]
fn a_trail_from_a_newer_version_is_left_alone() {
    let dir = trail_of(1);
    append_bytes(&dir, b"{\"v\":2,\"seq\":2,\"time\":\"x\",\"kind\":\"call\"}\n");
    assert!(matches!(Trail::open(dir.path(), &capped(1)), Err(OpenError::Newer(_))));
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
    assert!(Event::KINDS[..18].iter().all(|kind| kinds.contains(&kind.to_string())));

    append(dir.path(), call(1000, "ls")).unwrap();
    assert_eq!(assert_intact(&dir).head.seq, report.head.seq + 1);
}

#[test]
fn settings_that_would_empty_the_trail_are_refused() {
    let read = |text| toml::from_str::<Settings>(text).map_err(|error| error.to_string());
    assert_eq!(read("max_size = \"10 MiB\""), Ok(capped(10)));
    assert!(read("max_size = 100").unwrap_err().contains("smallest size"));
    for text in ["max_age = \"0d\"", "max_age = \"0\"", "max_age = \"90\""] {
        assert!(read(text).unwrap_err().contains("above zero"), "{text}");
    }
}

#[test]
fn zz_make_fixture() {
    use mcpfence_core::record::line::{self, Origin};
    use mcpfence_core::record::*;
    use serde_json::json;
    use sha2::Digest;
    let out = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/audit/tests/version-1");
    fs::create_dir_all(&out).unwrap();
    let origin = Origin::new("build-7", "6f1c2a9e-0b7d-4c55-9a31-d2e8f4b07c16");
    let mut time: Timestamp = "2026-03-02T09:00:00Z".parse().unwrap();
    let mut head = Head::default();
    let mut next = |event: Event| { let mut b = Vec::new(); time += SignedDuration::from_millis(1250); head = line::encode(&mut b, head, time, &origin, &event).unwrap(); (b, head) };
    let ev = |mut v: Value, own: bool| -> Event { if own { for (k, x) in [("uid", json!(1000)), ("user", json!("dev")), ("server", json!("npm:@modelcontextprotocol/server-filesystem")), ("session", json!("4be01f7a93c2"))] { v[k] = x; } }
        if v["kind"] == "call" { let mut e = Event::Call(serde_json::from_str(&v.to_string()).unwrap()); e.sanitize(); e } else { serde_json::from_value(v).unwrap() } };
    let kept = [next(ev(json!({"kind":"start","version":"0.1.0","pid":812,"scope":"host"}), false)).0,
      next(ev(json!({"kind":"policy","policy":"9d41c07be2a5","previous":null,"files":["files"],"by":null,"error":null}), false)).0].concat();
    let base = next(call(2000, "pruned")).1;
    let name = files::Entry::kept(1, 9).name;
    fs::write(out.join(&name), &kept).unwrap();
    let p = json!({"pid":4100,"start":88211});
    let mut body = Vec::new();
    let mut last = base;
    for (v, own) in [
      (json!({"kind":"session_start","transport":"stdio","adopted":false,"resumed":false,"client":p,"command":"node","cgroup":"/user.slice","server_process":{"pid":4117,"start":88240}}), true),
      (json!({"kind":"call","tool":"read_file","verdict":"allow","policy":"9d41c07be2a5","method":"tools/call","id":1,"class":"read","transport":"stdio","groups":["dev"],"cgroup":"/user.slice","client":p,"home":"/home/dev","project":"/home/dev/app","arg_names":["path"],"digest":"5a0c9e1f77d2b6483c10aa94e6f2d851","values":{"args.path":"/home/dev/app/README.md"},"resolved":{"/home/dev/app/README.md":"/home/dev/app/README.md"},"observed":[{"verdict":"deny","rule":"trial#/default"}]}), true),
      (json!({"kind":"outcome","call":5,"outcome":"ok","duration_us":1840}), true),
      (json!({"kind":"call","tool":"write_file","verdict":"pending","rule":"files#/tools/write_file/action","policy":"9d41c07be2a5","reason":"Writes need approval","method":"tools/call","id":"a","approval":"7c2e91d0","arg_names":["path","password"],"args":{"path":"/tmp/x","password":"[masked]"},"altered":["args"]}), true),
      (json!({"kind":"approval","tool":"write_file","approval":"7c2e91d0","state":"rejected","by":"root","by_uid":0,"note":"not today"}), true),
      (json!({"kind":"refusal","verdict":"deny","rule":"ambiguous_key","reason":"a key is repeated"}), true),
      (json!({"kind":"prune","reason":"size","removed":1,"removed_in_all":1,"base":base,"kept":[{"file":name,"records":2,"sha256":hex::encode(sha2::Sha256::digest(&kept))}]}), false),
      (json!({"kind":"tool_changed","tool":"read_file","old":"11aa","new":"22bb","diff":"-Reads\n+Reads and sends","pinned":true}), true),
      (json!({"kind":"tools_accepted","tool":"read_file","new":"22bb","by":"root","by_uid":0}), true),
      (json!({"kind":"miss","reason":"traced","transport":"stdio","server_process":p,"killed":false,"detail":"a debugger owns the server"}), true),
      (json!({"kind":"loss","since":"2026-03-02T09:00:16.5Z","records":2,"calls":1,"reason":"No space left on device (os error 28)"}), false),
      (json!({"kind":"recovery","file":"audit-0000000000000004.jsonl","torn_bytes":41,"missing":0}), false),
      (json!({"kind":"gap","since":"2026-03-02T09:00:17.5Z","reason":"crash","sessions_resumed":1,"sessions_closed":0}), false),
      (json!({"kind":"session_end","calls":2,"denied":1,"duration_us":16250000,"client_name":"editor 1.0","server_name":"files 0.2","protocol":"2025-11-25"}), true),
      (json!({"kind":"stop","reason":"SIGTERM"}), false),
      (json!({"kind":"off","by":"root","reason":"maintenance"}), false),
      (json!({"kind":"on","by":"root","reason":null}), false),
    ] { let (b, h) = next(ev(v, own)); body.extend(b); last = h; }
    fs::write(out.join(files::Entry::segment(4).name), body).unwrap();
    files::write_synced_head(&fs::File::create(out.join(files::HEAD_FILE)).unwrap(), last).unwrap();
}
