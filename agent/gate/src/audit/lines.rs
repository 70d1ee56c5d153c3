//! Reads a file's lines in either direction, in bounded memory, while it is being appended to.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use mcpfence_core::record::Summary;

const BLOCK_BYTES: usize = 64 << 10;

/// No record is this long. A longer line is given out in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;

pub(crate) struct ForwardLines {
    file: File,
    /// Where `buffer[start]` is in the file.
    offset: u64,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    unfinished: usize,
}

impl ForwardLines {
    pub fn new(file: File) -> Self {
        Self {
            file,
            offset: 0,
            buffer: vec![0; BLOCK_BYTES],
            start: 0,
            end: 0,
            unfinished: 0,
        }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next whole line, without its newline. After `None`, more may still be written.
    pub fn next_line(&mut self) -> io::Result<Option<&[u8]>> {
        let (length, taken) = loop {
            let held = &self.buffer[self.start..self.end];
            match memchr::memchr(b'\n', held) {
                Some(length) => break (length, length + 1),
                None if held.len() >= MAX_LINE_BYTES => break (held.len(), held.len()),
                None if self.refill()? => {}
                None => return Ok(None),
            }
        };
        let line = self.start..self.start + length;
        self.start += taken;
        self.offset += taken as u64;
        Ok(Some(&self.buffer[line]))
    }

    /// What followed the last newline when [`Self::next_line`] gave `None`.
    pub fn unfinished(&self) -> &[u8] {
        &self.buffer[..self.unfinished]
    }

    /// Reads a part line afresh, since the writer takes back one that it could not finish.
    fn refill(&mut self) -> io::Result<bool> {
        let held = self.end - self.start;
        if held == self.buffer.len() {
            self.buffer.resize(held * 2, 0);
        }
        let read = self.file.read_at(&mut self.buffer, self.offset)?;
        let grew = read > held;
        let has_line = grew || self.buffer[..read].contains(&b'\n');
        self.start = 0;
        self.end = if has_line { read } else { 0 };
        self.unfinished = read;
        Ok(has_line)
    }

    /// Moves to shortly before the first line that is `wanted`, given that all later ones are.
    pub fn skip_to(&mut self, wanted: impl Fn(&Summary<'_>) -> bool) -> io::Result<()> {
        let mut low = self.offset;
        let mut high = self.file.metadata()?.len();
        while high.saturating_sub(low) > BLOCK_BYTES as u64 {
            let middle = low + (high - low) / 2;
            self.seek(middle);
            self.next_line()?;
            let line_start = self.offset;
            match self.next_line()?.and_then(Summary::of) {
                Some(summary) if !wanted(&summary) => low = line_start,
                _ => high = middle,
            }
        }
        self.seek(low);
        Ok(())
    }

    fn seek(&mut self, offset: u64) {
        self.offset = offset;
        self.start = 0;
        self.end = 0;
    }
}

pub(crate) struct BackwardLines {
    file: File,
    /// Where `buffer` starts in the file.
    offset: u64,
    buffer: Vec<u8>,
    /// How much of `buffer` has not been given out.
    left: usize,
}

impl BackwardLines {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            offset: file.metadata()?.len(),
            file,
            buffer: Vec::new(),
            left: 0,
        })
    }

    /// The line before the last one given. Only the file's last can lack its newline.
    pub fn previous_line(&mut self) -> io::Result<Option<&[u8]>> {
        let start = loop {
            let held = &self.buffer[..self.left.saturating_sub(1)];
            match memchr::memrchr(b'\n', held) {
                Some(newline) => break newline + 1,
                None if self.offset == 0 || self.left >= MAX_LINE_BYTES => break 0,
                None => self.read_earlier()?,
            }
        };
        let line = &self.buffer[start..self.left];
        self.left = start;
        Ok(if line.is_empty() { None } else { Some(line) })
    }

    /// What `read` makes of the nearest earlier whole line that it accepts.
    pub fn find<T>(&mut self, read: impl Fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
        while let Some(line) = self.previous_line()? {
            if let Some(found) = line.strip_suffix(b"\n").and_then(&read) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn read_earlier(&mut self) -> io::Result<()> {
        let block = self.offset.min(BLOCK_BYTES as u64) as usize;
        self.offset -= block as u64;
        self.buffer
            .resize(self.buffer.len().max(block + self.left), 0);
        self.buffer.copy_within(..self.left, block);
        self.left += block;
        match self
            .file
            .read_exact_at(&mut self.buffer[..block], self.offset)
        {
            // The writer took back a part line. What lies before it was read all the same.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 48, ..Config::default() })]

        #[test]
        fn both_directions_give_the_same_whole_lines(
            lengths in prop::collection::vec(prop_oneof![0..3usize, 65_530..65_540usize, 0..200_000usize], 0..6),
            unfinished in prop_oneof![Just(0), 1..70_000usize],
        ) {
            let mut file = tempfile::tempfile().unwrap();
            for length in &lengths {
                writeln!(file, "{}", "x".repeat(*length)).unwrap();
            }
            file.write_all(&vec![b'y'; unfinished]).unwrap();

            let mut forward = ForwardLines::new(file.try_clone().unwrap());
            let read: Vec<_> = std::iter::from_fn(|| forward.next_line().unwrap().map(<[u8]>::len)).collect();
            prop_assert_eq!(&read, &lengths);
            prop_assert_eq!(forward.unfinished().len(), unfinished);

            let mut backward = BackwardLines::new(file).unwrap();
            let mut read: Vec<_> = std::iter::from_fn(|| backward.find(|line| Some(line.len())).unwrap()).collect();
            read.reverse();
            prop_assert_eq!(read, lengths);
        }
    }
}
