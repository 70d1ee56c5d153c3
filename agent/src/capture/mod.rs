//! Takes over a held server's channels.
