//! Has each server's code examined: in the background, unless a rule must wait for the result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use mcpfence_core::code::{self, CodeFacts, CodeIdentity, Level};
use mcpfence_core::identity::{ProcessId, SessionInfo};
use mcpfence_core::record::{Concern, FindingRecord};
use mcpfence_link::code::PATIENCE;
use mcpfence_link::message::Ask;

use super::open_session::OpenSession;
use super::shared::Shared;
use crate::code::{Answer, Question, shown};
use crate::container;
use crate::monitor::key_of;

const MAX_CACHED: usize = 1024;

impl Shared {
    /// Waits for the examination, or makes it.
    pub(crate) fn code_of<'a>(&self, open: &'a OpenSession) -> &'a CodeIdentity {
        open.code.get_or_init(|| self.examine(&open.info))
    }

    /// Brings a session's code into the inventory, without waiting.
    pub(crate) fn note_code_soon(self: &Arc<Self>, open: &Arc<OpenSession>, is_needed: bool) {
        if open.code.get().is_some() || open.info.server_process.is_none() {
            return self.note_code(open);
        }
        if !is_needed && !self.examinations.has_room_for_optional(&open.info) {
            return;
        }
        self.examinations.begin_one();
        let shared = Arc::clone(self);
        let open = Arc::clone(open);
        let thread = std::thread::Builder::new().name("examine".into());
        let started = thread.spawn(move || {
            shared.note_code(&open);
            shared.examinations.end_one();
        });
        if started.is_err() {
            self.examinations.end_one();
        }
    }

    fn note_code(&self, open: &OpenSession) {
        let info = &open.info;
        let identity = self.code_of(open);
        let Some(first_digest) = self.inventory.examined(info, identity) else {
            return;
        };
        let (selection, _) = self.policy.current().select_for_session(open);
        if let Some(pin) = selection.pin_rule(Timestamp::now())
            && !selection.approves_code()
        {
            let found = FindingRecord {
                finding: Concern::ChangedCode,
                rule: Some(pin.as_str().into()),
                evidence: Vec::from_iter(identity.change_from(&first_digest)),
                ..FindingRecord::default()
            };
            self.record_finding(info, found);
        }
    }

    fn examine(&self, info: &SessionInfo) -> CodeIdentity {
        let name = &info.server;
        match info.server_process {
            Some(process) if name.as_str().starts_with("oci:") => self.examine_image(info, process),
            Some(process) => self.examine_files(info, process).unwrap_or_else(|why| {
                CodeIdentity::claimed(name, format!("it could not be examined: {why}"))
            }),
            None if info.is_hosted() => CodeIdentity {
                facts: CodeFacts {
                    level: Level::Consistent,
                    ..CodeFacts::default()
                },
                why: "its certificate is valid for this host; its code cannot be seen".into(),
                ..CodeIdentity::default()
            },
            None => CodeIdentity::claimed(name, "its process cannot be looked at"),
        }
    }

    fn examine_files(
        &self,
        info: &SessionInfo,
        process: ProcessId,
    ) -> Result<CodeIdentity, String> {
        let cache = &self.examinations.hashed;
        let key = (info.caller.uid, info.server.clone());
        let question = Question {
            name: info.server.clone(),
            hashed: cache.lock().get(&key).cloned(),
        };
        let question = serde_json::to_vec(&question).map_err(|it| it.to_string())?;
        let ask = Ask::Code(key_of(process), question);
        let deadline = Instant::now() + PATIENCE + Duration::from_secs(1);
        let answer: Vec<u8> = self
            .monitor
            .ask_about_server(&ask, info.caller.uid, deadline)?;
        let answer: Answer = serde_json::from_slice(&answer).map_err(|it| it.to_string())?;
        if let Some(hashed) = answer.hashed {
            let mut cache = cache.lock();
            if cache.len() >= MAX_CACHED {
                cache.clear();
            }
            cache.insert(key, hashed);
        }
        Ok(answer.identity)
    }

    fn examine_image(&self, info: &SessionInfo, process: ProcessId) -> CodeIdentity {
        let mut facts = None;
        if info.container.is_some() {
            facts = container::facts(&self.monitor, key_of(process), info.caller.uid);
        }
        let facts = facts.unwrap_or_default();
        let digest = facts.image_id.as_deref().and_then(code::parse_digest);
        let (Some(image), Some(_)) = (facts.image, &digest) else {
            return CodeIdentity::claimed(&info.server, "its engine's record of it was not found");
        };
        CodeIdentity {
            purl: code::image_purl(&image).as_deref().map(shown),
            facts: CodeFacts {
                version: code::image_tag(&image).map(shown),
                digest,
                level: Level::Consistent,
            },
            why: "its engine says that the container was made from the image with this id".into(),
            path: Some(shown(&image)),
            files: 0,
        }
    }
}
