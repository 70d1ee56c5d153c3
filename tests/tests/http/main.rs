//! HTTP servers, each test in a network namespace of its own.

mod bystanders;
mod conformance;
mod discovery;
mod encodings;
mod identity;
mod inspection;
mod large;
mod life_cycle;
mod list_changes;
mod namespaces;
mod outside;
mod raw;
mod record;
mod refusals;
mod repeats;
mod responses;
mod sdks;
mod site;
mod transparency;
