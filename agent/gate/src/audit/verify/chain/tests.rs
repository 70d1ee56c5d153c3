use jiff::Timestamp;
use mcpfence_core::record::StopRecord;
use mcpfence_core::record::line::Origin;

use super::*;

fn after(prev: Head, reason: &str) -> (Vec<u8>, Head) {
    let (mut text, origin) = (Vec::new(), Origin::new("host", "boot"));
    let event = Event::Stop(StopRecord {
        reason: reason.into(),
    });
    let head = line::encode(&mut text, prev, Timestamp::UNIX_EPOCH, &origin, &event).unwrap();
    text.pop();
    (text, head)
}

/// Each line is hashed once for all 8,000 trails, which is what makes this quick.
#[test]
fn every_single_line_change_to_a_thousand_records_is_found_where_it_is() {
    let (mut texts, mut heads) = (Vec::new(), vec![Head::default()]);
    for index in 0..1000 {
        let (text, head) = after(heads[index], "genuine");
        texts.push(text);
        heads.push(head);
    }
    let lines: Vec<ParsedLine<'_>> = texts.iter().map(|text| ParsedLine::new(text)).collect();
    let findings = |range: std::ops::Range<usize>, instead: &[&ParsedLine<'_>]| {
        let mut chain = ChainCheck::new(&[], heads.last().copied());
        let (before, rest) = (lines[..range.start].iter(), &lines[range.end..]);
        for line in before.chain(instead.iter().copied()).chain(rest) {
            chain.take(line, 1);
        }
        chain.finish().0.findings
    };
    assert_eq!(findings(0..0, &[]), []);

    for (at, text) in texts.iter().enumerate() {
        let mut edited = text.clone();
        edited[at % text.len()] ^= 1;
        let rehashed = after(heads[at], "forged").0;
        let [edited, rehashed, junk] = [&edited[..], &rehashed, b"{}"].map(ParsedLine::new);
        let pair = at.min(998);
        for (change, found) in [
            ("edited", findings(at..at + 1, &[&edited])),
            (
                "edited and hashed again",
                findings(at..at + 1, &[&rehashed]),
            ),
            ("overwritten", findings(at..at + 1, &[&junk])),
            ("removed", findings(at..at + 1, &[])),
            ("repeated", findings(at..at, &[&lines[at]])),
            ("forged", findings(at..at, &[&rehashed])),
            ("inserted", findings(at..at, &[&junk])),
            (
                "swapped",
                findings(pair..pair + 2, &[&lines[pair + 1], &lines[pair]]),
            ),
        ] {
            let is_near = |line: u64| line.abs_diff(at as u64 + 1) <= 1;
            let named = found
                .iter()
                .any(|finding| finding.place.line.is_some_and(is_near));
            assert!(named, "line {} {change}: {found:?}", at + 1);
        }
    }
}
