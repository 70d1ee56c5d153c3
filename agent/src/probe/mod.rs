//! Loads the kernel programs.
