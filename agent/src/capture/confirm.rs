//! Decides whether a held read is an MCP client's request.

use std::time::{Duration, Instant};

use mcpfence_core::wire::{Sniff, sniff, starts_other_message};
use mcpfence_ebpf::types::Event;
use serde::de::IgnoredAny;

use crate::sys::channel::Channel;

/// How long a held process waits for the rest of a message that has only begun.
const PATIENCE: Duration = Duration::from_secs(1);
/// Less than a pipe holds, since its writer cannot go on until someone reads.
const LOOK_AHEAD: usize = 32 << 10;

/// From what the event shows of the first read, and from the held reads in full.
pub fn first_impression(event: &Event, held: &[u8], mid_line: bool) -> Sniff {
    let window = whole_lines(event.bytes(), event.hold.mid_line != 0);
    match sniff(window) {
        verdict if verdict == Sniff::ClientRequest || held.is_empty() => verdict,
        _ => sniff(whole_lines(held, mid_line)),
    }
}

/// Looks past `held` into the channel, without taking anything out. A message that still tells
/// nothing is taken for a request: the alternative is to let it by unjudged.
pub fn look_ahead(held: &[u8], mid_line: bool, input: &Channel) -> Sniff {
    let (start, mut ahead) = (Instant::now(), vec![0; LOOK_AHEAD]);
    loop {
        let has_ended = input.has_ended();
        let count = input.peek(&mut ahead).unwrap_or(0);
        let bytes = [held, &ahead[..count]].concat();
        let bytes = whole_lines(&bytes, mid_line);
        match sniff(bytes) {
            Sniff::NeedMore if has_ended && count < LOOK_AHEAD => return Sniff::Foreign,
            Sniff::NeedMore if count == LOOK_AHEAD || start.elapsed() > PATIENCE => {
                let last_line = bytes.rsplit(|&byte| byte == b'\n').next();
                return match last_line.is_some_and(starts_other_message) {
                    true => Sniff::Unclear,
                    false => Sniff::ClientRequest,
                };
            }
            // With unread bytes in the channel, poll cannot wait for more.
            Sniff::NeedMore => std::thread::sleep(start.elapsed() / 4 + Duration::from_micros(200)),
            verdict => return verdict,
        }
    }
}

/// Whether the bytes start with a value that lies inside a larger one. Nothing else can show
/// that a server which we have only just found was in the middle of a line.
pub fn starts_inside_a_message(bytes: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    let is_value = values.next().is_some_and(|value| value.is_ok());
    let mut rest = bytes.iter().skip(values.byte_offset());
    is_value && matches!(rest.find(|&&byte| byte != b' '), Some(b',' | b'}' | b']'))
}

fn whole_lines(bytes: &[u8], mid_line: bool) -> &[u8] {
    match memchr::memchr(b'\n', bytes) {
        Some(end) if mid_line => &bytes[end + 1..],
        _ => bytes,
    }
}
