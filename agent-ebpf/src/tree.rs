//! What the daemon and the kernel programs share about the process trees of governed servers.

use crate::types::{DIRECTORY_BYTES, FILE_NAME_BYTES};

pub const MAX_RULES: usize = 256;
/// A governed server may start another. The limits of this many trees around a process apply.
pub const MAX_NESTING: usize = 4;
/// Every system call that is reported has a lower number.
pub const SYSCALLS: usize = 512;
pub const NAMES_BYTES: usize = DIRECTORY_BYTES + FILE_NAME_BYTES;
pub const TEXT_BYTES: usize = 1024;

/// A process of a tree.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub tree: u64,
    /// In ticks since boot. An entry outlives a process that has left the scope.
    pub start: u64,
    /// What it does is reported.
    pub is_watched: u64,
}

/// Where a tree may connect. A tree with no entry may connect anywhere.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NetworkLimit {
    /// The tree in which this one began, or zero.
    pub outer: u64,
    pub is_limited: u32,
    pub count: u32,
    pub rules: [NetworkRule; MAX_RULES],
}

/// IPv4 is written as IPv6 writes it, in network byte order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct NetworkRule {
    pub address: [u32; 4],
    pub mask: [u32; 4],
    /// Zero for any.
    pub port: u32,
}

impl NetworkRule {
    #[inline(always)]
    pub const fn allows(&self, address: &[u32; 4], port: u32) -> bool {
        let difference = (address[0] ^ self.address[0]) & self.mask[0]
            | (address[1] ^ self.address[1]) & self.mask[1]
            | (address[2] ^ self.address[2]) & self.mask[2]
            | (address[3] ^ self.address[3]) & self.mask[3];
        difference == 0 && (self.port == 0 || self.port == port)
    }
}

pub mod act {
    pub const NONE: u8 = 0;
    pub const READ: u8 = 1;
    pub const WRITE: u8 = 2;
    pub const REMOVE: u8 = 3;
    pub const RUN: u8 = 4;
    /// An `Endpoint` follows the head.
    pub const CONNECT: u8 = 5;
    pub const CONNECT_UNIX: u8 = 6;
    /// Only in a [`super::PathUse`]: a read or a write, by the flags that follow the path.
    pub const OPEN: u8 = 7;
    /// The same, where a pointer to the flags follows it.
    pub const OPEN_HOW: u8 = 8;
    /// The same, always a write.
    pub const CREATE: u8 = 9;
}

/// What a system call does to one of its paths.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct PathUse {
    pub act: u8,
    /// The path's position among the arguments.
    pub position: u8,
    /// The argument before it is the folder from which it starts.
    pub has_folder: u8,
    pub unused: u8,
}

/// By system call number. A rename has two paths.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct PathUses(pub [[PathUse; 2]; SYSCALLS]);

impl Default for PathUses {
    fn default() -> Self {
        Self([Default::default(); SYSCALLS])
    }
}

/// The names of a file or a folder follow it, from the innermost outwards, each ending in a zero.
/// Then comes a path as the process gave it, which starts from there unless it is absolute.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct EffectHead {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub tree: u64,
    pub names_length: u32,
    pub act: u8,
    pub is_refused: u8,
    /// The names reach the process's root.
    pub is_whole: u8,
    pub is_folder: u8,
}
