//! The contexts that containers run, each kept once in memory and once in the store.

use std::{collections::BTreeMap, sync::Arc};

use heddle_store::Batch;
use prost::{Message, bytes::Bytes};
use ring::digest::{SHA256, digest};

use super::lifecycle::Version;
use crate::{plan::Context, records::context_key};

#[derive(Default)]
pub struct Contexts(BTreeMap<Vec<u8>, Entry>);

struct Entry {
    context: Arc<Context>,
    encoded: Bytes,
    stored: bool,
}

impl Contexts {
    /// A version that runs `context` in the container's first folder, and the context as it is shared.
    /// That is kept for as long as a container holds it.
    pub fn share(&mut self, context: Context) -> (Version, Arc<Context>) {
        let encoded = context.encode_to_vec();
        let key = key_of(&encoded);
        let context = self
            .0
            .entry(key.clone())
            .or_insert_with(|| Entry { context: context.into(), encoded: encoded.into(), stored: false })
            .context
            .clone();
        let launch = &context.launch;
        let version = Version {
            folder: 0,
            context: key,
            relaunch: launch.relaunch.clone(),
            stop_grace_ms: launch.stop_grace_ms,
            time_limit_ms: launch.time_limit_ms,
            limit_memory: launch.limit_memory,
            revision: None,
        };
        (version, context)
    }

    /// Takes back contexts that the store, or else the keeper, has kept.
    pub fn restore(&mut self, encoded: &[Vec<u8>], stored: bool) {
        for bytes in encoded {
            if let Ok(context) = Context::decode(&**bytes) {
                let entry = Entry { context: context.into(), encoded: bytes.clone().into(), stored };
                self.0.entry(key_of(bytes)).or_insert(entry);
            }
        }
    }

    pub fn get(&self, version: &Version) -> Option<&Arc<Context>> {
        self.0.get(&version.context).map(|entry| &entry.context)
    }

    pub fn encoded(&self, version: &Version) -> Option<Bytes> {
        self.0.get(&version.context).map(|entry| entry.encoded.clone())
    }

    /// Writes those that are in use and new, and drops those that are not in use.
    pub fn save(&mut self, mut write: impl FnMut(&dyn Fn(&mut Batch))) {
        self.0.retain(|key, entry| {
            let in_use = Arc::strong_count(&entry.context) > 1;
            match (in_use, std::mem::replace(&mut entry.stored, true)) {
                (true, false) => write(&|batch| batch.put(context_key(key), entry.encoded.to_vec())),
                (false, true) => write(&|batch| batch.delete(context_key(key))),
                (true, true) | (false, false) => {}
            }
            in_use
        });
    }
}

fn key_of(encoded: &[u8]) -> Vec<u8> {
    digest(&SHA256, encoded).as_ref().into()
}
