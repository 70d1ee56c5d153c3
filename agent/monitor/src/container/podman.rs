//! Podman's containers. Its client talks straight to a container's conmon.

use mcpfence_link::container::{ContainerFacts, StreamsId};
use serde::Deserialize;

use super::keeper::{Keeper, is_native, read_json};

#[derive(Deserialize)]
struct StoredContainer {
    id: String,
    /// The image's id.
    image: Option<String>,
    /// JSON again.
    #[serde(default)]
    metadata: String,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "image-name")]
    image: String,
}

pub(super) fn complete(facts: &mut ContainerFacts, conmon: &Keeper) {
    facts.name = conmon.option("-n").map(Into::into);
    if let Some(stored) = stored(conmon, &facts.id) {
        let metadata = serde_json::from_str::<Metadata>(&stored.metadata);
        facts.image = metadata.ok().map(|it| it.image);
        facts.image_id = stored.image;
    }
    facts.is_main = conmon.option("-u") == Some(&facts.id);
}

pub(super) fn streams(conmon: &Keeper) -> StreamsId {
    StreamsId(format!("{}/{}", conmon.process.pid, conmon.process.start))
}

/// Whether a server would read these streams from a pipe, on this kernel.
pub(super) fn can_hold_reader(conmon: &Keeper) -> bool {
    conmon.option("-r").is_some_and(is_native) && !conmon.has_switch("-t")
}

fn stored(conmon: &Keeper, id: &str) -> Option<StoredContainer> {
    let (store, _) = conmon.option("-b")?.split_once(id)?;
    for file in ["containers.json", "volatile-containers.json"] {
        let all: Option<Vec<StoredContainer>> = read_json(conmon.process, &[store, file].concat());
        if let Some(stored) = all.into_iter().flatten().find(|it| it.id == id) {
            return Some(stored);
        }
    }
    None
}
