//! What a relay asks of whoever decides.
