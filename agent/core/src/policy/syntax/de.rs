//! Lets serde read a parsed file, with errors that point at the place.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};

use super::suggest;
use super::tree::{LineColumn, Mistake, Node, NodeValue};

/// The names by which the two wrappers below ask for more than serde can express.
const AT: &str = "$at";
const JSON_TEXT: &str = "$json";

/// A value and where it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct At<T> {
    pub line: u32,
    pub column: u32,
    pub value: T,
}

impl<T> At<T> {
    pub(in crate::policy) fn place(&self) -> LineColumn {
        LineColumn {
            line: self.line,
            column: self.column,
        }
    }

    /// Another value, at the same place.
    pub(in crate::policy) fn with<U>(&self, value: U) -> At<U> {
        At {
            line: self.line,
            column: self.column,
            value,
        }
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AtVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for AtVisitor<T> {
            type Value = At<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value with its place")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut parts: A) -> Result<At<T>, A::Error> {
                let entry = parts.next_entry::<u64, T>()?;
                let (place, value) = entry.ok_or_else(|| A::Error::custom("no value"))?;
                Ok(At {
                    line: (place >> 32) as u32,
                    column: place as u32,
                    value,
                })
            }
        }

        deserializer.deserialize_newtype_struct(AT, AtVisitor(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Any value as JSON text, so that numbers keep their digits.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename = "$json")]
pub struct JsonText(pub String);

impl Node {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Mistake> {
        T::deserialize(self)
    }

    fn located<T>(&self, result: Result<T, Mistake>) -> Result<T, Mistake> {
        result.map_err(|problem| problem.or_at(self.at))
    }

    fn expected(&self, what: &str) -> Mistake {
        let found = match self.scalar() {
            Some(text) => format!("`{text}`"),
            None => self.kind().into(),
        };
        self.at.problem(format!("expected {what}, found {found}"))
    }
}

impl<'de> IntoDeserializer<'de, Mistake> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.located(match &self.value {
            NodeValue::Null => visitor.visit_unit(),
            NodeValue::Bool(truth) => visitor.visit_bool(*truth),
            NodeValue::Number(digits) => match (digits.parse(), digits.parse()) {
                (Ok(whole), _) => visitor.visit_i64(whole),
                (_, Ok(fraction)) => visitor.visit_f64(fraction),
                _ => Err(self.expected("a number")),
            },
            NodeValue::Text(_) | NodeValue::Merge => self.deserialize_str(visitor),
            NodeValue::List(_) => self.deserialize_seq(visitor),
            NodeValue::Map(_) => self.deserialize_map(visitor),
        })
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.scalar().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ => Err(self.expected("true or false")),
        }
    }

    /// Where text is wanted, `1` and `"1"` are the same.
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let text = self
            .scalar()
            .ok_or_else(|| self.expected("a single value"))?;
        self.located(visitor.visit_str(text))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_str(visitor)
    }

    /// A key with nothing after it is not taken for an absent key.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.located(visitor.visit_some(self))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let items = match &self.value {
            NodeValue::List(items) => items.as_slice(),
            NodeValue::Null => &[],
            // One word is a list of one. With a comma or a blank, several may be meant.
            NodeValue::Text(word) if !word.contains([',', ' ']) => std::slice::from_ref(self),
            _ => {
                let fix = "write it in [brackets], or start each item with `- `";
                return Err(self.expected("a list").fix(fix));
            }
        };
        self.located(visitor.visit_seq(SeqDeserializer::new(items.iter())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let members = match &self.value {
            NodeValue::Map(members) => members.as_slice(),
            NodeValue::Null => &[],
            _ => {
                let fix = "check the indentation, and that a space follows each `:`";
                return Err(self.expected("keys with values").fix(fix));
            }
        };
        let members = members.iter().map(|(key, value)| (key, value));
        self.located(visitor.visit_map(MapDeserializer::new(members)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let Some(word) = self.scalar() else {
            return Err(self.expected(&format!("one of {}", variants.join(", "))));
        };
        let plain = word.to_ascii_lowercase().replace(['-', ' '], "_");
        let word = variants
            .iter()
            .find(|it| **it == plain)
            .map_or(word, |it| it);
        self.located(visitor.visit_enum(word.into_deserializer()))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        self.located(match name {
            AT => {
                let place = u64::from(self.at.line) << 32 | u64::from(self.at.column);
                visitor.visit_map(MapDeserializer::new(std::iter::once((place, self))))
            }
            JSON_TEXT => {
                let mut json = Vec::new();
                self.write_json(&mut json);
                visitor.visit_newtype_struct(String::from_utf8_lossy(&json).into_deserializer())
            }
            _ => visitor.visit_newtype_struct(self),
        })
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct ignored_any
    }
}

impl de::Error for Mistake {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key `{key}`")).fix(suggest(key, known.iter().copied()))
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown value `{word}`")).fix(suggest(word, known.iter().copied()))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("the key `{key}` is missing"))
    }
}
