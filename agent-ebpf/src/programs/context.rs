//! Reads and writes the context of a socket hook.

use aya_ebpf::programs::SockAddrContext;

/// One field of a program's context.
macro_rules! get {
    ($context:expr, $($field:tt)+) => {
        // SAFETY: the verifier checks each access. It allows only some widths, so the read is volatile.
        unsafe { core::ptr::read_volatile(&raw const (*$context).$($field)+) }
    };
}

macro_rules! set {
    ($context:expr, $value:expr, $($field:tt)+) => {
        // SAFETY: as for `get`.
        unsafe { core::ptr::write_volatile(&raw mut (*$context).$($field)+, $value) }
    };
}

macro_rules! get_v6 {
    ($context:expr, $field:ident) => {
        [
            get!($context, $field[0]),
            get!($context, $field[1]),
            get!($context, $field[2]),
            get!($context, $field[3]),
        ]
    };
}

pub(crate) use {get, get_v6, set};

#[inline(always)]
pub fn port_of(context: &SockAddrContext) -> u32 {
    u16::from_be(get!(context.sock_addr, user_port) as u16).into()
}
