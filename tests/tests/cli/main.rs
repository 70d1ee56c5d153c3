//! The commands with which a person writes a policy and watches it work.

mod approvals;
mod check;
mod escapes;
mod examples;
mod explain;
mod guide;
mod inventory;
mod journey;
mod record;
mod replay;
mod saved_lists;
mod shipped;
mod terminal;
mod top;
mod typos;

use mcpfence_tests::*;

/// Runs `mcpfence ARGS` with no root and no daemon.
#[track_caller]
fn offline(sandbox: &Sandbox, args: &[&str]) -> Finished {
    run(sandbox.outside(USER_A).command("mcpfence").args(args))
}

/// Compares with runs of blanks as one, so that a test does not depend on a column's width.
#[track_caller]
fn assert_shows(text: &str, parts: &[&str]) {
    let squeezed = squeezed(text);
    for part in parts {
        assert!(squeezed.contains(part), "no {part:?} in:\n{text}");
    }
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// These fields of each row, joined by blanks.
fn fields(rows: &[Value], names: &[&str]) -> Vec<String> {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let row = |row: &Value| {
        names
            .iter()
            .map(|name| text(&row[name]))
            .collect::<Vec<_>>()
            .join(" ")
    };
    rows.iter().map(row).collect()
}

fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

/// One tool of each class, in the order of their names.
fn shop_tools() -> [Value; 6] {
    [
        tool("add_note", "Add a note."),
        tool("delete_shop", "Delete the shop."),
        tool("frobnicate", ""),
        tool("list_items", "List the items."),
        tool("refund", "Refund an order."),
        tool("run_script", "Run a script."),
    ]
}

const REFUNDS_NEED_APPROVAL: &str = r#"
version: "1"
default: allow
approvers: [approvers]
tools:
  refund: {action: require_approval, reason: Money leaves the company.}
  delete_shop: {action: deny}
  add_note: {limits: [{counter: notes, max: 5, window: hour}]}
"#;
