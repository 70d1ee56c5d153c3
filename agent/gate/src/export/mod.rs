//! Pushes the audit trail to an OpenTelemetry endpoint. The trail itself is the queue.

mod collector;
mod cursor;
mod otlp;
mod push;
mod settings;

pub use push::{Export, ExportStatus};
pub use settings::ExportSettings;
