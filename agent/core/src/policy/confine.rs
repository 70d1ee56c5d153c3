//! One file's `confine`.

use super::RuleId;
use super::condition::{Base, split_base};
use super::syntax::Mistake;
use crate::confine::Destination;
use crate::lexical::tidy;

#[derive(Debug)]
pub struct Confine {
    pub id: RuleId,
    /// The file's stem.
    pub file: String,
    pub enforced: bool,
    pub files: Option<FileRights>,
    pub network: Option<Vec<Destination>>,
}

#[derive(Debug)]
pub struct FileRights {
    pub read: Vec<Place>,
    pub write: Vec<Place>,
}

/// A file, or a folder with all that is below it.
#[derive(Debug)]
pub struct Place {
    pub written: String,
    base: Base,
    rest: String,
}

impl Place {
    pub(crate) fn parse(written: &str) -> Result<Self, Mistake> {
        // An empty text would stand for the root.
        let whole = if written.is_empty() { "." } else { written };
        let (base, rest) = split_base(whole.strip_suffix("/**").unwrap_or(whole))?;
        if rest.contains(['*', '?']) {
            let fix = "name a file or a folder; all below a folder is included";
            return Err(Mistake::new("the kernel cannot confine to a wildcard").fix(fix));
        }
        Ok(Self {
            written: written.to_owned(),
            base,
            rest,
        })
    }

    /// `None` if what it starts from is unknown.
    pub fn path(&self, home: Option<&str>, project: Option<&str>) -> Option<String> {
        let base = match self.base {
            Base::Root => "",
            Base::Home => home?,
            Base::Project => project?,
        };
        Some(tidy(&format!("{base}{}", self.rest)))
    }
}
