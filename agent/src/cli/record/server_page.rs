//! A server's page.

use mcpfence_core::identity::Transport;
use mcpfence_core::judge::HttpAuth;
use mcpfence_core::profile::{Capabilities, Profile, Usage};
use mcpfence_core::risk::Class;

use super::page::{Page, listed};
use crate::cli::output::{counted, prefixed};

/// `--json` and `audit stats` have the rest.
const MAX_USAGE_ROWS: usize = 15;

pub(super) fn of(profile: &Profile) -> Page {
    let name = profile
        .name
        .as_ref()
        .map_or("A saved list", |it| it.as_str());
    let user = prefixed(", as run by ", profile.user.as_ref());
    let mut page = Page::new(format!("{name}{user}"));
    add_grade(&mut page, profile);
    add_identity(&mut page, profile);
    add_auth(&mut page, profile);
    add_capabilities(&mut page, profile);
    let confinement = profile.confinement.iter().flat_map(|view| match view {
        Some(view) => view.lines(),
        None => vec!["not confined".to_owned()],
    });
    page.facts(
        "Confinement",
        confinement.map(|line| ("Now", Some(line))).collect(),
    );
    let findings = profile.findings.iter().map(|it| {
        let tool = it.tool.as_deref().unwrap_or("-");
        vec![it.finding.to_string(), tool.into(), it.detail.clone()]
    });
    page.table(
        "Findings",
        &["Finding", "Tool", "Detail"],
        findings.collect(),
    );
    add_usage(&mut page, profile.usage.iter());
    page.yaml("Recommended policy", &profile.policy);
    page
}

fn add_grade(page: &mut Page, profile: &Profile) {
    let grade = match (profile.grade, profile.grade_with_policy) {
        (Some(own), Some(governed)) => format!("{own}; under the policy, {governed}"),
        _ => "none, since no tool of it is known yet".to_owned(),
    };
    let mut rows = vec![vec!["Grade".to_owned(), grade]];
    for reason in &profile.reasons {
        let tools = prefixed(": ", listed(&reason.tools));
        rows.push(vec![
            format!("At most {}", reason.grade),
            format!("{}{tools}", reason.why),
        ]);
        let advice = if reason.lifted {
            "the policy deals with this".to_owned()
        } else {
            format!("to raise it, {}", reason.raise)
        };
        rows.push(vec![String::new(), advice]);
    }
    page.table("Grade", &[], rows);
}

fn add_identity(page: &mut Page, profile: &Profile) {
    let identity = &profile.identity;
    let level = format!("{}: {}", identity.facts.level, identity.why);
    let covered = match identity.files {
        0 => None,
        files => Some(format!(
            "{} of its own code; not its dependencies, interpreter or data",
            counted(files, "file")
        )),
    };
    let facts = vec![
        ("Package", identity.purl.clone()),
        ("Calls itself", profile.self_reported.clone()),
        ("Level", Some(level)),
        ("Found at", identity.path.clone()),
        ("Digest", identity.facts.digest.clone()),
        ("It covers", covered),
    ];
    page.facts("Identity", facts);
}

fn add_auth(page: &mut Page, profile: &Profile) {
    let auth = &profile.auth;
    let mut credentials = listed(&auth.credentials);
    if auth.transports.contains(&Transport::Stdio) {
        credentials.get_or_insert_with(|| "none, by the names of its variables and options".into());
    }
    let http = auth.http.map(|http| match http {
        HttpAuth::Open => "open: it has answered a request with no credential",
        HttpAuth::Token => "token",
        HttpAuth::OAuth => "OAuth",
    });
    let listens = match auth.beyond_loopback {
        Some(true) => Some("beyond loopback"),
        Some(false) => Some("on loopback only"),
        None => None,
    };
    let transports = Vec::from_iter(auth.transports.iter().map(|it| it.as_str().to_owned()));
    let facts = vec![
        ("Transport", listed(&transports)),
        ("Credentials", credentials),
        ("HTTP", http.map(Into::into)),
        ("Listens", listens.map(Into::into)),
    ];
    page.facts("Authentication", facts);
}

fn add_capabilities(page: &mut Page, profile: &Profile) {
    let Capabilities {
        tools,
        resources,
        prompts,
        asks,
        private_data,
        untrusted_content,
        way_out,
        joins_all_three,
    } = &profile.capabilities;
    let mut facts = Vec::new();
    for class in Class::ALL {
        facts.push((class.as_str(), tools.get(&class).and_then(|it| listed(it))));
    }
    let asks = Vec::from_iter(asks.iter().map(|kind| kind.as_str().to_owned()));
    facts.extend([
        ("Resources", resources.map(yes_or_no)),
        ("Prompts", prompts.map(yes_or_no)),
        ("Has asked for", listed(&asks)),
        ("Private data", listed(private_data)),
        ("Untrusted content", listed(untrusted_content)),
        ("A way out", listed(way_out)),
        ("Joins all three", Some(yes_or_no(*joins_all_three))),
        ("In each prompt", Some(cost(profile))),
    ]);
    page.facts("Capabilities", facts);
}

fn cost(profile: &Profile) -> String {
    let tokens = counted(profile.tokens.unwrap_or(0), "token");
    let tokenizer = profile.tokenizer.as_deref().unwrap_or_default();
    let uncounted = profile.tools.iter().filter(|tool| tool.tokens.is_none());
    match uncounted.count() as u64 {
        0 => format!("{tokens} ({tokenizer})"),
        count => format!(
            "{tokens} ({tokenizer}), and {} whose definition was not kept",
            counted(count, "tool")
        ),
    }
}

fn yes_or_no(is_so: bool) -> String {
    if is_so { "yes" } else { "no" }.to_owned()
}

pub(super) fn add_usage<'a>(page: &mut Page, usage: impl Iterator<Item = &'a Usage>) {
    let rows = usage.take(MAX_USAGE_ROWS).map(|it| {
        vec![
            it.user.clone().unwrap_or("-".into()),
            it.tool.clone().unwrap_or("-".into()),
            it.calls.to_string(),
            it.stopped.to_string(),
        ]
    });
    page.table(
        "Usage",
        &["User", "Tool", "Calls", "Stopped"],
        rows.collect(),
    );
}
