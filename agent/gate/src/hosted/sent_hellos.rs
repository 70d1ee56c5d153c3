//! The hellos that the gate has sent or let go.
//!
//! A proxy on this host passes each of them on, and is then held as if it were a client. Taking
//! that connection over would show the gate its own certificate.

use std::time::Duration;

use super::expiring::Expiring;

const PROXY_PATIENCE: Duration = Duration::from_secs(60);
/// The last four bytes of the random, after the headers of the record and of the message.
const END_OF_RANDOM: std::ops::Range<usize> = 39..43;

pub(crate) struct SentHellos(Expiring<(String, Vec<u8>), ()>);

impl Default for SentHellos {
    fn default() -> Self {
        Self(Expiring::new(PROXY_PATIENCE))
    }
}

impl SentHellos {
    pub fn add(&self, host: &str, end_of_random: &[u8]) {
        self.0.insert((host.into(), end_of_random.into()), ());
    }

    pub fn add_whole(&self, host: &str, hello: &[u8]) {
        self.add(host, hello.get(END_OF_RANDOM).unwrap_or_default());
    }

    pub fn has(&self, host: &str, end_of_random: &[u8]) -> bool {
        self.0.get(&(host.into(), end_of_random.into())).is_some()
    }
}
