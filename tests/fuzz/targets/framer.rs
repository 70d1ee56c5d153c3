//! A whole stdio session: the client's bytes, a `~`, and the server's.

#![no_main]

use mcpfence_core::session::{Limits, Outbox, StdioSession};
use mcpfence_fuzz::{Scribe, calls_no, settings};

const LIMITS: Limits = Limits {
    max_message_bytes: 300,
    max_depth: 8,
};

fn run(asked: &[u8], answered: &[u8], piece: usize, observing: bool) -> (Outbox, Scribe) {
    let (mut session, mut out) = (StdioSession::new(LIMITS, false), Outbox::default());
    let mut judge = Scribe {
        observing,
        ..Scribe::default()
    };
    for bytes in asked.chunks(piece) {
        session.client_bytes(bytes, &mut judge, &mut out);
        assert!(session.buffered() <= LIMITS.max_message_bytes);
    }
    session.client_eof(&mut judge, &mut out);
    for bytes in answered.chunks(piece) {
        session.server_bytes(bytes, &mut judge, &mut out);
    }
    session.server_eof(&mut judge, &mut out);
    session.close(&mut judge);
    (out, judge)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&first, bytes)) = input.split_first() else {
        return;
    };
    let (piece, observing) = settings(first);
    let mut sides = bytes.splitn(2, |&byte| byte == b'~');
    let [asked, answered] = [(); 2].map(|()| sides.next().unwrap_or_default());

    let whole = run(asked, answered, usize::MAX, observing);
    assert_eq!(whole, run(asked, answered, piece, observing));
    let (out, judge) = whole;
    assert_eq!(judge.open_calls, 0);
    if observing {
        return assert_eq!((&out.to_server[..], &out.to_client[..]), (asked, answered));
    }
    for line in out.to_server.split(|byte| b"\r\n".contains(byte)) {
        assert!(!serde_json::from_slice(line).is_ok_and(|payload| calls_no(&payload)));
    }
});
