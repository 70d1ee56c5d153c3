//! Tables and JSON lines.
