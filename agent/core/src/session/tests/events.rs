//! Streams of server-sent events.

use super::rig::*;
use crate::judge::Outcome;
use crate::session::*;
use crate::wire::Framing;

struct Stream {
    conversation: Conversation,
    judge: Notebook,
    reader: EventReader,
}

impl Stream {
    fn after(request: &str, replies: ReplyReader) -> Self {
        let (mut conversation, mut judge) =
            (Conversation::new(Limits::default()), Notebook::default());
        conversation.admit(request.as_bytes(), Framing::Body, Origin(1), &mut judge);
        Self {
            conversation,
            judge,
            reader: EventReader::new(replies),
        }
    }

    fn listing() -> Self {
        Self::after(
            &request("1", "tools/list", "{}"),
            ReplyReader::answering(Origin(1)),
        )
    }

    fn feed(&mut self, text: &str, piece: usize) -> String {
        let mut out = Vec::new();
        for bytes in text.as_bytes().chunks(piece) {
            self.reader
                .feed(bytes, &mut self.conversation, &mut self.judge, &mut out);
        }
        String::from_utf8(out).unwrap()
    }
}

const LIST: &str =
    r#"{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"hidden"},{"name":"a"}]}}"#;

fn without_hidden(text: &str) -> String {
    text.replace(r#"{"name":"hidden"},"#, "")
}

#[test]
fn comments_fields_and_every_line_ending_pass_unchanged() {
    let text = "\u{feff}: hello\n\nid: 1\nretry: 500\ndata:\n\ndata\n\nodd\ndata: plain\n\n\
                event: message\ndata: {\"jsonrpc\":\"2.0\",\n: amid\ndata\ndata:\"id\":1,\"result\":{\"tools\":[]}}\nid: 2\n\n";
    for ending in ["\n", "\r\n", "\r"] {
        let text = text.replace('\n', ending);
        for piece in 1..text.len() {
            let mut stream = Stream::listing();
            assert_eq!(stream.feed(&text, piece), text);
            assert!(stream.reader.is_resumable() && stream.reader.replies().saw_result());
        }
    }
}

#[test]
fn a_byte_order_mark_is_skipped_only_at_the_start_of_the_stream() {
    for text in [
        format!("\u{feff}data: {LIST}\n\n"),
        format!("data: {LIST}\n\u{feff}data: no JSON\n\n"),
        format!("\n\u{feff}data: no JSON\ndata: {LIST}\n\n"),
    ] {
        for piece in 1..text.len() {
            assert_eq!(Stream::listing().feed(&text, piece), without_hidden(&text));
        }
    }
}

#[test]
fn a_filtered_event_keeps_its_other_fields_and_its_line_endings() {
    let data = LIST.replace(r#""id""#, "\ndata:  \"id\"");
    for ending in ["\n", "\r\n", "\r"] {
        let text = format!("event: message\ndata: {data}\nid: 7\n\n: next\n").replace('\n', ending);
        for piece in 1..text.len() {
            assert_eq!(Stream::listing().feed(&text, piece), without_hidden(&text));
        }
    }
}

#[test]
fn a_long_list_is_delivered_as_soon_as_its_event_ends() {
    let text = format!(
        "data: {}\n",
        LIST.replace("\"a\"", &format!("\"{}\"", "a".repeat(80_000)))
    );
    let mut stream = Stream::listing();
    assert_eq!(stream.feed(&text, 1024), "data");
    assert_eq!(
        format!("data{}", stream.feed("\n", 1)),
        without_hidden(&text) + "\n"
    );
}

#[test]
fn a_list_that_is_replayed_or_cut_off_is_still_filtered() {
    let mut stream = Stream::after(&call("2", "a"), ReplyReader::replaying());
    let mut out = stream.feed(&format!("data: {LIST}"), 9).into_bytes();
    stream.reader.finish(&mut stream.judge, &mut out);
    assert_eq!(out, without_hidden(&format!("data: {LIST}")).as_bytes());
}

#[test]
fn our_event_waits_for_the_end_of_the_server_s() {
    let mut stream = Stream::after(&call("2", "a"), ReplyReader::default());
    let mut out = Vec::new();
    assert_eq!(stream.feed("id: 1\n", 9), "id: 1\n");
    stream.reader.inject(b"{}", &mut out);
    assert_eq!(out, b"");
    let rest = format!("data: {}\n", text_result("2", "x"));
    assert_eq!(
        stream.feed(&rest, 9),
        format!("{rest}event: message\ndata: {{}}\n\n")
    );
    assert_eq!(stream.judge.outcomes, [(0, Outcome::Ok)]);

    stream.feed(": ping\n", 9);
    stream.reader.inject(b"1", &mut out);
    assert_eq!(out, b"event: message\ndata: 1\n\n");
}

#[test]
fn the_old_transport_is_known_by_its_first_event() {
    let opening = b": hi\r\n\r\nevent: endpoint\r\ndata: /m?s=1\r\n\r";
    assert_eq!(first_event(opening), FirstEvent::Endpoint(b"/m?s=1"));
    for end in 0..opening.len() {
        assert_eq!(first_event(&opening[..end]), FirstEvent::NeedMore);
    }
    assert_eq!(first_event(b"data: endpoint\n\n"), FirstEvent::Other);
}
