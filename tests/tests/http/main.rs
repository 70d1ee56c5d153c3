//! HTTP servers, each test in a network namespace of its own.

mod bystanders;
mod conformance;
mod discovery;
mod identity;
mod life_cycle;
mod raw;
mod refusals;
mod responses;
mod sdks;
mod site;
mod transparency;
