//! Stdio servers under a real daemon, on the real kernel.

mod adoption;
mod bystanders;
mod differential;
mod endings;
mod evidence;
mod first_message;
mod framing;
mod host;
mod large;
mod load;
mod messages;
mod names;
mod races;
mod readers;
mod records;
mod refusals;
mod restart;
mod rig;
mod roots_care;
mod run_command;
mod scope;
mod sdks;
mod terminal;
mod wrappers;
