//! Files of root certificates.

use std::fs;
use std::path::Path;

use pem::{EncodeConfig, LineEnding, Pem};

/// Each in PEM. Root has read the file, so nothing else in it may be passed on.
pub(super) fn in_file(file: &Path) -> Vec<String> {
    let mut blocks = pem::parse_many(fs::read(file).unwrap_or_default()).unwrap_or_default();
    blocks.retain(|block| block.tag().ends_with("CERTIFICATE"));
    blocks.iter().map(encode).collect()
}

pub(super) fn encode(block: &Pem) -> String {
    pem::encode_config(block, EncodeConfig::new().set_line_ending(LineEnding::LF))
}

/// Whether a file of roots has this one, however its lines are broken.
pub(super) fn file_has(file: &Path, root: &str) -> bool {
    let text = fs::read(file).unwrap_or_default();
    let [text, root] = [&text[..], root.as_bytes()].map(|bytes| {
        let kept = bytes.iter().filter(|byte| !byte.is_ascii_whitespace());
        kept.copied().collect::<Vec<u8>>()
    });
    memchr::memmem::find(&text, &root).is_some()
}
