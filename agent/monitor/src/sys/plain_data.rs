//! Lets the types that we share with the kernel programs cross as bytes.

use mcpfence_ebpf::hosted::{HostContact, Opening};
use mcpfence_ebpf::http::{Endpoint, Flow, Listener, Owner};
use mcpfence_ebpf::tree::{EffectHead, Member, NetworkLimit};
use mcpfence_ebpf::types::{
    ChannelId, DockerRequests, Doubt, Event, Exec, Hold, Maker, Setup, Watched,
};

/// A value that aya may copy to and from the kernel.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: the type is `repr(C)` and has only integers, with no padding.
        unsafe impl aya::Pod for Plain<$name> {}
    )*};
}

plain!(EffectHead, Member, NetworkLimit);
plain!(ChannelId, Doubt, Event, Exec, Hold, Maker, Setup, Watched);
plain!(
    DockerRequests,
    Endpoint,
    Flow,
    HostContact,
    Listener,
    Opening,
    Owner
);

impl<T> Plain<T>
where
    Self: aya::Pod,
{
    pub fn from_bytes(bytes: &[u8]) -> Option<T> {
        if bytes.len() < size_of::<T>() {
            return None;
        }
        // SAFETY: there are enough bytes, and any bytes make a valid `Pod`.
        Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
    }
}
