//! Asks the monitor which container a process is in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mcpfence_core::identity::Container;
use mcpfence_core::record::mask;
use mcpfence_core::text::printable;
use mcpfence_link::container::ContainerFacts;
use mcpfence_link::message::Ask;
use mcpfence_link::process::ProcessKey;

use crate::monitor::MonitorClient;

/// An engine's files may lie on a dead mount.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_TEXT_BYTES: usize = 256;

pub(crate) fn facts(
    monitor: &MonitorClient,
    process: ProcessKey,
    uid: Option<u32>,
) -> Option<ContainerFacts> {
    let deadline = Instant::now() + PATIENCE;
    monitor
        .ask_by(&Ask::Container(process), uid, deadline)
        .ok()?
}

/// As records and commands show it.
pub(crate) fn shown(facts: &ContainerFacts) -> Arc<Container> {
    Arc::new(Container {
        id: shown_text(&facts.id),
        name: facts.name.as_deref().map(shown_text),
        image: facts.image.as_deref().map(shown_text),
        pod: facts.pod.as_deref().map(shown_text),
    })
}

fn shown_text(text: &str) -> String {
    printable(&mask::bounded(text, MAX_TEXT_BYTES)).into_owned()
}
