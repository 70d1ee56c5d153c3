//! Reads the kernel's reports of what watched trees do.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use aya::maps::{HashMap, MapData, RingBuf};
use mcpfence_ebpf::http::Endpoint;
use mcpfence_ebpf::tree::{EffectHead, act};
use mcpfence_link::effects::{Effect, EffectAct, EffectBatch, now};
use parking_lot::Mutex;

use super::load::Probe;
use super::object::take_map;
use super::trees::server_of;
use crate::sys::Plain;

/// More than the ring holds, so that a server which keeps filling it cannot keep us there.
const MAX_AT_ONCE: usize = 32768;

pub(crate) struct EffectRing {
    ring: Mutex<RingBuf<MapData>>,
    lost: Mutex<HashMap<MapData, u64, u64>>,
}

impl EffectRing {
    pub fn new(probe: &Probe) -> Result<Self> {
        let ebpf = &mut *probe.ebpf.lock();
        Ok(Self {
            ring: Mutex::new(take_map(ebpf, "EFFECTS")?.try_into()?),
            lost: Mutex::new(take_map(ebpf, "EFFECTS_LOST")?.try_into()?),
        })
    }

    pub fn take(&self) -> EffectBatch {
        let mut ring = self.ring.lock();
        let mut batch = EffectBatch {
            until: now(),
            ..EffectBatch::default()
        };
        for _ in 0..MAX_AT_ONCE {
            match ring.next() {
                Some(bytes) => batch.effects.extend(decode(&bytes)),
                None => break,
            }
        }
        let mut lost = self.lost.lock();
        for (tree, count) in Vec::from_iter(lost.iter().flatten()) {
            let _ = lost.remove(&tree);
            batch.lost.push((server_of(tree), count));
        }
        batch
    }
}

fn decode(bytes: &[u8]) -> Option<Effect> {
    let head: EffectHead = Plain::from_bytes(bytes)?;
    let rest = bytes.get(size_of::<EffectHead>()..)?;
    let (act, target) = match head.act {
        act::CONNECT => {
            let to: Endpoint = Plain::from_bytes(rest)?;
            (EffectAct::Connect, SocketAddr::from(to).to_string())
        }
        act::CONNECT_UNIX => (EffectAct::Connect, format!("unix:{}", text_of(rest))),
        act::RUN => (EffectAct::Run, path(&head, rest)?),
        act::READ => (EffectAct::Read, path(&head, rest)?),
        act::WRITE => (EffectAct::Write, path(&head, rest)?),
        act::REMOVE => (EffectAct::Remove, path(&head, rest)?),
        _ => return None,
    };
    Some(Effect {
        server: server_of(head.tree),
        time: Duration::from_nanos(head.time),
        act,
        is_refused: head.is_refused != 0,
        target,
    })
}

fn path(head: &EffectHead, bytes: &[u8]) -> Option<String> {
    let (names, text) = bytes.split_at_checked(head.names_length as usize)?;
    let text = text_of(text);
    if text.starts_with('/') {
        return Some(text);
    }
    let mut path = String::from(if head.is_whole == 0 { "…" } else { "" });
    for name in String::from_utf8_lossy(names).split_terminator('\0').rev() {
        path.extend(["/", name]);
    }
    if !text.is_empty() || head.is_folder != 0 {
        path.extend(["/", &text]);
    }
    Some(path)
}

fn text_of(bytes: &[u8]) -> String {
    let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}
