//! One tool's page.

use mcpfence_core::profile::{Profile, ToolProfile};
use mcpfence_core::text::clipped;

use super::page::{Page, listed};
use super::server_page::add_usage;
use crate::cli::output::{counted, prefixed};

/// `--json` has a description whole.
const MAX_DESCRIPTION_BYTES: usize = 400;

pub(super) fn of(server: &Profile, tool: &ToolProfile) -> Page {
    let on_server = prefixed(" on ", server.name.as_ref());
    let mut page = Page::new(format!("{}{on_server}", tool.name));
    let assessment = &tool.assessment;
    let class = assessment.class;
    let findings = server.findings.iter();
    let findings = findings.filter(|it| it.tool.as_ref() == Some(&tool.name));
    let findings = Vec::from_iter(findings.map(|it| format!("{}: {}", it.finding, it.detail)));
    let standing = &tool.standing;
    let verdict = format!(
        "{}{}{}",
        standing.verdict.as_str(),
        prefixed(", and if enforced ", standing.would.map(|it| it.as_str())),
        prefixed(", by ", standing.rule.as_ref())
    );
    let facts = vec![
        ("Says", tool.description.as_deref().map(in_short)),
        ("Class", Some(format!("{class} ({} risk)", class.risk()))),
        ("Confidence", Some(assessment.confidence.to_string())),
        ("Evidence", Some(assessment.evidence.join("; "))),
        ("Findings", listed(&findings)),
        ("In each prompt", tool.tokens.map(|it| counted(it, "token"))),
        ("Under the policy", Some(verdict)),
    ];
    page.facts("Tool", facts);

    let parameters = tool.parameters.iter().map(|it| {
        vec![
            it.name.clone(),
            it.kind.clone().unwrap_or("-".into()),
            if it.required { "yes" } else { "no" }.to_owned(),
            it.description.as_deref().map(in_short).unwrap_or_default(),
        ]
    });
    let header = &["Name", "Type", "Required", "Says"];
    page.table("Parameters", header, parameters.collect());
    let attacks = tool.attacks.iter();
    let attacks = attacks.map(|it| vec![it.owasp.clone(), it.name.clone(), it.how.clone()]);
    let header = &["OWASP", "Attack", "How"];
    page.table("Attacks that it invites", header, attacks.collect());
    let usage = server.usage.iter();
    add_usage(
        &mut page,
        usage.filter(|it| it.tool.as_ref() == Some(&tool.name)),
    );
    page.yaml("Recommended rule", &tool.policy);
    page
}

fn in_short(text: &str) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    match clipped(&text, MAX_DESCRIPTION_BYTES) {
        whole if whole == text => text,
        start => format!("{start}…"),
    }
}
