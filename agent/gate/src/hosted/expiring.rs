//! A bounded table whose entries count only for a while.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MAX_ENTRIES: usize = 4096;

pub(crate) struct Expiring<K, V> {
    lifetime: Duration,
    entries: Mutex<HashMap<K, (Instant, V)>>,
}

impl<K: Eq + Hash + Clone, V: Clone> Expiring<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            entries: Mutex::default(),
        }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let entries = self.entries.lock();
        let (since, value) = entries.get(key)?;
        Some(value.clone()).filter(|_| since.elapsed() < self.lifetime)
    }

    /// When it is full, the oldest entry goes.
    pub fn insert(&self, key: K, value: V) {
        let mut entries = self.entries.lock();
        entries.insert(key, (Instant::now(), value));
        if entries.len() > MAX_ENTRIES
            && let Some((oldest, _)) = entries.iter().min_by_key(|(_, (since, _))| *since)
        {
            let oldest = oldest.clone();
            entries.remove(&oldest);
        }
    }
}
