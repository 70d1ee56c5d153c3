//! All that the monitor reads from a gate. No stream may panic it, or get past the limit of size.

#![no_main]

use mcpfence_link::hold::HoldAsk;
use mcpfence_link::ipc::{decode, encode, receive_bounded};
use mcpfence_link::message::{Ask, GateReport};
use serde::Serialize;
use serde::de::DeserializeOwned;

const LIMIT: usize = 256;

fn read_all<T: Serialize + DeserializeOwned>(mut stream: &[u8]) {
    let _ = decode::<T>(stream);
    loop {
        let before = stream.len();
        let message = receive_bounded::<T>(&mut stream, LIMIT);
        assert!(before - stream.len() <= 8 + LIMIT);
        let Ok(message) = message else {
            return;
        };
        // A message holds no more than was sent, and means the same when it is sent on.
        let bytes = encode(&message).unwrap();
        assert!(bytes.len() <= LIMIT);
        assert_eq!(encode(&decode::<T>(&bytes).unwrap()).unwrap(), bytes);
    }
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    read_all::<Ask>(stream);
    read_all::<GateReport>(stream);
    read_all::<HoldAsk>(stream);
});
