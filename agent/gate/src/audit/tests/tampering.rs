use mcpfence_core::record::Head;
use mcpfence_core::record::Record;
use mcpfence_core::record::line::{self, Link, Origin};

use super::*;
use crate::audit::verify::{Finding, Problem};

fn lines_of(path: &Path) -> Vec<Vec<u8>> {
    let bytes = fs::read(path).unwrap();
    bytes
        .split_inclusive(|byte| *byte == b'\n')
        .map(<[u8]>::to_vec)
        .collect()
}

/// What verify finds with one file changed. The file is put back afterwards.
fn findings_after(path: &Path, change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Vec<Finding> {
    let original = lines_of(path);
    let mut changed = original.clone();
    change(&mut changed);
    fs::write(path, changed.concat()).unwrap();
    let report = verify(path.parent().unwrap(), &[]).unwrap();
    fs::write(path, original.concat()).unwrap();
    assert_eq!(report.ok, report.findings.is_empty());
    report.findings
}

fn problems(dir: &TempDir, heads: &[Head]) -> Vec<Problem> {
    let findings = verify(dir.path(), heads).unwrap().findings;
    findings.iter().map(|finding| finding.problem).collect()
}

/// The line with another tool and a hash to match, following `prev`.
fn forged(line: &[u8], prev: Head) -> (Vec<u8>, Head) {
    let record = Record::parse(line).unwrap();
    let (origin, mut out) = (Origin::new(&record.host, &record.boot), Vec::new());
    let head = line::encode(&mut out, prev, record.time, &origin, &call(1000, "forged")).unwrap();
    (out, head)
}

fn before(line: &[u8]) -> Head {
    let line = line.trim_ascii_end();
    Head {
        seq: Record::parse(line).unwrap().seq - 1,
        hash: Link::of(line).unwrap().prev,
    }
}

#[test]
fn a_change_to_any_byte_of_a_line_is_found_at_that_line() {
    let dir = trail_of(3);
    let path = &paths(&dir)[0];
    for (index, line) in lines_of(path).iter().enumerate() {
        for (at, flip) in (0..line.len()).flat_map(|at| [(at, 0x01), (at, 0x20)]) {
            let found = findings_after(path, |lines| lines[index][at] ^= flip);
            let is_there = |finding: &Finding| finding.place.line == Some(index as u64 + 1);
            assert!(
                found.iter().any(is_there),
                "line {index}, byte {at}: {found:?}"
            );
        }
    }
}

#[test]
fn each_kind_of_change_gives_one_finding_that_names_it() {
    let dir = trail_of(20);
    let path = &paths(&dir)[0];
    let only = |change: &dyn Fn(&mut Vec<Vec<u8>>)| match &findings_after(path, change)[..] {
        [finding] => (finding.problem, finding.place.line.unwrap()),
        other => panic!("{other:#?}"),
    };
    assert_eq!(only(&|lines| lines[6][70] ^= 1), (Problem::Edited, 7));
    assert_eq!(
        only(&|lines| lines[6] = b"oops\n".to_vec()),
        (Problem::Edited, 7)
    );
    assert_eq!(
        only(&|lines| lines[6] = forged(&lines[6], before(&lines[6])).0),
        (Problem::Edited, 8)
    );
    assert_eq!(only(&|lines| drop(lines.remove(6))), (Problem::Removed, 7));
    assert_eq!(only(&|lines| drop(lines.remove(0))), (Problem::Removed, 1));
    assert_eq!(only(&|lines| drop(lines.pop())), (Problem::CutOff, 19));
    assert_eq!(only(&|lines| lines.swap(6, 7)), (Problem::Reordered, 8));
    assert_eq!(
        only(&|lines| lines[3..10].rotate_left(3)),
        (Problem::Reordered, 8)
    );
    assert_eq!(
        only(&|lines| lines.insert(6, lines[2].clone())),
        (Problem::Inserted, 7)
    );
    assert_eq!(
        only(&|lines| lines.insert(6, b"\n".to_vec())),
        (Problem::Inserted, 7)
    );
    assert_eq!(
        only(&|lines| lines.push(b"{}".to_vec())),
        (Problem::Inserted, 21)
    );
}

#[test]
fn any_missing_segment_is_found() {
    let whole = trail_of(400);
    let count = paths(&whole).len();
    assert!(count > 2);
    for index in 0..count {
        let dir = copy_of(whole.path());
        fs::remove_file(&paths(&dir)[index]).unwrap();
        let expected = if index + 1 == count {
            Problem::CutOff
        } else {
            Problem::MissingFile
        };
        assert_eq!(problems(&dir, &[]), [expected]);
    }
}

#[test]
fn a_head_from_the_journal_shows_a_cut_off_end_and_a_rewritten_chain() {
    let dir = trail_of(20);
    let (path, logged) = (&paths(&dir)[0], assert_intact(&dir).head);
    assert_eq!(problems(&dir, &[logged]), []);
    fs::remove_file(dir.path().join(files::HEAD_FILE)).unwrap();
    let mut lines = lines_of(path);

    fs::write(path, lines[..15].concat()).unwrap();
    assert_eq!(problems(&dir, &[]), []);
    assert_eq!(problems(&dir, &[logged]), [Problem::CutOff]);

    let mut head = before(&lines[10]);
    for line in &mut lines[10..] {
        (*line, head) = forged(line, head);
    }
    fs::write(path, lines.concat()).unwrap();
    assert_eq!(problems(&dir, &[]), []);
    assert_eq!(problems(&dir, &[logged]), [Problem::Rewritten]);
}

#[test]
fn after_pruning_the_oldest_segment_and_the_kept_records_are_still_guarded() {
    let whole = scratch();
    let trail = open(&whole, 1);
    write(&trail, 5, |_| call(1000, "quiet"));
    write(&trail, 600, |_| bulky(2000));
    trail.close();
    let kept = &paths(&whole)[0];
    assert_eq!(
        (assert_intact(&whole).kept_records, lines_of(kept).len()),
        (5, 5)
    );

    let first = |change: &dyn Fn(&mut Vec<Vec<u8>>)| findings_after(kept, change)[0].problem;
    assert_eq!(first(&|lines| lines[2][70] ^= 1), Problem::Edited);
    assert_eq!(first(&|lines| lines.swap(1, 2)), Problem::Edited);
    assert_eq!(first(&|lines| drop(lines.pop())), Problem::Removed);
    assert_eq!(
        first(&|lines| lines.push(lines[0].clone())),
        Problem::Inserted
    );
    for index in [0, 1] {
        let dir = copy_of(whole.path());
        fs::remove_file(&paths(&dir)[index]).unwrap();
        assert_eq!(problems(&dir, &[]), [Problem::MissingFile]);
    }
    let (pruned, newest) = (
        Head {
            seq: 7,
            hash: [1; 32],
        },
        trail.head(),
    );
    assert_eq!(problems(&whole, &[pruned]), [Problem::HeadTooOld]);
    assert_eq!(problems(&whole, &[pruned, newest]), []);

    fs::copy(kept, whole.path().join(files::TrailFile::kept(2, 2).name)).unwrap();
    assert_eq!(problems(&whole, &[]), [Problem::Inserted]);
}
