//! A network between one node and the resource manager, which a test can cut.

use std::{
    fs,
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, RwLock,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    thread,
};

use crate::Cluster;

/// A proxy on loopback. A node uses it if it is given [`Line::FLAGS`].
pub struct Line {
    address: SocketAddr,
    /// Bytes pass only while this can be read.
    gate: Arc<RwLock<()>>,
    /// Counts the calls of [`Line::go_deaf`].
    era: Arc<AtomicU32>,
    is_dropped: Arc<AtomicBool>,
}

impl Line {
    pub const FLAGS: [&str; 2] = ["--join", "line.toml"];

    pub fn to_manager(cluster: &Cluster) -> Self {
        let join = fs::read_to_string(cluster.path("rm/join.toml")).unwrap();
        let manager = join.lines().find(|line| line.starts_with("address")).unwrap().split('"').nth(1);
        let (manager, listener) = (manager.unwrap().to_owned(), TcpListener::bind("127.0.0.1:0").unwrap());
        let line = Self {
            address: listener.local_addr().unwrap(),
            gate: Arc::default(),
            era: Arc::default(),
            is_dropped: Arc::default(),
        };
        cluster.write(Self::FLAGS[1], join.replace(&manager, &line.address.to_string()));
        let (gate, era, is_dropped) = (line.gate.clone(), line.era.clone(), line.is_dropped.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !is_dropped.load(Ordering::SeqCst)) {
                let Ok(far) = TcpStream::connect(&manager) else { continue };
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let (gate, era, born) = (gate.clone(), era.clone(), era.load(Ordering::SeqCst));
                    let is_deaf = move || era.load(Ordering::SeqCst) != born;
                    thread::spawn(move || {
                        carry(&from, &to, &gate, is_deaf).or_else(|_| to.shutdown(Shutdown::Both))
                    });
                }
            }
        });
        line
    }

    /// Holds up all traffic, without closing any connection, until the result is dropped.
    #[must_use]
    pub fn cut(&self) -> impl Sized {
        self.gate.write().unwrap()
    }

    /// The connections that are open carry nothing more, and are not closed, as when a machine loses power.
    pub fn go_deaf(&self) {
        self.era.fetch_add(1, Ordering::SeqCst);
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn carry(
    mut from: &TcpStream,
    mut to: &TcpStream,
    gate: &RwLock<()>,
    is_deaf: impl Fn() -> bool,
) -> io::Result<()> {
    let mut bytes = [0; 16 * 1024];
    to.set_nodelay(true)?;
    loop {
        let length = from.read(&mut bytes)?;
        drop(gate.read());
        match length {
            0 => return to.shutdown(Shutdown::Write),
            _ if is_deaf() => {}
            _ => to.write_all(&bytes[..length])?,
        }
    }
}
