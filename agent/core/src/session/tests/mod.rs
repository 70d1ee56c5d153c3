mod cases;
mod lifecycle;
mod refusals;
mod rig;
mod splitting;
