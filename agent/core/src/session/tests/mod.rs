mod cases;
mod events;
mod lifecycle;
mod list_changes;
mod refusals;
mod rig;
mod splitting;
mod trial;
