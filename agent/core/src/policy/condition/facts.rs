//! What a condition needs to know of the host, which this crate cannot look at.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mount::Mount;
use crate::identity::ServerName;

/// What only the host can tell. Each is asked for when a condition needs it; `None` is unknown.
pub trait Facts {
    /// Where an absolute path leads for the server, after every link.
    fn resolve(&mut self, path: &str) -> Option<String>;
    /// The same for the top of a tree that a rule names. Here `None` means no other name is known.
    fn resolve_tree(&mut self, top: &str) -> Option<String> {
        self.resolve(top)
    }
    /// The same on the host, for a server in a container.
    fn resolve_tree_on_host(&mut self, _top: &str) -> Option<String> {
        None
    }
    /// Those of a rule's tops that lead elsewhere, by position, each with its real name.
    fn linked_tops(&mut self, tops: &Tops<'_>) -> Option<Vec<(usize, String)>> {
        let mut linked = Vec::new();
        for (position, top) in tops.paths() {
            let real = if tops.is_on_host {
                self.resolve_tree_on_host(&top)
            } else {
                self.resolve_tree(&top)
            };
            linked.extend(
                real.filter(|real| *real != top)
                    .map(|real| (position, real)),
            );
        }
        Some(linked)
    }
    /// For a server in a container: the mount that an absolute path lies in, if any.
    fn mount_of(&mut self, _path: &str) -> Option<Option<Mount>> {
        Some(None)
    }
    /// The other names that a server has had.
    fn former_names(&mut self, _server: &str) -> Vec<String> {
        Vec::new()
    }
    fn home(&mut self) -> Option<String>;
    fn project(&mut self) -> Option<String>;
    /// What the server starts from when a path is not absolute.
    fn origins(&mut self) -> Option<Origins> {
        None
    }
}

/// The tops of the trees that one rule names below one base.
pub struct Tops<'a> {
    pub base: &'a str,
    /// Each follows `base`. The list lives as long as its rule, so an answer can be kept by it.
    pub names: &'a Arc<[String]>,
    /// They are to be followed outside the server's container.
    pub is_on_host: bool,
}

impl Tops<'_> {
    /// Each with its position, except the root, which is never a link.
    pub fn paths(&self) -> impl Iterator<Item = (usize, String)> {
        let paths = self.names.iter().map(|name| [self.base, name].concat());
        paths.enumerate().filter(|(_, path)| !path.is_empty())
    }
}

/// A host of which nothing is known.
pub(in crate::policy) struct NoFacts;

impl Facts for NoFacts {
    fn resolve(&mut self, _: &str) -> Option<String> {
        None
    }

    fn home(&mut self) -> Option<String> {
        None
    }

    fn project(&mut self) -> Option<String> {
        None
    }
}

/// What a server starts from when a path is not absolute.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origins {
    /// Its working directory.
    pub directory: String,
    /// What it takes `~` for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
    /// The folders in its arguments, and the client's roots.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<String>,
    /// It refuses every path outside `folders`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub confined: bool,
    /// Its directory, or one of `folders`, holds something that is called `~`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_tilde: bool,
    /// The names in its environment, except those in capitals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variables: Option<Vec<String>>,
}

impl Origins {
    /// Behind a bridge or a container engine, the process that we see opens no file.
    pub fn exist_for(server: &ServerName) -> bool {
        !server.as_str().starts_with("url:") && !server.as_str().starts_with("oci:")
    }

    /// The same for a server with several names: in a container, one of them is its program's.
    pub fn exist_for_any(names: &[ServerName]) -> bool {
        names.iter().any(Self::exist_for) && !names.iter().any(|it| it.as_str().starts_with("url:"))
    }

    /// Whether a server is known to refuse every path outside its folders.
    pub fn confine(server: &ServerName) -> bool {
        server.as_str() == "npm:@modelcontextprotocol/server-filesystem"
    }

    /// A name such as `HOME` is taken to be set, since servers also read `.env` files.
    pub fn is_in_capitals(name: &str) -> bool {
        name.contains(char::is_uppercase) && !name.contains(char::is_lowercase)
    }
}
