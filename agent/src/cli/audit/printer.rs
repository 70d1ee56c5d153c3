//! What each format of `mcpfence audit` implements, and the simplest of them.

use std::io::{self, IsTerminal, Write};

use mcpfence_core::record::line::terminal_safe;

pub(crate) trait Printer {
    /// Takes whole lines of the trail. An empty batch means that nothing came for a while.
    fn print(&mut self, batch: &[u8]) -> anyhow::Result<()>;

    /// The lines that follow are from this one of many hosts' trails.
    fn switch_trail(&mut self, _position: usize) {}

    /// Prints whatever was held back.
    fn flush(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

pub(crate) struct JsonLines;

impl Printer for JsonLines {
    fn print(&mut self, batch: &[u8]) -> anyhow::Result<()> {
        let mut out = io::stdout().lock();
        // The daemon writes only safe lines, but the files may have been tampered with.
        if out.is_terminal() {
            let text = String::from_utf8_lossy(batch).replace(|c| c < ' ' && c != '\n', "\u{fffd}");
            return Ok(out.write_all(terminal_safe(&text).as_bytes())?);
        }
        Ok(out.write_all(batch)?)
    }
}
