//! Reads what we need of a client's message.

use std::borrow::Cow;

use super::id::{self, Id};
use super::method::Method;
use crate::json::{Json, Kind};
use crate::judge::CallKind;

/// The messages of a line or a body: a batch's elements, or the value itself.
pub fn messages(payload: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let single = (payload.kind() != Kind::Array).then_some(payload);
    payload.items().chain(single)
}

/// A client's message, taken apart in one pass and not yet checked.
#[derive(Clone, Debug)]
pub struct Message<'a> {
    pub whole: Json<'a>,
    pub(super) id: Option<Json<'a>>,
    pub(super) method: Option<Json<'a>>,
    pub(super) params: Option<Json<'a>>,
    pub(super) has_reply_key: bool,
    /// The name that a key of the envelope is a case variant of.
    pub(super) imitated_key: Option<&'static str>,
    /// The same for `params`, which matters only for the methods that we act on.
    pub(super) imitated_param: Option<&'static str>,
    pub(super) name: Option<Json<'a>>,
    pub(super) uri: Option<Json<'a>>,
    pub(super) arguments: Option<Json<'a>>,
    pub(super) notifications: Option<Json<'a>>,
    pub meta: Option<Json<'a>>,
    /// It carries what the retry of an `input_required` call does.
    pub is_retry: bool,
    /// Its client expects a task or an error, and no tool's result.
    pub(crate) wants_task: bool,
}

/// What a message asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    /// All of the targets must be allowed.
    Governed(CallKind),
    ListTools,
    /// Opens the session, with these parameters.
    Hello(Option<Json<'a>>),
    Cancel(Id<'a>),
    Other,
}

/// A tool, a prompt or a resource that a message names.
#[derive(Clone, Debug)]
pub struct Target<'a> {
    pub name: Cow<'a, str>,
    /// `None` for a tool or a prompt with no arguments, and for a resource in a list of them.
    pub args: Option<Json<'a>>,
}

const ENVELOPE_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
const PARAMS_KEYS: [&str; 10] = [
    "name",
    "arguments",
    "uri",
    "_meta",
    "task",
    "cursor",
    "requestId",
    "notifications",
    "inputResponses",
    "requestState",
];
pub(super) const SUBSCRIPTIONS_KEY: &str = "resourceSubscriptions";

impl<'a> Message<'a> {
    pub fn read(whole: Json<'a>) -> Self {
        let mut message = Self {
            whole,
            id: None,
            method: None,
            params: None,
            has_reply_key: false,
            imitated_key: None,
            imitated_param: None,
            name: None,
            uri: None,
            arguments: None,
            notifications: None,
            meta: None,
            is_retry: false,
            wants_task: false,
        };
        for (key, value) in whole.entries() {
            match &*key {
                "jsonrpc" => {}
                "id" => message.id = Some(value),
                "method" => message.method = Some(value),
                "params" => message.params = unless_null(value),
                "result" | "error" => message.has_reply_key = true,
                other => {
                    message.imitated_key = message.imitated_key.or(imitated(other, &ENVELOPE_KEYS))
                }
            }
        }
        for (key, value) in message.params.into_iter().flat_map(Json::entries) {
            match &*key {
                "name" => message.name = Some(value),
                "uri" => message.uri = Some(value),
                "arguments" => message.arguments = unless_null(value),
                "notifications" => message.notifications = unless_null(value),
                "task" => message.wants_task = value.kind() != Kind::Null,
                "_meta" => message.meta = Some(value),
                "inputResponses" | "requestState" => message.is_retry |= value.kind() != Kind::Null,
                other => {
                    message.imitated_param =
                        message.imitated_param.or(imitated(other, &PARAMS_KEYS))
                }
            }
        }
        message
    }

    pub fn id(&self) -> Option<Id<'a>> {
        self.id.and_then(Id::new)
    }

    pub fn method(&self) -> Option<Cow<'a, str>> {
        self.method?.as_str()
    }

    pub fn request(&self) -> Request<'a> {
        match self.known_method() {
            Some(Method::Call(kind)) => Request::Governed(kind),
            Some(Method::Listen) => Request::Governed(CallKind::Resource),
            Some(Method::ListTools) => Request::ListTools,
            Some(Method::Hello) => Request::Hello(self.params),
            Some(Method::Cancel) => self
                .params
                .and_then(|params| Id::new(params.get("requestId")?))
                .map_or(Request::Other, Request::Cancel),
            None => Request::Other,
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = Target<'a>> + use<'a> {
        let method = self.known_method();
        let (name, args) = match method {
            Some(Method::Call(CallKind::Resource)) => (self.uri, self.params),
            Some(Method::Call(_)) => (self.name, self.arguments),
            _ => (None, None),
        };
        let args = args.filter(|args| args.kind() == Kind::Object);
        let listed = self
            .subscriptions()
            .filter(|_| method == Some(Method::Listen));
        let names = name
            .into_iter()
            .chain(listed.into_iter().flat_map(Json::items));
        names.filter_map(move |name| {
            Some(Target {
                name: name.as_str()?,
                args,
            })
        })
    }

    /// Equal for a call and its `input_required` retry.
    pub fn fingerprint(&self) -> [u8; 16] {
        let parts = [self.method, self.name, self.uri, self.arguments];
        id::digest(&parts.map(|part| part.map_or("", Json::raw)))
    }

    /// Whether it asks to be told when the list of tools changes.
    pub(crate) fn subscribes_to_tools(&self) -> bool {
        let wish = self.notifications.and_then(|it| it.get("toolsListChanged"));
        wish.and_then(Json::as_bool) == Some(true) && self.known_method() == Some(Method::Listen)
    }

    pub(super) fn known_method(&self) -> Option<Method> {
        Method::named(&self.method()?)
    }

    pub(super) fn subscriptions(&self) -> Option<Json<'a>> {
        unless_null(self.notifications?.get(SUBSCRIPTIONS_KEY)?)
    }
}

fn unless_null(value: Json<'_>) -> Option<Json<'_>> {
    (value.kind() != Kind::Null).then_some(value)
}

fn imitated(key: &str, names: &[&'static str]) -> Option<&'static str> {
    let mut names = names.iter().copied();
    names.find(|name| crate::json::is_case_variant(key, name))
}
