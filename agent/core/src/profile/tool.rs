//! One tool's page.

use serde::{Deserialize, Serialize};

use super::attacks::{Attack, invited_by};
use super::facts::ToolFacts;
use crate::json::Json;
use crate::policy::Standing;
use crate::policy::draft::{DraftTool, rule_for};
use crate::risk::Assessment;
use crate::text::clipped;

const MAX_PARAMETERS: usize = 128;
const MAX_TYPE_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolProfile {
    pub name: String,
    #[serde(flatten)]
    pub assessment: Assessment,
    pub description: Option<String>,
    pub parameters: Vec<Parameter>,
    pub attacks: Vec<Attack>,
    /// Under the policy in force.
    #[serde(flatten)]
    pub standing: Standing,
    /// Its lines in the recommended policy.
    pub policy: String,
    /// What a client puts in a prompt for it, as JSON. Absent if its definition was not kept.
    pub definition: Option<String>,
    pub tokens: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub required: bool,
    pub description: Option<String>,
}

impl ToolProfile {
    pub(super) fn new(tool: &ToolFacts<'_>, standing: Standing) -> Self {
        let text = tool.definition.and_then(|it| it.text.as_ref());
        let definition = text.and_then(|text| Json::parse_lenient(text.as_bytes()).ok());
        Self {
            name: tool.name.into(),
            assessment: tool.assessment.clone(),
            description: definition.and_then(description_of),
            parameters: definition.and_then(parameters).unwrap_or_default(),
            attacks: invited_by(tool),
            standing,
            policy: rule_for(&tool.draft()),
            definition: definition.map(shown_to_model),
            tokens: None,
        }
    }
}

impl ToolFacts<'_> {
    pub(super) fn draft(&self) -> DraftTool {
        let is_listed = self.definition.is_some();
        DraftTool::new(self.name.into(), self.assessment, is_listed)
    }
}

/// The Python SDK saves a list with its own names for the keys.
fn schema_of(tool: Json<'_>) -> Option<Json<'_>> {
    tool.get("inputSchema").or_else(|| tool.get("input_schema"))
}

fn description_of(json: Json<'_>) -> Option<String> {
    Some(json.get("description")?.as_str()?.into_owned())
}

/// Clients keep the annotations and the output schema from the model.
fn shown_to_model(tool: Json<'_>) -> String {
    let members = [
        ("name", tool.get("name")),
        ("description", tool.get("description")),
        ("inputSchema", schema_of(tool)),
    ];
    let members = members.into_iter();
    let texts = members.filter_map(|(key, value)| Some(format!(r#""{key}":{}"#, value?.raw())));
    format!("{{{}}}", Vec::from_iter(texts).join(","))
}

fn parameters(tool: Json<'_>) -> Option<Vec<Parameter>> {
    let schema = schema_of(tool)?;
    let required = schema.get("required").into_iter().flat_map(Json::items);
    let required: Vec<_> = required.filter_map(Json::as_str).collect();
    let properties = schema.get("properties")?.entries().take(MAX_PARAMETERS);
    let parameters = properties.map(|(name, property)| Parameter {
        required: required.contains(&name),
        name: name.into_owned(),
        kind: property.get("type").map(|kind| {
            let text = kind.as_str().unwrap_or(kind.raw().into());
            clipped(&text, MAX_TYPE_BYTES).to_owned()
        }),
        description: description_of(property),
    });
    Some(parameters.collect())
}
