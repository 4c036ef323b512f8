//! Hands out the node's ports and GPUs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket},
    ops::RangeInclusive,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
};

use heddle_protocol::{ContainerId, wire::ContainerDetails};

pub struct Devices {
    range: RangeInclusive<u16>,
    /// Ports are taken in turn, so one that was just in use is the last to be used again.
    next_port: u16,
    /// A port is not bound until its task has started. Each of these keeps other nodes on this
    /// machine from handing it out meanwhile.
    ports: BTreeMap<u16, Option<UnixDatagram>>,
    free_gpus: BTreeSet<u32>,
    offered_gpus: Vec<u32>,
    held: HashMap<ContainerId, ContainerDetails>,
}

impl Devices {
    pub fn new(range: RangeInclusive<u16>, gpus: Vec<u32>) -> Self {
        let (next_port, free_gpus) = (*range.start(), gpus.iter().copied().collect());
        Self { range, next_port, ports: BTreeMap::new(), free_gpus, offered_gpus: gpus, held: HashMap::new() }
    }

    /// All that a container asks for, or nothing. The error says what it waits for.
    pub fn reserve(
        &mut self,
        id: ContainerId,
        ports: &BTreeMap<String, u32>,
        gpus: u64,
    ) -> Result<ContainerDetails, String> {
        self.release(id);
        let mut details = ContainerDetails::default();
        let reserved = self.fill(&mut details, ports, gpus);
        self.held.insert(id, details.clone());
        reserved.map(|()| details).inspect_err(|_| self.release(id))
    }

    /// Notes what a container was given before a restart.
    pub fn reclaim(&mut self, id: ContainerId, details: &ContainerDetails) {
        self.ports.extend(details.ports.values().map(|&port| (port as u16, claim(port as u16).ok())));
        self.free_gpus.retain(|gpu| !details.gpus.contains(gpu));
        self.held.insert(id, details.clone());
    }

    pub fn release(&mut self, id: ContainerId) {
        let Some(details) = self.held.remove(&id) else { return };
        details.ports.values().for_each(|&port| _ = self.ports.remove(&(port as u16)));
        self.free_gpus.extend(details.gpus.into_iter().filter(|gpu| self.offered_gpus.contains(gpu)));
    }

    fn fill(
        &mut self,
        details: &mut ContainerDetails,
        ports: &BTreeMap<String, u32>,
        gpus: u64,
    ) -> Result<(), String> {
        // Fixed ones first, in case one lies in the range.
        for (name, &port) in ports.iter().filter(|(_, port)| **port != 0) {
            if !self.take(port as u16) {
                return Err(format!("port {port}, which is in use"));
            }
            details.ports.insert(name.clone(), port);
        }
        for (name, _) in ports.iter().filter(|(_, port)| **port == 0) {
            let (first, last) = (*self.range.start(), *self.range.end());
            let port = (self.next_port..=last).chain(first..self.next_port).find(|&port| self.take(port));
            let port = port.ok_or_else(|| format!("a port: all of {first}-{last} are in use"))?;
            self.next_port = if port == last { first } else { port + 1 };
            details.ports.insert(name.clone(), port.into());
        }
        for _ in 0..gpus {
            details.gpus.push(self.free_gpus.pop_first().ok_or("a GPU")?);
        }
        Ok(())
    }

    fn take(&mut self, port: u16) -> bool {
        let claimed = (!self.ports.contains_key(&port)).then(|| claim(port).ok()).flatten();
        claimed.filter(|_| !is_bound(port)).map(|claim| self.ports.insert(port, Some(claim))).is_some()
    }
}

/// The NVIDIA GPUs that this machine, or this container, has been given.
pub fn count_gpus() -> u32 {
    let is_gpu = |name: &str| name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok());
    let devices = fs::read_dir("/dev").into_iter().flatten().flatten();
    devices.filter(|device| device.file_name().to_str().is_some_and(is_gpu)).count() as u32
}

/// Abstract socket names belong to the network namespace, as ports do, and vanish with their holder.
fn claim(port: u16) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("heddle-port-{port}"))?)
}

fn is_bound(port: u16) -> bool {
    let attempts = [
        TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).map(drop),
        TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).map(drop),
        UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).map(drop),
    ];
    attempts.iter().any(|attempt| attempt.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse))
}
