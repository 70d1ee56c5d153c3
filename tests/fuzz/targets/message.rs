//! One payload, with serde_json as a second opinion.

#![no_main]

use mcpfence_core::json::{Json, JsonError};
use mcpfence_core::session::{Conversation, Forward, Limits, Origin};
use mcpfence_core::wire::{Framing, Sniff, sniff, sniff_payload};
use mcpfence_fuzz::{Scribe, calls_no};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let theirs = serde_json::from_slice::<Value>(bytes);
    match (Json::parse(bytes), &theirs) {
        (Ok(ours), Ok(value)) => {
            let mut canonical = Vec::new();
            ours.canonical(&mut canonical);
            assert_eq!(&serde_json::from_slice::<Value>(&canonical).unwrap(), value);
        }
        // It also rejects lone surrogates and huge numbers, unless it is only skipping them.
        (Ok(ours), Err(_)) => {
            drop(serde_json::from_str::<Box<serde_json::value::RawValue>>(ours.raw()).unwrap())
        }
        (Err(error), Ok(_)) => assert!(matches!(error, JsonError::DuplicateKey(_)), "{error}"),
        (Err(_), Err(_)) => {}
    }

    sniff(bytes);
    let is_forbidden = theirs.is_ok_and(|payload| calls_no(&payload));
    assert!(!is_forbidden || sniff_payload(bytes) == Sniff::ClientRequest);

    let mut conversation = Conversation::new(Limits::default());
    let admission = conversation.admit(bytes, Framing::Body, Origin(0), &mut Scribe::default());
    match admission.forward {
        Forward::Unchanged => assert!(!is_forbidden && admission.answer.is_none()),
        Forward::Part(batch) => {
            assert!(!serde_json::from_slice(&batch).is_ok_and(|batch| calls_no(&batch)))
        }
        Forward::Nothing => assert!(admission.answer.is_some()),
    }
    if let Some(answer) = admission.answer {
        assert!(Json::parse(&answer).is_ok() && !answer.contains(&b'\n'));
    }
});
