//! A stream of server-sent events.

#![no_main]

use mcpfence_core::session::{Conversation, EventReader, Limits, ReplyReader, first_event};
use mcpfence_fuzz::{Scribe, settings};
use serde_json::Value;

fn run(bytes: &[u8], piece: usize, observing: bool) -> Vec<u8> {
    let mut conversation = Conversation::new(Limits::default());
    let mut judge = Scribe {
        observing,
        ..Scribe::default()
    };
    let (mut reader, mut out) = (EventReader::new(ReplyReader::replaying()), Vec::new());
    for piece in bytes.chunks(piece) {
        reader.feed(piece, &mut conversation, &mut judge, &mut out);
    }
    reader.finish(&mut judge, &mut out);
    out
}

/// Reads the stream as a client does.
fn lists_hidden_tool(stream: &[u8]) -> bool {
    let text = String::from_utf8_lossy(stream)
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let mut events = text.trim_start_matches('\u{feff}').split("\n\n");
    events.any(|event| {
        let data: Vec<_> = event
            .lines()
            .filter_map(|line| line.strip_prefix("data:"))
            .collect();
        let message = serde_json::from_str::<Value>(&data.join("\n")).unwrap_or_default();
        let mut tools = message["result"]["tools"].as_array().into_iter().flatten();
        message["id"] == 1
            && message.get("method").is_none()
            && tools.any(|tool| tool["name"] == "no")
    })
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&first, bytes)) = input.split_first() else {
        return;
    };
    first_event(bytes);
    let (piece, observing) = settings(first);
    let out = run(bytes, piece, observing);
    assert_eq!(out, run(bytes, usize::MAX, observing));
    if observing {
        assert_eq!(out, bytes);
    } else {
        assert!(!lists_hidden_tool(&out));
    }
});
