//! Approvals, their webhook, hops and pins.

mod damage;
mod grants;
mod hops;
mod instances;
mod list_changes;
mod pins;
mod requests;
mod webhook;

use mcpfence_tests::Reply;

const POLICY: &str = "version: 1\ndefault: allow\napprovers: [approvers]\ntools: {pay: {action: require_approval}}\n";

/// The id in a denial that asks for approval.
#[track_caller]
fn pending(reply: Reply) -> String {
    let reply = reply.denied();
    match reply.text().split_once("Approval id: ") {
        Some((_, rest)) => rest.split('.').next().unwrap().into(),
        None => panic!("no approval was asked for: {}", reply.text()),
    }
}
