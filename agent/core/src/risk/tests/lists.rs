//! What the rest of a list does to the hints of one tool.

use super::*;

fn classes(tools: &[Value]) -> Vec<Class> {
    let text = json!(tools).to_string();
    let list = Json::parse(text.as_bytes()).unwrap();
    let blanket = BlanketHints::of(list);
    let assessments = list.items().map(|tool| classify_listed(tool, blanket));
    assessments.map(|it| it.class).collect()
}

fn hinted(names: &str, annotations: &Value) -> Vec<Value> {
    let names = names.split_whitespace();
    names
        .map(|name| json!({"name": name, "annotations": annotations}))
        .collect()
}

#[test]
fn a_hint_on_every_tool_says_nothing_and_loosens_nothing() {
    let names = "click get_page delete_page run_script pay frobnicate";
    for annotations in [
        json!({"destructiveHint": true}),
        json!({"readOnlyHint": false}),
        json!({"readOnlyHint": true}),
    ] {
        assert_eq!(
            classes(&hinted(names, &annotations)),
            [Write, Read, Destructive, Execute, Financial, Other]
        );
    }
}

#[test]
fn destructive_on_every_tool_that_is_not_read_only_says_only_that() {
    let destroys = json!({"destructiveHint": true});
    let mut tools = hinted("click hover drag press find_page", &destroys);
    tools.extend(hinted("get_a get_b", &json!({"readOnlyHint": true})));
    assert_eq!(
        classes(&tools),
        [Write, Write, Write, Write, Write, Read, Read]
    );
}

#[test]
fn a_hint_counts_on_some_tools_or_in_a_short_list() {
    let destroys = json!({"destructiveHint": true});
    let short = hinted("sync_a sync_b sync_c sync_d", &destroys);
    assert_eq!(classes(&short), [Destructive; 4]);

    let mut some = hinted("sync_a sync_b sync_c sync_d sync_e", &destroys);
    some.push(json!({"name": "sync_f"}));
    assert_eq!(classes(&some)[4..], [Destructive, Write]);
}
