//! What a tool can reach, and whether it runs any code.

use super::*;

fn tool(name: &str, description: &str, argument: &str) -> Assessment {
    let schema = json!({"properties": {argument: {"type": "string"}}});
    assess(&json!({"name": name, "description": description, "inputSchema": schema}))
}

/// The initials of the legs that the tools have between them.
fn legs(tools: &[Assessment]) -> String {
    let mut legs = String::new();
    if tools.iter().any(|it| it.reach.private_data) {
        legs.push('p');
    }
    if tools.iter().any(|it| it.reach.untrusted_content) {
        legs.push('u');
    }
    if tools.iter().any(|it| it.reach.way_out) {
        legs.push('w');
    }
    legs
}

#[test]
fn each_kind_of_server_has_its_legs() {
    for (names, expected) in [
        ("read_file write_file move_file directory_tree", "p"),
        ("read_graph open_nodes create_entities delete_entities", "p"),
        ("get_current_time convert_time wait_for", ""),
        ("fetch", "uw"),
        ("web_search", "u"),
        ("browser_navigate", "puw"),
        ("get_issue", "pu"),
        ("list_pull_requests create_pull_request", "puw"),
        ("get_channel_history post_message", "puw"),
        ("send_email", "w"),
        ("delete_email", ""),
        ("run_command", "puw"),
        ("run_sql", "p"),
        ("restart_service", ""),
    ] {
        let tools: Vec<_> = names.split(' ').map(classify_name).collect();
        assert_eq!(legs(&tools), expected, "{names}");
    }
}

#[test]
fn a_url_is_a_way_out_only_if_the_tool_visits_it() {
    assert_eq!(legs(&[tool("read_article", "", "url")]), "uw");
    assert_eq!(legs(&[tool("create_product", "", "logoUrl")]), "");
}

#[test]
fn running_any_code_is_told_from_running_one_thing() {
    for (name, description, argument, expected) in [
        ("bash", "", "input", true),
        ("page_evaluate", "", "function", true),
        ("exec_in_pod", "", "pod", true),
        ("start_process", "", "command", true),
        ("get_answer", "Runs a Python snippet.", "text", true),
        ("execute_sql", "", "text", true),
        ("query", "Run a read-only SQL query.", "sql", false),
        ("run_command", "Run read-only SQL.", "sql", true),
        ("restart_service", "Restarts a service.", "id", false),
        ("run_pipeline", "", "id", false),
        ("deploy_js_app", "", "folder", false),
        ("delete_script", "Deletes a script.", "id", false),
        ("save_snippet", "", "script", false),
    ] {
        let assessment = tool(name, description, argument);
        assert_eq!(assessment.runs_any_code, expected, "{name}");
    }
}
