//! `rate_limit`, in either of the ways in which people write it.

use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::At;

/// A limit for each tool, such as `5/hour`.
#[derive(Debug, JsonSchema)]
#[schemars(untagged)]
pub(super) enum RateLimit {
    Keys(RateKeys),
    Text(#[schemars(with = "String")] (String, String)),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub(super) struct RateKeys {
    #[schemars(schema_with = "amount")]
    max: At<String>,
    #[schemars(schema_with = "window")]
    window: At<String>,
}

impl RateLimit {
    /// The maximum and the window.
    pub fn parts(rate: &At<Self>) -> (At<String>, At<String>) {
        match &rate.value {
            Self::Keys(keys) => (keys.max.clone(), keys.window.clone()),
            Self::Text((max, window)) => (rate.with(max.clone()), rate.with(window.clone())),
        }
    }
}

impl<'de> Deserialize<'de> for RateLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RateVisitor)
    }
}

struct RateVisitor;

impl<'de> Visitor<'de> for RateVisitor {
    type Value = RateLimit;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a rate such as 5/hour")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<RateLimit, E> {
        match text.split_once('/').or(text.split_once(" per ")) {
            Some((max, window)) => Ok(RateLimit::Text((max.trim().into(), window.trim().into()))),
            None => Err(E::custom(format!("`{text}` is not a rate such as 5/hour"))),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<RateLimit, A::Error> {
        RateKeys::deserialize(MapAccessDeserializer::new(keys)).map(RateLimit::Keys)
    }
}

/// The schema of a `max`.
pub(super) fn amount(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["number", "string"], "minimum": 0, "pattern": "^[0-9]+(\\.[0-9]+)?$"})
}

/// The schema of a `window`.
pub(super) fn window(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "anyOf": [{"enum": ["minute", "hour", "day"]}, {"type": "integer", "minimum": 1}, {"type": "string"}],
        "description": "A word, a span such as 15m, or a number of seconds.",
    })
}
