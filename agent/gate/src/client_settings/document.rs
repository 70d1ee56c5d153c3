//! Reads one settings file: TOML, or JSON that may have comments and trailing commas.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json_lenient::de::{Deserializer, SliceRead};

/// Claude Code keeps its history in the same file.
const MAX_BYTES: u64 = 64 << 20;

/// With the time of its last change. `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<(Value, Timestamp)>, String> {
    let (bytes, modified) = match bytes_of(path) {
        Ok(read) => read,
        // With no right to its folder, the user cannot even tell whether there is one.
        Err(_) if path.symlink_metadata().is_err() => return Ok(None),
        Err(error) => return Err(error.to_string()),
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.trim().is_empty() {
        return Ok(None);
    }
    // The parsers' own messages can quote the file, and so a token.
    let document = if path.extension().is_some_and(|ending| ending == "toml") {
        toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start));
            let line = before.unwrap_or_default().matches('\n').count() + 1;
            format!("line {line} is not valid TOML")
        })
    } else {
        json(&text).map_err(|error| format!("line {} is not valid JSON", error.line()))
    };
    Ok(Some((document?, modified)))
}

fn json(text: &str) -> serde_json_lenient::Result<Value> {
    // JavaScript writes half of a surrogate pair where it has cut a text short.
    let replaces_surrogates = true;
    let bytes = SliceRead::new(
        text.as_bytes(),
        replaces_surrogates,
        false,
        false,
        false,
        false,
    );
    let mut parser = Deserializer::new(bytes);
    let document = Value::deserialize(&mut parser)?;
    parser.end().map(|()| document)
}

/// Opening a FIFO in the usual way would wait for a writer.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = options.read(true).custom_flags(flags).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

fn bytes_of(path: &Path) -> io::Result<(Vec<u8>, Timestamp)> {
    let file = open(path)?;
    let metadata = file.metadata()?;
    if metadata.len() > MAX_BYTES {
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            "it is larger than 64 MiB",
        ));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok((bytes, metadata.modified()?.try_into().unwrap_or_default()))
}
