//! Reads a `tools/list` result that was saved to a file.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use mcpfence_core::json::{Json, Kind};
use mcpfence_core::poison::{self, Suspicion};
use mcpfence_core::policy::{self, Definition, Source};
use mcpfence_core::risk::{self, Assessment, BlanketHints};
use mcpfence_core::text::clipped;

/// One byte past the limit shows that a file is too large.
const READ_BYTES: u64 = policy::MAX_FILE_BYTES as u64 + 1;

pub(crate) struct SavedTool {
    pub name: String,
    pub assessment: Assessment,
    pub definition: Definition,
    pub findings: Vec<Suspicion>,
}

/// `-` is standard input.
pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<SavedTool>> {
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

/// Takes a result, a whole JSON-RPC reply, a bare list, a transcript with one message a line,
/// or what curl prints.
fn parse(text: &str) -> anyhow::Result<Vec<SavedTool>> {
    ensure!(!text.trim().is_empty(), "it is empty");
    let text = text.replace("\r\n", "\n");
    let body = without_http_heads(text.trim_start());
    let events = event_data(body);
    let messages = match Json::parse_lenient(body.as_bytes()) {
        Ok(message) => vec![message],
        Err(_) if !events.is_empty() => {
            // The old SSE transport also sends a URL as an event's data.
            let parsed = events
                .iter()
                .map(|data| Json::parse_lenient(data.as_bytes()));
            parsed.flatten().collect()
        }
        Err(error) => lines(body).ok_or_else(|| locate(body, &error))?,
    };
    let lists: Vec<Json<'_>> = messages.iter().copied().filter_map(list_in).collect();
    if lists.is_empty() {
        for message in &messages {
            if let Some(error) = message
                .get("error")
                .and_then(|it| it.get("message")?.as_str())
            {
                let error = clipped(&error, 200);
                bail!("the server answered with an error: {error}");
            }
        }
        bail!(r#"expected {{"tools": [{{"name": ...}}, ...]}}"#);
    }
    let last = messages.iter().rfind(|it| list_in(**it).is_some());
    if last.is_some_and(|message| has_next_page(*message)) {
        eprintln!("mcpfence: this list has a next page, whose tools are not in the file");
    }
    let mut tools = Vec::new();
    for list in lists {
        let blanket = BlanketHints::of(list);
        for tool in list.items() {
            let Some(name) = tool.get("name").and_then(Json::as_str) else {
                let number = tools.len() + 1;
                bail!(r#"tool number {number} has no "name" that is a string"#);
            };
            tools.push(SavedTool {
                name: name.into_owned(),
                assessment: risk::classify_listed(tool, blanket),
                definition: Definition::of(tool),
                findings: poison::check(tool),
            });
        }
    }
    Ok(tools)
}

/// `curl -i` prints a head for each response, redirects included.
fn without_http_heads(mut text: &str) -> &str {
    while text.starts_with("HTTP/") {
        text = text.split_once("\n\n").map_or("", |(_, rest)| rest);
    }
    text
}

/// The data of each event, if the text is an event stream.
fn event_data(text: &str) -> Vec<String> {
    let events = text.split("\n\n").map(|event| {
        let data = event.lines().filter_map(|line| line.strip_prefix("data:"));
        data.collect::<Vec<_>>().join("\n")
    });
    events.filter(|data| !data.is_empty()).collect()
}

fn has_next_page(message: Json<'_>) -> bool {
    let result = message.get("result").unwrap_or(message);
    let cursor = result.get("nextCursor").or(result.get("next_cursor"));
    cursor.is_some_and(|cursor| cursor.kind() == Kind::String)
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
    if text.starts_with("{'") || text.starts_with("[{'") || text.contains("Tool(name=") {
        return anyhow!("this is how Python prints a list; save it with model_dump_json()");
    }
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
            &format!(
                "event: message\r\nid: 1\r\ndata: {{\"result\":{{\"tools\":{both}}}}}\r\n\r\n"
            ),
            &format!(
                "HTTP/1.1 307 Moved\r\nlocation: /mcp\r\n\r\nHTTP/2 200\r\na: b\r\n\r\n{result}"
            ),
            &format!(
                "HTTP/1.1 200 OK\n\n: ping\n\ndata: /post\n\ndata:{{\"tools\":\ndata:{both}}}"
            ),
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
    fn the_python_sdk_s_names_for_keys_give_the_same_classes() {
        let wire = r#"[{"name":"list_a","annotations":{"destructiveHint":true,"readOnlyHint":null}},
            {"name":"list_b","annotations":{"readOnlyHint":false}},
            {"name":"list_c","inputSchema":{"properties":{"command":{}}},"annotations":null}]"#;
        let dumped = wire
            .replace("destructiveHint", "destructive_hint")
            .replace("readOnlyHint", "read_only_hint")
            .replace("inputSchema", "input_schema");
        for text in [wire, &dumped] {
            let tools = parse(text).unwrap();
            let classes: Vec<_> = tools
                .iter()
                .map(|it| it.assessment.class.as_str())
                .collect();
            assert_eq!(classes, ["destructive", "write", "execute"], "{text}");
        }
    }

    #[test]
    fn other_files_are_refused_with_the_cause() {
        for (text, cause) in [
            (" \n", "empty"),
            (
                r#"{"error":{"message":"No session"}}"#,
                "an error: No session",
            ),
            ("{'tools': [{'name': 'a'}]}", "model_dump_json()"),
            (r#"{"mcpServers":{}}"#, r#"expected {"tools""#),
            (r#"{"tools":[{"name":"a"},{"title":"b"}]}"#, "tool number 2"),
            ("{\n\"tools\": [\n{\"name\": 'a'}]}", "line 3"),
        ] {
            let error = parse(text).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
