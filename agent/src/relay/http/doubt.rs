//! Watches the response to a body that passed unjudged. An answer in MCP shows that it was a call.

use std::sync::Arc;

use mcpfence_core::identity::Miss;
use mcpfence_core::wire::{Witness, line_pieces};

use super::BoxError;
use super::coding::Coding;
use super::connection::Connection;

/// A response that shows no answer within this has none.
const MAX_BYTES: usize = 8 << 10;

pub struct Doubt {
    pub connection: Arc<Connection>,
    /// `None` if we could not read all of the body, so that the answer may be a mere echo.
    pub route: Option<u64>,
    pub witness: Witness,
    pub coding: Coding,
    pub seen: Vec<u8>,
}

impl Doubt {
    /// Takes the next piece of the response, before the client has it. Returns whether to go on.
    pub async fn watch(&mut self, piece: &[u8]) -> Result<bool, BoxError> {
        if self
            .coding
            .unpack(piece, &mut self.seen, MAX_BYTES)
            .is_err()
        {
            return Ok(false);
        }
        self.seen.truncate(MAX_BYTES);
        let mut messages = Vec::new();
        for (line, _) in line_pieces(&self.seen) {
            messages.extend(line.strip_prefix(b"data:").unwrap_or(line));
        }
        if !self.witness.write_began(&messages) {
            return Ok(self.seen.len() < MAX_BYTES);
        }
        let info = self.connection.describe_session().await?;
        let relay = &self.connection.relay;
        if let Some(route) = self.route {
            relay.confirm(&self.connection.listener, route, &info);
        }
        relay.judges.missed(Miss::of_late_answer(&info));
        Ok(false)
    }
}
