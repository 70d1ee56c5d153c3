//! Reads the server's name out of a TLS ClientHello, and keeps only a hash of it.

use crate::http::Owner;

/// The room in the `HOSTS` table, which maps the hash of a known host's name to its index.
pub const MAX_HOSTS: u32 = 1024;

/// Added to an index in `HOSTS`: a hello for this host is held back for the daemon.
pub const HOLD_FLAG: u32 = 1 << 31;

/// The first byte of a TLS handshake record.
pub const HANDSHAKE: u8 = 0x16;

/// A process has opened TLS to a known host.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct HostContact {
    pub client: Owner,
    /// The process's short name, in case it ends before the daemon looks.
    pub name: [u8; 16],
    /// The key in `OPENINGS`.
    pub socket: u64,
    pub inode: u64,
    /// A value of `HOSTS`.
    pub host: u32,
    /// The sequence number of the hello's first byte.
    pub hello_start: u32,
}

/// A connection from its `connect` until it is known to lead to no known host, or the daemon has
/// dealt with it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    pub contact: HostContact,
    pub reader: HelloReader,
    /// The socket's, once its host is known.
    pub cookie: u64,
    /// One of [`phase`].
    pub phase: u32,
    pub proxy_packets: u32,
    /// The reader's last [`HelloStep`].
    pub step: u32,
    /// The daemon has been told of the hold, and will end it.
    pub is_reported: u16,
    /// Packets have left while no daemon was there to take it.
    pub has_escaped: u16,
}

pub mod phase {
    pub const BEFORE_HELLO: u32 = 0;
    pub const IN_HELLO: u32 = 1;
    /// Its data is dropped while the lease runs. TCP keeps that, and tries again.
    pub const HELD: u32 = 2;
    /// Its host is known, and is not held. The next daemon may have that host listed.
    pub const SEEN: u32 = 3;
}

/// What one more byte has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HelloStep {
    NeedMore,
    /// [`HelloReader::hash`] is complete.
    Named,
    /// It is no ClientHello, or names no server.
    Nameless,
}

/// Takes one byte at a time, so that a hello may be cut into packets anywhere. It skips what it
/// does not need: `offset` says which byte of the hello it wants next.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct HelloReader {
    pub hash: u64,
    pub offset: u32,
    /// The offset at which the hello ends.
    end: u32,
    /// One of [`field`].
    field: u32,
    /// The bytes of the field that are still to come.
    left: u32,
    value: u32,
    /// The last four bytes of the hello's random. They stay the same when a proxy passes it on.
    pub random: u32,
}

/// The parts of a hello that are read, in their order. See RFC 8446, 4.1.2, and RFC 6066, 3.
mod field {
    pub const RECORD_TYPE_AND_MAJOR_VERSION: u32 = 0;
    pub const MESSAGE_TYPE_AND_LENGTH: u32 = 1;
    pub const END_OF_RANDOM: u32 = 2;
    pub const SESSION_LENGTH: u32 = 3;
    pub const CIPHERS_LENGTH: u32 = 4;
    pub const COMPRESSION_LENGTH: u32 = 5;
    pub const EXTENSION_TYPE_AND_LENGTH: u32 = 6;
    pub const NAME_TYPE_AND_LENGTH: u32 = 7;
    pub const NAME: u32 = 8;
}

const TLS_HANDSHAKE: u32 = 0x1603;
const CLIENT_HELLO: u32 = 1;
const SERVER_NAME: u32 = 0;
const VERSION_AND_START_OF_RANDOM: u32 = 30;
const MAX_NAME_LENGTH: u32 = 254;

const FNV_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

impl HelloReader {
    pub const START: Self = Self {
        hash: FNV_BASIS,
        offset: 0,
        end: u32::MAX,
        field: field::RECORD_TYPE_AND_MAJOR_VERSION,
        left: 2,
        value: 0,
        random: 0,
    };

    /// `byte` is the one at `offset`.
    #[inline(always)]
    pub fn feed(&mut self, byte: u8) -> HelloStep {
        self.offset = self.offset.wrapping_add(1);
        self.left = self.left.wrapping_sub(1);
        if self.field == field::NAME {
            return self.feed_name(byte);
        }
        self.value = self.value << 8 | u32::from(byte);
        if self.left > 0 {
            return HelloStep::NeedMore;
        }
        let value = self.value;
        match self.field {
            field::RECORD_TYPE_AND_MAJOR_VERSION if value == TLS_HANDSHAKE => {
                self.skip_to(3, field::MESSAGE_TYPE_AND_LENGTH, 4)
            }
            field::MESSAGE_TYPE_AND_LENGTH if value >> 24 == CLIENT_HELLO => {
                self.end = self.offset.wrapping_add(value & 0xff_ffff);
                self.skip_to(VERSION_AND_START_OF_RANDOM, field::END_OF_RANDOM, 4)
            }
            field::END_OF_RANDOM => {
                self.random = value;
                self.skip_to(0, field::SESSION_LENGTH, 1)
            }
            field::SESSION_LENGTH => self.skip_to(value, field::CIPHERS_LENGTH, 2),
            field::CIPHERS_LENGTH => self.skip_to(value, field::COMPRESSION_LENGTH, 1),
            // The two bytes after the methods are the length of all extensions.
            field::COMPRESSION_LENGTH => {
                self.skip_to(value.wrapping_add(2), field::EXTENSION_TYPE_AND_LENGTH, 4)
            }
            field::EXTENSION_TYPE_AND_LENGTH if value >> 16 == SERVER_NAME => {
                self.skip_to(2, field::NAME_TYPE_AND_LENGTH, 3)
            }
            field::EXTENSION_TYPE_AND_LENGTH => {
                self.skip_to(value & 0xffff, field::EXTENSION_TYPE_AND_LENGTH, 4)
            }
            // A host name has the type zero.
            field::NAME_TYPE_AND_LENGTH if (1..=MAX_NAME_LENGTH).contains(&value) => {
                self.skip_to(0, field::NAME, value)
            }
            _ => HelloStep::Nameless,
        }
    }

    #[inline(always)]
    fn feed_name(&mut self, byte: u8) -> HelloStep {
        let is_last = self.left == 0;
        if !(is_last && byte == b'.') {
            self.hash = hash_byte(self.hash, byte);
        }
        if is_last {
            HelloStep::Named
        } else {
            HelloStep::NeedMore
        }
    }

    #[inline(always)]
    fn skip_to(&mut self, skipped: u32, field: u32, length: u32) -> HelloStep {
        self.offset = self.offset.wrapping_add(skipped);
        self.field = field;
        self.left = length;
        self.value = 0;
        if self.offset.wrapping_add(length) > self.end {
            HelloStep::Nameless
        } else {
            HelloStep::NeedMore
        }
    }
}

/// What [`HelloReader`] makes of this name, in any case, and with or without a dot at its end.
pub fn name_hash(name: &str) -> u64 {
    let name = name.strip_suffix('.').unwrap_or(name);
    name.bytes().fold(FNV_BASIS, hash_byte)
}

#[inline(always)]
fn hash_byte(hash: u64, byte: u8) -> u64 {
    (hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(FNV_PRIME)
}
