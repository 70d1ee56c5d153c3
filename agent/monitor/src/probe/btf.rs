//! Finds where the running kernel keeps the members of its structs.
//!
//! aya does not expose struct members, and a parser that builds every type costs tens of
//! megabytes. This one only notes where each type starts.

use anyhow::{Context, Result};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// A type starts with its name, its kind and count, and its size. A member takes as many bytes.
const RECORD: usize = 12;
const MAX_NESTING: u32 = 8;

pub struct Btf {
    bytes: Vec<u8>,
    strings: usize,
    /// By type id, less one.
    starts: Vec<usize>,
    structs: Vec<usize>,
}

impl Btf {
    pub fn of_kernel() -> Result<Self> {
        let bytes = std::fs::read(PATH).with_context(|| format!("cannot read {PATH}"))?;
        Self::index(bytes).with_context(|| format!("{PATH} is in a format that we do not know"))
    }

    /// The offset in bytes of `member` in `struct name`, also through anonymous members.
    /// A member of a member is written `outer.inner`.
    pub fn offset(&self, name: &str, member: &str) -> Result<u32> {
        let named = |start: &&usize| self.is_named(**start, name);
        let mut candidates = self.structs.iter().filter(named);
        let bits = candidates.find_map(|&start| self.bit_offset(start, member, MAX_NESTING));
        let missing = || format!("this kernel's struct {name} has no member {member}");
        Ok(bits.with_context(missing)? / 8)
    }

    fn index(bytes: Vec<u8>) -> Option<Self> {
        if !bytes.starts_with(&MAGIC.to_ne_bytes()) {
            return None;
        }
        let field = |at| Some(word(&bytes, at)? as usize);
        let header = field(4)?;
        let mut at = header + field(8)?;
        let strings = header + field(16)?;
        let end = at + field(12)?;
        let mut starts = Vec::new();
        let mut structs = Vec::new();
        while at < end {
            let (kind, count) = kind_and_count(word(&bytes, at + 4)?);
            starts.push(at);
            if kind == STRUCT {
                structs.push(at);
            }
            at += RECORD + trailing_bytes(kind, count)?;
        }
        Some(Self {
            bytes,
            strings,
            starts,
            structs,
        })
    }

    fn bit_offset(&self, start: usize, member: &str, nesting: u32) -> Option<u32> {
        let info = word(&self.bytes, start + 4)?;
        let (STRUCT | UNION, count) = kind_and_count(info) else {
            return None;
        };
        // With the top bit set, the offset's top byte holds a bit field's width.
        let mask = if info >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        (1..=count).map(|n| start + n * RECORD).find_map(|at| {
            let offset = word(&self.bytes, at + 8)? & mask;
            let member = match member.split_once('.') {
                _ if self.is_named(at, "") => member,
                Some((outer, inner)) if self.is_named(at, outer) => inner,
                _ if self.is_named(at, member) => return Some(offset),
                _ => return None,
            };
            let inner = (word(&self.bytes, at + 4)? as usize).checked_sub(1)?;
            let inner = *self.starts.get(inner)?;
            Some(offset + self.bit_offset(inner, member, nesting.checked_sub(1)?)?)
        })
    }

    fn is_named(&self, record: usize, name: &str) -> bool {
        let start = word(&self.bytes, record).map(|offset| self.strings + offset as usize);
        let text = start.and_then(|start| self.bytes.get(start..=start + name.len()));
        text.and_then(<[u8]>::split_last) == Some((&0, name.as_bytes()))
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn kind_and_count(info: u32) -> (u32, usize) {
    (info >> 24 & 0x7f, (info & 0xff_ffff) as usize)
}

/// By the kinds' numbers in the kernel's `linux/btf.h`.
fn trailing_bytes(kind: u32, count: usize) -> Option<usize> {
    Some(match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        6 | 13 => 8 * count,
        STRUCT | UNION | 15 | 19 => 12 * count,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_in_the_running_kernel() {
        let btf = Btf::of_kernel().unwrap();
        assert_eq!(btf.offset("list_head", "prev").unwrap(), 8);
        // Inside an anonymous struct inside an anonymous union.
        assert_eq!(btf.offset("sock_common", "skc_rcv_saddr").unwrap(), 4);
        let error = btf.offset("list_head", "pre").unwrap_err().to_string();
        assert_eq!(error, "this kernel's struct list_head has no member pre");
    }
}
