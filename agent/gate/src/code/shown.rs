//! Text from a server's own files, made fit for a record.

use mcpfence_core::record::mask;
use mcpfence_core::text::printable;

const MAX_BYTES: usize = 400;

pub(crate) fn shown(text: &str) -> String {
    printable(&mask::bounded(text, MAX_BYTES)).into_owned()
}
