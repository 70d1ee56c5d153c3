//! MCP messages on the wire.
