//! The effects of one call, within the size of a record.
//!
//! A list holds about 1.5 KiB of paths, then folders as `FOLDER/*`, and then only credential files.
//! The rest is counted in `dropped`.

use std::collections::{BTreeMap, BTreeSet};

use mcpfence_core::record::{Attempt, EffectAct, EffectRecord};
use mcpfence_core::text::clipped;

use super::weigh::Weighed;

/// For each list: the targets, then the folders of further ones, and then credential files.
const ROOM_FOR_TARGETS: usize = 1536;
const ROOM_WITH_FOLDERS: usize = 2048;
const ROOM_WITH_CREDENTIALS: usize = 2560;
const MAX_TARGET_BYTES: usize = 500;
/// What a record spends on an item beside its text.
const ITEM_BYTES: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Heading {
    Done(EffectAct),
    Refused,
    WouldRefuse,
}

#[derive(Default)]
struct List {
    items: BTreeSet<Attempt>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Gathered {
    lists: BTreeMap<Heading, List>,
    pub dropped: u64,
    pub is_uncertain: bool,
}

impl Gathered {
    pub(crate) fn is_empty(&self) -> bool {
        self.lists.is_empty() && self.dropped == 0
    }

    pub(super) fn add(&mut self, effect: &Weighed) {
        let heading = if effect.is_refused {
            Heading::Refused
        } else {
            Heading::Done(effect.act)
        };
        let is_listed = self.lists.entry(heading).or_default().add(effect);
        self.dropped += u64::from(!is_listed);
        if effect.would_be_refused {
            self.lists
                .entry(Heading::WouldRefuse)
                .or_default()
                .add(effect);
        }
    }

    pub(super) fn into_record(self) -> EffectRecord {
        let mut record = EffectRecord {
            uncertain: self.is_uncertain,
            dropped: self.dropped,
            ..EffectRecord::default()
        };
        for (heading, List { items, .. }) in self.lists {
            match heading {
                Heading::Done(act) => record
                    .list_for(act)
                    .extend(items.into_iter().map(|it| it.target)),
                Heading::Refused => record.refused.extend(items),
                Heading::WouldRefuse => record.would_refuse.extend(items),
            }
        }
        record
    }
}

impl List {
    /// Returns whether it is listed by name. A flood of other files cannot hide a credential.
    fn add(&mut self, effect: &Weighed) -> bool {
        let room = if effect.is_credential {
            ROOM_WITH_CREDENTIALS
        } else {
            ROOM_FOR_TARGETS
        };
        if self.insert(effect.act, effect.target.clone(), room) {
            return true;
        }
        if let Some((folder, _)) = effect.target.rsplit_once('/') {
            self.insert(effect.act, format!("{folder}/*"), ROOM_WITH_FOLDERS);
        }
        false
    }

    fn insert(&mut self, act: EffectAct, mut target: String, room: usize) -> bool {
        if target.len() > MAX_TARGET_BYTES {
            // Masking must still see a secret whole, so the cut is at a name's end.
            let start = clipped(&target, MAX_TARGET_BYTES);
            target = format!("{}/…", start.rsplit_once('/').map_or("", |it| it.0));
        }
        let bytes = self.bytes + target.len() + ITEM_BYTES;
        let item = Attempt { act, target };
        if bytes > room {
            return self.items.contains(&item);
        }
        if self.items.insert(item) {
            self.bytes = bytes;
        }
        true
    }
}
