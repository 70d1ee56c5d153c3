//! Cuts a client's byte stream into lines, in bounded memory.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A whole line, with its ending. The last one of a stream may have none.
    Line(&'a [u8]),
    /// A piece of a line that is too long to keep.
    Excess {
        bytes: &'a [u8],
        first: bool,
        last: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Framer {
    /// Not counting the line feed.
    max_line: usize,
    #[serde(with = "crate::wire::compact")]
    partial: Vec<u8>,
    overflowing: bool,
}

impl Framer {
    pub fn new(max_line: usize) -> Self {
        Self {
            max_line,
            partial: Vec::new(),
            overflowing: false,
        }
    }

    /// A line that lies wholly in `bytes` is not copied.
    pub fn feed(&mut self, bytes: &[u8], emit: &mut impl FnMut(Frame<'_>)) {
        for (piece, last) in line_pieces(bytes) {
            if !self.overflowing
                && self.partial.len() + piece.len() - usize::from(last) > self.max_line
            {
                self.overflow(emit);
            }
            if self.overflowing {
                self.overflowing = !last;
                emit(Frame::Excess {
                    bytes: piece,
                    first: false,
                    last,
                });
            } else if last && self.partial.is_empty() {
                emit(Frame::Line(piece));
            } else {
                self.partial.extend_from_slice(piece);
                if last {
                    emit(Frame::Line(&std::mem::take(&mut self.partial)));
                }
            }
        }
    }

    /// Ends the stream, and with it a line that has no ending.
    pub fn finish(&mut self, emit: &mut impl FnMut(Frame<'_>)) {
        if std::mem::take(&mut self.overflowing) {
            emit(Frame::Excess {
                bytes: &[],
                first: false,
                last: true,
            });
        } else if !self.partial.is_empty() {
            emit(Frame::Line(&std::mem::take(&mut self.partial)));
        }
    }

    /// Treats the line under way, if there is one, as too long.
    pub fn shed(&mut self, emit: &mut impl FnMut(Frame<'_>)) {
        if !self.partial.is_empty() {
            self.overflow(emit);
        }
    }

    /// Takes the next bytes for the rest of a line that is too long, whose start went elsewhere.
    pub fn join_mid_line(&mut self) {
        self.overflowing = self.partial.is_empty();
    }

    pub fn buffered(&self) -> usize {
        self.partial.len()
    }

    pub fn is_between_lines(&self) -> bool {
        self.partial.is_empty() && !self.overflowing
    }

    fn overflow(&mut self, emit: &mut impl FnMut(Frame<'_>)) {
        self.overflowing = true;
        let bytes = &std::mem::take(&mut self.partial);
        emit(Frame::Excess {
            bytes,
            first: true,
            last: false,
        });
    }
}

/// Splits after each line feed, and says of each piece whether it has one.
pub fn line_pieces(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    std::iter::from_fn(move || {
        let end = memchr::memchr(b'\n', bytes);
        let piece;
        (piece, bytes) = bytes.split_at(end.map_or(bytes.len(), |at| at + 1));
        (!piece.is_empty()).then_some((piece, end.is_some()))
    })
}

pub(crate) fn without_ending(line: &[u8]) -> &[u8] {
    let shorter = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
    shorter.unwrap_or(line)
}
