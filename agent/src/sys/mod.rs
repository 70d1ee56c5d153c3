//! System calls, and the home of unsafe.
