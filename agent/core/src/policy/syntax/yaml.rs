//! One YAML 1.2 document, with anchors and merge keys.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::tree::{LineColumn, MAX_DEPTH, Mistake, Node, NodeValue};

/// Bounds, in bytes of memory, what anchors and aliases can make of a small file.
const MAX_COPIED: usize = 64 << 20;

pub(super) fn read(text: &str) -> Result<Node, Mistake> {
    let mut reader = YamlReader {
        text,
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        copied: 0,
    };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, at) => {
                let node = reader.node(event, at, 0)?;
                if !matches!(node.value, NodeValue::Null) && root.replace(node).is_some() {
                    return Err(at
                        .problem("a second YAML document")
                        .fix("give each document a file of its own"));
                }
            }
        }
    }
    root.ok_or_else(|| Mistake::new("the file is empty").fix("write it, or remove it"))
}

struct YamlReader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl<'a> YamlReader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, LineColumn), Mistake> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, place(&span.start))),
            Some(Err(error)) => Err(explain(&error, self.text)),
            None => Err(Mistake::new("invalid YAML: the file ends too early")),
        }
    }

    fn node(&mut self, event: Event<'a>, at: LineColumn, depth: usize) -> Result<Node, Mistake> {
        let (value, anchor) = match event {
            _ if depth > MAX_DEPTH => return Err(at.too_deep()),
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor);
                let node = node.ok_or_else(|| at.problem("this alias is inside its own anchor"))?;
                return copy(node, depth, &mut self.copied).map_err(|problem| problem.or_at(at));
            }
            Event::Scalar(text, style, anchor, tag) => {
                let value = scalar(&text, style, tag.as_deref());
                (value.map_err(|problem| problem.or_at(at))?, anchor)
            }
            Event::SequenceStart(anchor, None) => (NodeValue::List(self.children(depth)?), anchor),
            Event::MappingStart(anchor, None) => (mapping(self.children(depth)?)?, anchor),
            _ => return Err(no_tags().or_at(at)),
        };
        let node = Node { at, value };
        if anchor != 0 {
            let kept = copy(&node, depth, &mut self.copied)?;
            self.anchors.insert(anchor, kept);
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Mistake> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                (event, at) => children.push(self.node(event, at, depth + 1)?),
            }
        }
    }
}

/// Clones a node for an anchor or an alias, and counts the memory that this takes in `copied`.
fn copy(node: &Node, depth: usize, copied: &mut usize) -> Result<Node, Mistake> {
    measure(node, depth, copied)?;
    Ok(node.clone())
}

fn measure(node: &Node, depth: usize, bytes: &mut usize) -> Result<(), Mistake> {
    *bytes += size_of::<Node>() + node.scalar().map_or(0, str::len);
    if *bytes > MAX_COPIED || depth > MAX_DEPTH {
        return Err(Mistake::new("aliases make the file too large or too deep"));
    }
    let children: Vec<&Node> = match &node.value {
        NodeValue::List(items) => items.iter().collect(),
        NodeValue::Map(members) => members.iter().flat_map(|(key, it)| [key, it]).collect(),
        _ => Vec::new(),
    };
    for child in children {
        measure(child, depth + 1, bytes)?;
    }
    Ok(())
}

fn name(key: &Node) -> Option<String> {
    key.scalar().map(str::to_owned)
}

/// Pairs keys with values, and adds those that `<<` brings in unless the key is there already.
fn mapping(children: Vec<Node>) -> Result<NodeValue, Mistake> {
    let mut children = children.into_iter();
    let (merges, mut members): (Vec<_>, Vec<_>) =
        std::iter::from_fn(|| children.next().zip(children.next()))
            .partition(|(key, _)| matches!(key.value, NodeValue::Merge));
    let mut taken: HashSet<_> = members.iter().map(|(key, _)| name(key)).collect();
    for (key, merged) in merges {
        let sources = match merged.value {
            NodeValue::List(sources) => sources,
            _ => vec![merged],
        };
        for source in sources {
            let NodeValue::Map(more) = source.value else {
                return Err(key.at.problem("`<<` takes keys with values"));
            };
            members.extend(more.into_iter().filter(|(key, _)| taken.insert(name(key))));
        }
    }
    NodeValue::map(members)
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<NodeValue, Mistake> {
    match tag {
        Some(tag) if tag.is_yaml_core_schema() && tag.suffix == "str" => {
            return Ok(NodeValue::Text(text.into()));
        }
        Some(_) => return Err(no_tags()),
        None if style != ScalarStyle::Plain => return Ok(NodeValue::Text(text.into())),
        None => {}
    }
    // Text pasted from a web page or a word processor looks right, and would match nothing.
    if text.starts_with(['“', '”', '„', '‘', '’']) {
        return Err(Mistake::new("curly quotes do not quote in YAML").fix("use straight quotes"));
    }
    let mut ends = text.chars().next().into_iter().chain(text.chars().last());
    if let Some(blank) =
        ends.find(|end| end.is_whitespace() || matches!(end, '\u{200b}' | '\u{feff}'))
    {
        return Err(odd_space(blank));
    }
    Ok(match text {
        "" | "~" | "Null" | "NULL" => NodeValue::Null,
        "<<" => NodeValue::Merge,
        "True" | "TRUE" => NodeValue::Bool(true),
        "False" | "FALSE" => NodeValue::Bool(false),
        _ => NodeValue::of_word(text).unwrap_or_else(|| NodeValue::Text(text.into())),
    })
}

/// A mistake that an editor or a paste makes, and that the parser's own message would not name.
fn editor_mistake(line: &str) -> Option<Mistake> {
    let content = line.trim_start();
    if content.is_empty() || content.starts_with('#') {
        None
    } else if line[..line.len() - content.len()].contains('\t') {
        let message = "this line is indented with a tab, which YAML does not allow";
        Some(Mistake::new(message).fix("indent with spaces"))
    } else if line.starts_with("```") {
        Some(Mistake::new("this is a Markdown code fence").fix("remove both lines of backticks"))
    } else if line.starts_with('\u{a0}') || line.contains(":\u{a0}") {
        Some(odd_space('\u{a0}'))
    } else {
        None
    }
}

fn odd_space(space: char) -> Mistake {
    let code = u32::from(space);
    let message = format!("U+{code:04X} is a no-break or invisible space, not a blank");
    Mistake::new(message).fix("replace it with a plain space")
}

fn no_tags() -> Mistake {
    Mistake::new("YAML tags are not supported").fix("put text that starts with `!` in quotes")
}

fn place(marker: &Marker) -> LineColumn {
    LineColumn::new(marker.line(), marker.col() + 1)
}

fn explain(error: &ScanError, text: &str) -> Mistake {
    let at = place(error.marker());
    // The parser may stop a line before the cause, or some way after it.
    for (index, line) in text.lines().enumerate().take(error.marker().line() + 1) {
        if let Some(problem) = editor_mistake(line) {
            return problem.or_at(LineColumn::new(index + 1, 1));
        }
    }
    let problem = at.problem(format!("invalid YAML: {}", error.info()));
    match error.info() {
        info if info.contains("alias") || info.contains("anchor") => {
            problem.fix("put a pattern that starts with `*` in quotes")
        }
        info if info.contains("escape") => problem.fix("put a regex in single quotes"),
        _ => problem.fix("check the indentation, and quote text that holds `:`, `[` or `{`"),
    }
}
