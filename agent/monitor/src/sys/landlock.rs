//! Fills a ruleset that another process has made. The `landlock` crate knows only its own.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use rustix::fs::FileType;

const EXECUTE: u64 = 1;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
/// With all that makes and removes entries.
const OF_VERSION_1: u64 = (1 << 13) - 1;
const MAKE_DEVICE: u64 = 1 << 6 | 1 << 11;
const REFER: u64 = 1 << 13;
const TRUNCATE: u64 = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grant {
    List,
    /// With the right to run a program.
    Read,
    Write,
}

/// The running kernel's version.
#[derive(Clone, Copy)]
pub(crate) struct Landlock(pub u32);

#[repr(C, packed)]
struct PathBeneath {
    allowed: u64,
    parent: i32,
}

impl Landlock {
    pub fn of_kernel() -> io::Result<Self> {
        const GET_VERSION: libc::c_long = 1;
        // SAFETY: with this flag, the call reads no memory.
        let version =
            unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, GET_VERSION) };
        let version = Errno::result(version).map_err(|_| {
            io::Error::other("this kernel has no Landlock; add `landlock` to its `lsm=` option")
        })?;
        Ok(Self(version as u32))
    }

    /// What a ruleset refuses unless a rule allows it.
    pub fn handled(self) -> u64 {
        match self.0 {
            1 => OF_VERSION_1,
            2 => OF_VERSION_1 | REFER,
            _ => OF_VERSION_1 | REFER | TRUNCATE,
        }
    }

    pub fn allow(
        self,
        ruleset: BorrowedFd<'_>,
        place: BorrowedFd<'_>,
        grant: Grant,
    ) -> io::Result<()> {
        const PATH_BENEATH: libc::c_long = 1;
        let mut allowed = match grant {
            Grant::List => READ_DIR,
            Grant::Read => EXECUTE | READ_FILE | READ_DIR,
            // A device file would lead to the whole disk.
            Grant::Write => self.handled() & !MAKE_DEVICE,
        };
        if !FileType::from_raw_mode(rustix::fs::fstat(place)?.st_mode).is_dir() {
            allowed &= EXECUTE | READ_FILE | WRITE_FILE | TRUNCATE;
        }
        if allowed == 0 {
            return Ok(());
        }
        let rule = PathBeneath {
            allowed,
            parent: place.as_raw_fd(),
        };
        let ruleset = libc::c_long::from(ruleset.as_raw_fd());
        // SAFETY: the kernel only reads the rule, which has the layout that it expects.
        let result = unsafe {
            libc::syscall(
                libc::SYS_landlock_add_rule,
                ruleset,
                PATH_BENEATH,
                &raw const rule,
                0,
            )
        };
        Ok(Errno::result(result).map(drop)?)
    }
}
