//! The operator's own certificate.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Context;
use heddle_protocol::transport::{Certified, Identity};
use parking_lot::Mutex;

/// A handshake reads the files again if they were last read this long ago. So an idle server never does.
const FRESH_FOR: Duration = Duration::from_secs(1);

struct Loaded {
    certified: Certified,
    read_at: Instant,
    is_failing: bool,
}

/// While the files cannot be used, as when only one has been replaced, the last pair that could be is shown.
pub fn from_files(chain: PathBuf, key: PathBuf) -> anyhow::Result<Identity> {
    let load = move || {
        let read = |path: &PathBuf| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Certified::from_pem(&read(&chain)?, &read(&key)?).map_err(|problem| {
            anyhow::anyhow!(
                "{} and {}: {problem}\nhint: --http-certificate takes a chain in PEM with the server's own \
                 certificate first, and --http-key its key, unencrypted",
                chain.display(),
                key.display()
            )
        })
    };
    let loaded = Mutex::new(Loaded { certified: load()?, read_at: Instant::now(), is_failing: false });
    Ok(Identity::new(move || {
        let mut loaded = loaded.lock();
        if loaded.read_at.elapsed() >= FRESH_FOR {
            loaded.read_at = Instant::now();
            match load() {
                Ok(certified) => (loaded.certified, loaded.is_failing) = (certified, false),
                Err(_) if loaded.is_failing => {}
                Err(error) => {
                    loaded.is_failing = true;
                    tracing::warn!(cause = format!("{error:#}"), "keeping the last HTTPS certificate");
                }
            }
        }
        loaded.certified.clone()
    }))
}
