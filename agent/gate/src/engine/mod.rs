//! Applies the policy and keeps its state.
//!
//! A relay hands a call to `judge`. `decide` evaluates the rules and writes the audit line, and
//! `ledger` charges the limits and asks for approval, all on the relay's own thread. What must
//! outlive the daemon is in a `store::state_log`.

mod approvals;
mod bundle;
mod code;
mod configured;
mod confine;
mod decide;
mod effects;
mod examinations;
mod findings;
mod fleet;
mod followed;
mod host;
mod hosted;
mod judge;
mod ledger;
mod lifecycle;
mod limits;
mod lists;
mod open_session;
mod policy;
mod profile;
mod report;
mod session;
mod settings;
mod shared;
mod store;
#[cfg(test)]
mod tests;
mod tools;
mod view;

pub use approvals::remote::desk::{ApproverDesk, WaitingRequest};
pub use approvals::remote::messages::FleetRequest;
pub use bundle::format::{AcceptedTool, BUNDLE_REALM, Bundle, BundledFile, MAX_BUNDLE_BYTES};
pub use bundle::settings::BundleSettings;
pub use host::origins::repository;
pub use host::server_files::Files;
pub use policy::files::read_policy;
pub use policy::in_force::DOCTOR_CGROUP;
pub use policy::last_good::saved_policy;
pub use policy::overlay::Overlay;
pub use policy::seen::compare_with_seen;
pub use profile::{ProfileQuery, saved_profiles};
pub use report::saved_inventory;
pub use settings::{FleetApprover, Settings};
pub use shared::Engine;
pub use view::*;
