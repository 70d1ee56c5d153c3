//! One spelling for each value, so that values can be compared and hashed.

use super::string::{self, Piece};
use super::{Items, Json, Kind};

/// What lies deeper than `depth` is copied as written, which keeps the stack bounded.
pub(super) fn write(value: Json<'_>, depth: usize, out: &mut Vec<u8>) {
    match value.kind() {
        Kind::String => write_string(value, out),
        Kind::Array if depth > 0 => {
            out.push(b'[');
            for (index, item) in value.items().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(item, depth - 1, out);
            }
            out.push(b']');
        }
        Kind::Object if depth > 0 => {
            let mut parts = Items::of_object(value);
            let mut members: Vec<_> =
                std::iter::from_fn(|| parts.next().zip(parts.next())).collect();
            members.sort_by_cached_key(|(key, _)| key.as_str());
            out.push(b'{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_string(key, out);
                out.push(b':');
                write(member, depth - 1, out);
            }
            out.push(b'}');
        }
        _ => out.extend_from_slice(value.raw().as_bytes()),
    }
}

fn write_string(value: Json<'_>, out: &mut Vec<u8>) {
    out.push(b'"');
    for piece in string::pieces(value.string_body().unwrap_or_default()) {
        match piece {
            Piece::Plain(plain) => string::escape(plain, out),
            Piece::Escaped(character) => string::escape(character.encode_utf8(&mut [0; 4]), out),
            Piece::LoneSurrogate(unit) => string::escape_unit(unit, out),
        }
    }
    out.push(b'"');
}
