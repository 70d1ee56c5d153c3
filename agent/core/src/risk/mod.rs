//! Risk classes of tools.
