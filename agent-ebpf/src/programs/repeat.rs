//! Loops that are too long for the verifier to unroll.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_for_each_map_elem;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use mcpfence_ebpf::http::HEAD_WINDOW;

/// Only its indexes are used. Walking it does what `bpf_loop` does, which Linux 5.15 lacks.
#[map]
static STEPS: Array<u8> = Array::with_max_entries(HEAD_WINDOW as u32, 0);

pub trait LoopBody {
    /// Returns true to end the loop.
    fn step(&mut self, index: u32) -> bool;
}

/// Steps from zero until the body ends the loop, and at most [`HEAD_WINDOW`] times.
#[inline(always)]
pub fn repeat<B: LoopBody>(body: &mut B) {
    let steps = (&raw const STEPS).cast_mut().cast();
    let callback = step::<B> as *mut c_void;
    // SAFETY: `step` has the signature that the helper calls, and gets the context it expects.
    unsafe { bpf_for_each_map_elem(steps, callback, core::ptr::from_mut(body).cast(), 0) };
}

extern "C" fn step<B: LoopBody>(_map: u64, index: &u32, _value: u64, body: &mut B) -> u64 {
    body.step(*index).into()
}
