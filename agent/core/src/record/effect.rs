//! The record of what the kernel saw a server's processes do.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::call::Party;

/// A folder's path ends in a slash. `FOLDER/*` stands for files that found no room in the list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EffectRecord {
    #[serde(flatten)]
    pub party: Party,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The `seq` of the call. Absent for what happened between calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    /// Another call was open too, and may have done some of this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub uncertain: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub written: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connected: Vec<String>,
    /// These are in none of the lists above.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Attempt>,
    /// What a `confine` in observe mode would have refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub would_refuse: Vec<Attempt>,
    /// Effects that are not listed by name, since a list or the kernel's buffer was full.
    pub dropped: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    pub act: EffectAct,
    pub target: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EffectAct {
    Run,
    Write,
    Remove,
    Connect,
    Read,
}

impl EffectRecord {
    /// All that was not refused, the most notable first.
    pub fn done(&self) -> impl Iterator<Item = (EffectAct, &String)> {
        let lists = [
            (EffectAct::Run, &self.programs),
            (EffectAct::Write, &self.written),
            (EffectAct::Remove, &self.removed),
            (EffectAct::Connect, &self.connected),
            (EffectAct::Read, &self.read),
        ];
        let lists = lists.into_iter();
        lists.flat_map(|(act, targets)| targets.iter().map(move |target| (act, target)))
    }

    pub fn list_for(&mut self, act: EffectAct) -> &mut Vec<String> {
        match act {
            EffectAct::Run => &mut self.programs,
            EffectAct::Write => &mut self.written,
            EffectAct::Remove => &mut self.removed,
            EffectAct::Connect => &mut self.connected,
            EffectAct::Read => &mut self.read,
        }
    }

    /// Each text that a server may have chosen.
    pub fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let lists = [
            &mut self.programs,
            &mut self.read,
            &mut self.written,
            &mut self.removed,
            &mut self.connected,
        ];
        let attempts = self.refused.iter_mut().chain(&mut self.would_refuse);
        let targets = attempts.map(|attempt| &mut attempt.target);
        lists
            .into_iter()
            .flatten()
            .chain(targets)
            .chain(&mut self.tool)
    }

    /// Such as `refused: read /a`, the most notable first. They are not safe to print.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (fate, attempts) in [
            ("refused", &self.refused),
            ("would refuse", &self.would_refuse),
        ] {
            lines.extend(
                attempts
                    .iter()
                    .map(|it| format!("{fate}: {} {}", it.act, it.target)),
            );
        }
        lines.extend(self.done().map(|(act, target)| format!("{act} {target}")));
        if self.dropped > 0 {
            lines.push(format!("{} not listed", self.dropped));
        }
        lines
    }

    /// The same in one short line.
    pub fn summary(&self) -> String {
        const SHOWN: usize = 3;
        let mut lines = self.lines();
        if lines.len() > SHOWN + 1 {
            let more = lines.split_off(SHOWN).len();
            lines.push(format!("and {more} more"));
        }
        let doubt = if self.uncertain { "perhaps " } else { "" };
        format!("{doubt}{}", lines.join(", "))
    }
}
