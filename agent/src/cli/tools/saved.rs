//! Reads a `tools/list` result that was saved to a file.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use mcpfence_core::json::{Json, Kind};
use mcpfence_core::policy::{self, Source};
use mcpfence_core::risk::{self, Assessment};

/// One byte past the limit shows that a file is too large.
const READ_BYTES: u64 = policy::MAX_FILE_BYTES as u64 + 1;

pub struct SavedTool {
    pub name: String,
    pub assessment: Assessment,
}

/// `-` is standard input.
pub fn read(path: &Path) -> anyhow::Result<Vec<SavedTool>> {
    let mut bytes = Vec::new();
    let name = if path == Path::new("-") {
        std::io::stdin().take(READ_BYTES).read_to_end(&mut bytes)?;
        "standard input".to_owned()
    } else {
        std::fs::File::open(path)
            .and_then(|file| file.take(READ_BYTES).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        path.display().to_string()
    };
    let text = match std::str::from_utf8(&bytes) {
        // A description may hold control characters, which a policy file may not.
        Ok(text) if !text.contains('\0') && text.len() <= policy::MAX_FILE_BYTES => {
            text.trim_start_matches('\u{feff}').to_owned()
        }
        _ => policy::decode(&Source {
            path: name.clone(),
            bytes,
        })?,
    };
    parse(&text).with_context(|| format!("{name} is not a tools/list result"))
}

/// Takes a result, a whole JSON-RPC reply, a bare list, or a transcript with one message a line.
fn parse(text: &str) -> anyhow::Result<Vec<SavedTool>> {
    ensure!(!text.trim().is_empty(), "it is empty");
    let messages = match Json::parse_lenient(text.as_bytes()) {
        Ok(message) => vec![message],
        Err(error) => lines(text).ok_or_else(|| locate(text, &error))?,
    };
    let lists: Vec<Json<'_>> = messages.into_iter().filter_map(list_in).collect();
    ensure!(
        !lists.is_empty(),
        r#"expected {{"tools": [{{"name": ...}}, ...]}}"#
    );
    let tools = lists.into_iter().flat_map(Json::items).enumerate();
    tools
        .map(|(index, tool)| {
            let Some(name) = tool.get("name").and_then(Json::as_str) else {
                bail!(
                    r#"tool number {} has no "name" that is a string"#,
                    index + 1
                );
            };
            Ok(SavedTool {
                name: name.into_owned(),
                assessment: risk::classify(tool),
            })
        })
        .collect()
}

fn lines(text: &str) -> Option<Vec<Json<'_>>> {
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    lines
        .map(|line| Json::parse_lenient(line.as_bytes()).ok())
        .collect()
}

fn list_in(message: Json<'_>) -> Option<Json<'_>> {
    let result = message.get("result").unwrap_or(message);
    Some(result.get("tools").unwrap_or(result)).filter(|list| list.kind() == Kind::Array)
}

/// serde_json names the line and the column.
fn locate(text: &str, error: &impl std::fmt::Display) -> anyhow::Error {
    let values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    match values.filter_map(Result::err).next() {
        Some(located) => anyhow!("invalid JSON: {located}"),
        None => anyhow!("invalid JSON: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_a_reply_a_list_and_a_transcript_read_alike() {
        let both = r#"[{"name":"a"},{"name":"b"}]"#;
        let transcript = r#"{"id":0,"result":{"capabilities":{"tools":{}}}}
            {"id":1,"result":{"tools":[{"name":"a"}],"nextCursor":"2"}}

            {"id":2,"result":{"tools":[{"name":"b"}]}}"#;
        let result = format!("{{\n\"tools\": {both}\n}}\n");
        for text in [
            both,
            &result,
            &format!(r#"{{"id":1,"result":{result}}}"#),
            transcript,
        ] {
            let names: Vec<String> = parse(text)
                .unwrap()
                .into_iter()
                .map(|tool| tool.name)
                .collect();
            assert_eq!(names, ["a", "b"], "{text}");
        }
    }

    #[test]
    fn other_files_are_refused_with_the_cause() {
        for (text, cause) in [
            (" \n", "empty"),
            (r#"{"mcpServers":{}}"#, r#"expected {"tools""#),
            (r#"{"tools":[{"name":"a"},{"title":"b"}]}"#, "tool number 2"),
            ("{\n\"tools\": [\n{\"name\": 'a'}]}", "line 3"),
        ] {
            let error = parse(text).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
