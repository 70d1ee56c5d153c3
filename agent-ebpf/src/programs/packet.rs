//! Reads a packet on its way out.

use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::helpers::generated;

use crate::socket::TCP;

/// The data in a TCP packet.
#[derive(Clone, Copy)]
pub struct Payload {
    packet: *mut __sk_buff,
    /// Its offset in the packet.
    start: u32,
    length: u32,
    pub sequence: u32,
}

impl Payload {
    /// `None` if there is no data, or the packet is a tunnel's wrapping of the socket's own.
    #[inline(always)]
    pub fn of(packet: *mut __sk_buff) -> Option<Self> {
        const SYN: u8 = 2;
        let ip: [u8; 10] = load(packet, 0)?;
        let (protocol, tcp_start) = match ip[0] >> 4 {
            4 => (ip[9], u32::from(ip[0] & 0xf) * 4),
            _ => (ip[6], 40),
        };
        if u16::from(protocol) != TCP {
            return None;
        }
        let tcp: [u8; 14] = load(packet, tcp_start)?;
        let start = tcp_start + u32::from(tcp[12] >> 4) * 4;
        // SAFETY: a field of the program's context, which the verifier checks.
        let end = unsafe { core::ptr::read_volatile(&raw const (*packet).len) };
        if start >= end {
            return None;
        }
        let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]);
        Some(Self {
            packet,
            start,
            length: end - start,
            // With TCP Fast Open a SYN has data, and takes the first number for itself.
            sequence: sequence.wrapping_add((tcp[13] & SYN != 0).into()),
        })
    }

    #[inline(always)]
    pub fn byte(&self, index: u32) -> Option<u8> {
        if index >= self.length {
            return None;
        }
        let [byte] = load(self.packet, self.start + index)?;
        Some(byte)
    }
}

#[inline(always)]
fn load<const N: usize>(packet: *mut __sk_buff, offset: u32) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let to = bytes.as_mut_ptr().cast();
    // SAFETY: the size is that of the array.
    match unsafe { generated::bpf_skb_load_bytes(packet.cast(), offset, to, N as u32) } {
        0 => Some(bytes),
        _ => None,
    }
}
