//! Risk classes of tools.

mod class;

pub use class::Class;
