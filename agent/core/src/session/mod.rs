//! One MCP session.
