//! Remembers where the tops of a rule's trees lead, for as long as no folder on the way changes.
//!
//! A call then costs a look at those few folders, however many trees the rule names in them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use mcpfence_core::policy::Tops;
use mcpfence_link::message::Ask;
use mcpfence_link::paths::{FolderStamp, Resolutions};

use super::server_files::ServerFiles;

/// So many of the longest paths fit in one message.
const PATHS_IN_AN_ASK: usize = 120;

pub(super) struct FollowedTops {
    names: Weak<[String]>,
    base: String,
    is_on_host: bool,
    /// By position, with their real names.
    pub linked: Vec<(usize, String)>,
    /// `None` if they cannot show a change.
    folders: Option<BTreeMap<String, FolderStamp>>,
}

impl FollowedTops {
    /// A top that cannot be followed has no other name that we know of.
    pub(super) fn follow(tops: &Tops<'_>, files: &ServerFiles<'_>) -> Self {
        let mut followed = Self {
            names: Arc::downgrade(tops.names),
            base: tops.base.to_owned(),
            is_on_host: tops.is_on_host,
            linked: Vec::new(),
            folders: Some(BTreeMap::new()),
        };
        for some in Vec::from_iter(tops.paths()).chunks(PATHS_IN_AN_ASK) {
            let paths = some.iter().map(|(_, path)| path.clone()).collect();
            let answer: Option<Resolutions> = files.ask(&Ask::ResolveAll(files.server, paths));
            let Resolutions { real, folders } = answer.unwrap_or_default();
            for ((position, path), real) in some.iter().zip(real) {
                followed
                    .linked
                    .extend(real.filter(|it| it != path).map(|it| (*position, it)));
            }
            followed.folders = followed.folders.zip(folders).map(|(mut all, more)| {
                // Of two stamps the earlier stays, so that a change between them is noticed.
                for (folder, stamp) in more {
                    all.entry(folder).or_insert(stamp);
                }
                all
            });
        }
        followed
    }

    pub(super) fn is_of(&self, tops: &Tops<'_>) -> bool {
        std::ptr::eq(self.names.as_ptr(), Arc::as_ptr(tops.names))
            && self.base == tops.base
            && self.is_on_host == tops.is_on_host
    }

    pub(super) fn has_rule_in_force(&self) -> bool {
        self.names.strong_count() > 0
    }

    pub(super) fn still_holds(&self, files: &ServerFiles<'_>) -> bool {
        let Some(folders) = &self.folders else {
            return false;
        };
        Vec::from_iter(folders).chunks(PATHS_IN_AN_ASK).all(|some| {
            let names = some.iter().map(|(folder, _)| (*folder).clone()).collect();
            let now: Option<Vec<Option<FolderStamp>>> =
                files.ask(&Ask::Stamps(files.server, names));
            now.is_some_and(|now| {
                now.into_iter()
                    .eq(some.iter().map(|(_, stamp)| Some(**stamp)))
            })
        })
    }
}
