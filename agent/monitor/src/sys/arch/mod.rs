//! What differs between processor architectures, as tables of numbers.

mod layout;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod table;

use serde::{Deserialize, Serialize};

pub use layout::{KernelRegisters, Saved, SignalFrame};
pub use table::*;

/// A thread's general registers, as ptrace gives them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<u64>", into = "Vec<u64>")]
pub struct Registers(pub [u64; WORDS]);

impl Registers {
    pub fn pc(&self) -> u64 {
        self.0[PC]
    }

    pub fn sp(&self) -> u64 {
        self.0[SP]
    }

    pub fn result(&self) -> u64 {
        self.0[RESULT]
    }

    /// An argument of the call that has just returned, unless its result took the register.
    pub fn arg(&self, index: usize) -> Option<u64> {
        let register = *ARGS.get(index).filter(|&&register| register != RESULT)?;
        Some(self.0[register])
    }

    /// The call that the thread is returning from, where ptrace shows it.
    pub fn current_call(&self) -> Option<i64> {
        CURRENT_CALL.map(|register| self.0[register] as i64)
    }

    pub fn with_result(mut self, result: u64) -> Self {
        self.0[RESULT] = result;
        self
    }

    /// Goes on at `pc`, with no system call for the kernel to restart first.
    pub fn at(mut self, pc: u64) -> Self {
        self.0[PC] = pc;
        if let Some(register) = CURRENT_CALL {
            self.0[register] = u64::MAX;
        }
        self
    }

    /// Ready for the system call instruction to make this call.
    pub fn calling(mut self, number: i64, args: &[u64]) -> Self {
        self.0[NUMBER] = number as u64;
        for (&register, &arg) in ARGS.iter().zip(args) {
            self.0[register] = arg;
        }
        self
    }
}

impl TryFrom<Vec<u64>> for Registers {
    type Error = &'static str;

    fn try_from(words: Vec<u64>) -> Result<Self, Self::Error> {
        let words = words.try_into();
        Ok(Self(words.map_err(|_| "another architecture's registers")?))
    }
}

impl From<Registers> for Vec<u64> {
    fn from(registers: Registers) -> Self {
        registers.0.into()
    }
}

/// What the result register held before a call overwrote it.
pub fn before_result(number: u64, first_arg: u64) -> u64 {
    if RESULT == NUMBER { number } else { first_arg }
}

/// A `struct epoll_event`.
pub fn epoll_event(events: u32, data: u64) -> Vec<u8> {
    let mut bytes = events.to_ne_bytes().to_vec();
    bytes.resize(size_of::<libc::epoll_event>() - size_of::<u64>(), 0);
    bytes.extend(data.to_ne_bytes());
    bytes
}
