//! Keeps what each server is confined to. `capture::restrict` makes a server take its layers on.

mod confinements;
mod layers;
mod saved;
pub(crate) mod setup;
mod walk;

pub(crate) use confinements::Confinements;
pub(crate) use layers::{OpenLayers, Ruleset};
pub(crate) use walk::Walk;
