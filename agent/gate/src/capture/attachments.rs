//! Joins the two ends of a container's standard streams.
//!
//! A request passes the engine's client first, and then the server in the container. Only the server
//! is spliced. The client's hold leaves here who is calling, for the server's hold to find.
//!
//! With Docker, the two are tied by the container's or the exec's id, which a kernel program notes
//! in the client's request to dockerd. With Podman, they are tied by the client's socket to conmon.
//!
//! The end of the input waits up to ten seconds for open requests to be answered, because Podman
//! drops what reaches it after a container has exited.

use std::collections::HashMap;

use mcpfence_core::identity::{Attachment, ProcessId, SessionInfo};
use mcpfence_link::container::StreamsId;
use mcpfence_link::hold::{FarEnd, FarEnds};
use mcpfence_link::process::ProcessFacts;
use parking_lot::Mutex;

use crate::monitor::{has_ended, id_of};
use crate::relay::server::NamedServer;

const FIRST_SWEEP_AT: usize = 64;

#[derive(Default)]
pub(crate) struct Attachments(Mutex<AttachmentTable>);

#[derive(Default)]
struct AttachmentTable {
    by_streams: HashMap<StreamsId, Streams>,
    /// How many were left by the last sweep.
    survivors: usize,
}

#[derive(Default)]
struct Streams {
    /// The engine's client whose requests are judged inside.
    client: Option<ProcessId>,
    /// What that client's hold found. A session that was resumed has none.
    outside: Option<(NamedServer, FarEnd)>,
    /// The server that is spliced on them.
    server: Option<ProcessId>,
}

impl Streams {
    fn is_in_use(&self) -> bool {
        self.client
            .into_iter()
            .chain(self.server)
            .any(|it| !has_ended(it))
    }
}

impl Attachments {
    /// Notes an engine's client and who is calling it. Returns false if the streams are another
    /// session's: the client must then be governed itself.
    pub(super) fn attach(
        &self,
        id: &StreamsId,
        client: &ProcessFacts,
        named: &NamedServer,
        peer: &FarEnd,
    ) -> bool {
        let mut table = self.0.lock();
        let streams = table.entry(id);
        let process = Some(id_of(client.key));
        if streams.client != process && streams.is_in_use() {
            return false;
        }
        let peer = match peer {
            FarEnd::Onlooker(None) => FarEnd::Onlooker(Some(client.clone())),
            peer => peer.clone(),
        };
        streams.client = process;
        streams.outside = Some((named.clone(), peer));
        true
    }

    /// For a client that is governed itself after all.
    pub(super) fn detach(&self, client: ProcessId) {
        let mut table = self.0.lock();
        let attached = table.by_streams.values_mut();
        for streams in attached.filter(|it| it.client == Some(client)) {
            streams.client = None;
            streams.outside = None;
        }
    }

    /// Names a process that is behind a container's streams, and puts whoever is outside at its far end.
    pub(super) fn join(&self, server: &mut NamedServer, ends: &mut FarEnds) {
        let Some(id) = &ends.behind else {
            return;
        };
        server.take_name_of_image();
        server.is_in_pipeline = !matches!(ends.peer, FarEnd::Client(_));
        let table = self.0.lock();
        let streams = table.by_streams.get(id);
        let mut engine_client = None;
        if let Some((client, peer)) = streams.and_then(|it| it.outside.as_ref()) {
            server.join(client);
            ends.peer = peer.clone();
            engine_client = client.process;
        }
        server.attachment = Some(Attachment {
            streams: id.0.clone(),
            engine_client,
        });
    }

    /// Notes a session that has been spliced or resumed.
    pub(crate) fn governed(&self, info: &SessionInfo) {
        let Some(attachment) = &info.attachment else {
            return;
        };
        let mut table = self.0.lock();
        let streams = table.entry(&StreamsId(attachment.streams.clone()));
        streams.client = attachment.engine_client;
        streams.server = info.server_process;
    }

    /// Whether the process is an engine's client whose requests are to be judged inside.
    pub(super) fn has_client(&self, process: ProcessId) -> bool {
        let table = self.0.lock();
        table
            .by_streams
            .values()
            .any(|it| it.client == Some(process))
    }

    /// The same, and the server there has been spliced.
    pub(super) fn is_governed_inside(&self, process: ProcessId) -> bool {
        let table = self.0.lock();
        let mut all = table.by_streams.values();
        all.any(|it| it.client == Some(process) && it.server.is_some())
    }
}

impl AttachmentTable {
    fn entry(&mut self, id: &StreamsId) -> &mut Streams {
        if self.by_streams.len() >= FIRST_SWEEP_AT.max(2 * self.survivors) {
            self.by_streams.retain(|_, streams| streams.is_in_use());
            self.survivors = self.by_streams.len();
        }
        let streams = self.by_streams.entry(id.clone()).or_default();
        // A container that is started again has the same streams.
        if !streams.is_in_use() {
            *streams = Streams::default();
        }
        streams
    }
}
