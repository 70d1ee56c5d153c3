//! `confine`, and the evidence of what calls did, on the real kernel.

mod changes;
mod effects;
mod limits;
mod real_servers;
mod scene;
