//! Finds links to files or headings that do not exist, and mentions of pages that are gone.

use std::fs;
use std::path::Path;

use anyhow::Result;

/// Checks the links of a Markdown file, or the mentions of the manual in any other file.
pub(crate) fn broken(root: &Path, file: &Path) -> Result<Vec<String>> {
    let path = root.join(file);
    let text = fs::read_to_string(&path)?;
    let is_markdown = file.extension().is_some_and(|ending| ending == "md");
    let mut problems = Vec::new();
    let targets = if is_markdown {
        links(&text)
    } else {
        mentions(&text)
    };
    for target in targets {
        let (name, anchor) = target.split_once('#').unwrap_or((target, ""));
        let page = if !is_markdown {
            root.join(name)
        } else if name.is_empty() {
            path.clone()
        } else {
            path.with_file_name(name)
        };
        if !page.exists() || !(anchor.is_empty() || has_anchor(&fs::read_to_string(page)?, anchor))
        {
            problems.push(format!("{}: {target} does not exist", file.display()));
        }
    }
    Ok(problems)
}

fn links(markdown: &str) -> Vec<&str> {
    prose(markdown)
        .flat_map(|text| text.split("](").skip(1))
        .filter_map(|rest| rest.split(')').next())
        .filter(|target| !target.contains("://"))
        .collect()
}

fn mentions(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for (start, _) in text.match_indices("docs/") {
        let rest = &text[start..];
        let end = rest.find(|it: char| !it.is_ascii_lowercase() && !"/-.#".contains(it));
        let target = rest[..end.unwrap_or(rest.len())].trim_end_matches('.');
        if target.contains(".md") {
            found.push(target);
        }
    }
    found
}

fn has_anchor(markdown: &str, anchor: &str) -> bool {
    prose(markdown)
        .flat_map(str::lines)
        .filter(|line| line.starts_with('#'))
        .any(|heading| anchor_of(heading) == anchor)
}

/// As GitHub makes it.
fn anchor_of(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim();
    let mut anchor = title.to_lowercase().replace(' ', "-");
    anchor.retain(|it| it.is_alphanumeric() || "-_".contains(it));
    anchor
}

/// The parts outside fenced blocks of code.
fn prose(markdown: &str) -> impl Iterator<Item = &str> {
    markdown.split("```").step_by(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problems_in(name: &str, text: &str) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("docs")).unwrap();
        let page = "## Who's in, and `why`\n```sh\n# comment\n```\n";
        fs::write(root.path().join("docs/limits.md"), page).unwrap();
        fs::write(root.path().join(name), text).unwrap();
        broken(root.path(), Path::new(name)).unwrap()
    }

    #[test]
    fn a_link_needs_its_file_and_its_heading() {
        let text = "# Top\n[a](#top) [b](limits.md#whos-in-and-why) [c](https://example.org)\n\
                    [d](gone.md) [e](limits.md#comment)\n```\n[f](code.md)\n```\n";
        assert_eq!(
            problems_in("docs/api.md", text),
            [
                "docs/api.md: gone.md does not exist",
                "docs/api.md: limits.md#comment does not exist"
            ]
        );
    }

    #[test]
    fn a_comment_may_not_name_a_page_that_is_gone() {
        assert_eq!(
            problems_in("lib.rs", "// See docs/limits.md and docs/api.md."),
            ["lib.rs: docs/api.md does not exist"]
        );
    }
}
