mod cases;
mod events;
mod lifecycle;
mod refusals;
mod rig;
mod splitting;
mod trial;
