//! Ids and sizes, between Hadoop's forms and ours, and as Hadoop writes them.

use std::{collections::BTreeMap, fmt, str::FromStr};

use heddle_protocol::{ContainerId, Resources, transport::split_address, wire::ApplicationId};

use crate::{exception::Exception, hadoop};

pub const MEMORY: &str = "memory-mb";
pub const VCORES: &str = "vcores";
pub const GPUS: &str = "yarn.io/gpu";

pub const MIB: u64 = 1 << 20;
pub const MILLICPUS_PER_VCORE: u64 = 1000;

/// What a request for no memory gets: Hadoop's usual least.
const DEFAULT_MEMORY: u64 = 1024 * MIB;
/// The bits of a container's number that are below its epoch.
const SERIAL_BITS: u32 = ContainerId::SERIAL_BITS;

pub fn application(id: ApplicationId) -> hadoop::ApplicationId {
    hadoop::ApplicationId { id: Some(id.number), cluster_timestamp: Some(id.cluster_timestamp) }
}

pub fn attempt(id: ApplicationId, attempt: u32) -> hadoop::ApplicationAttemptId {
    hadoop::ApplicationAttemptId {
        application_id: Some(application(id)),
        attempt_id: Some(attempt.cast_signed()),
    }
}

/// `granted_to` is the attempt that first had it.
pub fn container(id: ApplicationId, granted_to: u32, container: ContainerId) -> hadoop::ContainerId {
    hadoop::ContainerId { app_attempt_id: Some(attempt(id, granted_to)), id: Some(container.0.cast_signed()) }
}

pub fn node_id(yarn_address: &str) -> hadoop::NodeId {
    let (host, port) = split_address(yarn_address).unwrap_or_else(|_| (yarn_address.to_owned(), 0));
    hadoop::NodeId { host: Some(host), port: Some(port.into()) }
}

/// Hadoop's times are milliseconds since 1970.
pub fn millis(micros: u64) -> i64 {
    (micros / 1000).cast_signed()
}

/// Hadoop's racks are paths.
pub fn rack(name: &str) -> String {
    match name.trim_start_matches('/') {
        "" => "/default-rack".into(),
        name => format!("/{name}"),
    }
}

/// Whole MiB and whole cores, rounded down.
pub fn resource(size: Resources, named: &BTreeMap<String, u64>) -> hadoop::Resource {
    let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
    let gpus = (size.gpus > 0).then_some((GPUS, size.gpus));
    let others = gpus.into_iter().chain(named.iter().map(|(name, &count)| (&**name, count)));
    let entry = |(key, count): (&str, u64)| hadoop::ResourceInformation {
        key: key.into(),
        value: Some(signed(count)),
        units: Some(String::new()),
        r#type: Some(hadoop::ResourceTypes::Countable.into()),
    };
    hadoop::Resource {
        memory: Some(signed(size.memory_bytes / MIB)),
        virtual_cores: Some((size.millicpus / MILLICPUS_PER_VCORE).try_into().unwrap_or(i32::MAX)),
        resource_value_map: others.map(entry).collect(),
    }
}

/// What a request comes to, and its named resources. Names with none are left out.
pub fn size(resource: &hadoop::Resource) -> Result<(Resources, BTreeMap<String, u64>), Exception> {
    let amount = |name: &str, value: i64| {
        let negative =
            |_| Exception::invalid_resource_request(format!("{value} of {name} cannot be asked for"));
        u64::try_from(value).map_err(negative)
    };
    let mut named = BTreeMap::new();
    for entry in resource.resource_value_map.iter().filter(|it| ![MEMORY, VCORES].contains(&&*it.key)) {
        if entry.value() != 0 && !entry.units().is_empty() {
            let (name, units) = (entry.key.escape_debug(), entry.units().escape_debug());
            let problem =
                format!("`{name}` is counted, and has no unit `{units}`\nhint: ask for a plain number");
            return Err(Exception::invalid_resource_request(problem));
        }
        named.insert(entry.key.clone(), amount(&entry.key, entry.value())?);
    }
    named.retain(|_, count| *count > 0);
    let size = Resources {
        millicpus: amount(VCORES, resource.virtual_cores().into())? * MILLICPUS_PER_VCORE,
        memory_bytes: match amount(MEMORY, resource.memory())? {
            0 => DEFAULT_MEMORY,
            mebibytes => mebibytes.saturating_mul(MIB),
        },
        gpus: named.remove(GPUS).unwrap_or(0),
    };
    Ok((size, named))
}

/// Memory and cores, which Hadoop wants first, and then the others that `largest` has.
pub fn resource_types(largest: &hadoop::Resource) -> Vec<hadoop::ResourceTypeInfo> {
    let others = largest.resource_value_map.iter().map(|entry| (&*entry.key, ""));
    let info = |(name, units): (&str, &str)| hadoop::ResourceTypeInfo {
        name: name.into(),
        units: Some(units.into()),
        r#type: Some(hadoop::ResourceTypes::Countable.into()),
    };
    [(MEMORY, "Mi"), (VCORES, "")].into_iter().chain(others).map(info).collect()
}

impl From<hadoop::ApplicationId> for ApplicationId {
    fn from(id: hadoop::ApplicationId) -> Self {
        Self { cluster_timestamp: id.cluster_timestamp(), number: id.id() }
    }
}

impl hadoop::ApplicationAttemptId {
    pub fn application(&self) -> ApplicationId {
        self.application_id.unwrap_or_default().into()
    }

    pub fn number(&self) -> u32 {
        self.attempt_id().cast_unsigned()
    }
}

impl hadoop::ContainerId {
    pub fn attempt(&self) -> hadoop::ApplicationAttemptId {
        self.app_attempt_id.unwrap_or_default()
    }

    pub fn native(&self) -> ContainerId {
        ContainerId(self.id().cast_unsigned())
    }
}

impl fmt::Display for hadoop::ApplicationAttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApplicationId { cluster_timestamp, number } = self.application();
        write!(f, "appattempt_{cluster_timestamp}_{number:04}_{:06}", self.number())
    }
}

impl fmt::Display for hadoop::ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApplicationId { cluster_timestamp, number } = self.attempt().application();
        let (epoch, serial) = (self.native().0 >> SERIAL_BITS, self.native().0 % (1 << SERIAL_BITS));
        let epoch = if epoch == 0 { String::new() } else { format!("e{epoch:02}_") };
        write!(
            f,
            "container_{epoch}{cluster_timestamp}_{number:04}_{:02}_{serial:06}",
            self.attempt().number()
        )
    }
}

impl FromStr for hadoop::ContainerId {
    type Err = Exception;

    fn from_str(text: &str) -> Result<Self, Exception> {
        let parse = || {
            let rest = text.strip_prefix("container_")?;
            let (epoch, rest) =
                rest.strip_prefix('e').map_or(Some(("0", rest)), |rest| rest.split_once('_'))?;
            let [timestamp, number, attempt, serial] = Vec::from_iter(rest.split('_'))[..] else {
                return None;
            };
            let id =
                ApplicationId { cluster_timestamp: timestamp.parse().ok()?, number: number.parse().ok()? };
            let serial = serial.parse::<u64>().ok().filter(|serial| serial >> SERIAL_BITS == 0)?;
            let native = epoch.parse::<u64>().ok()?.checked_mul(1 << SERIAL_BITS)? | serial;
            Some(container(id, attempt.parse().ok()?, ContainerId(native)))
        };
        parse().ok_or_else(|| {
            Exception::yarn("expected an id like `container_e01_1700000000000_0042_01_000007`")
        })
    }
}

impl fmt::Display for hadoop::NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host(), self.port())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_written_as_hadoop_writes_them() {
        let id = ApplicationId { cluster_timestamp: 1700, number: 1 };
        assert_eq!(attempt(id, 2).to_string(), "appattempt_1700_0001_000002");
        for (native, text) in [
            (2, "container_1700_0001_03_000002"),
            (1 << 40 | 1_234_567, "container_e01_1700_0001_03_1234567"),
            (117 << 40 | 5, "container_e117_1700_0001_03_000005"),
        ] {
            let container = container(id, 3, ContainerId(native));
            assert_eq!((container.to_string().as_str(), text.parse()), (text, Ok(container)));
        }
        for text in ["container_e1", "container_1_1_1", "container_e99999999_1_1_1_1", "container_1_1_1_-1"] {
            assert!(text.parse::<hadoop::ContainerId>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_size_goes_there_and_back_and_counts_memory_once() {
        let ours = Resources { millicpus: 2000, memory_bytes: 512 * MIB, gpus: 1 };
        let named = BTreeMap::from([("licence".to_owned(), 3)]);
        let mut theirs = resource(ours, &named);
        assert_eq!((theirs.memory(), theirs.virtual_cores()), (512, 2));
        for (key, value) in [(MEMORY, 512), (VCORES, 2), ("yarn.io/fpga", 0)] {
            let entry =
                hadoop::ResourceInformation { key: key.into(), value: Some(value), ..Default::default() };
            theirs.resource_value_map.push(entry);
        }
        assert_eq!(size(&theirs), Ok((ours, named)));
        assert!(size(&hadoop::Resource { memory: Some(-1), ..theirs.clone() }).is_err());
        theirs.resource_value_map[1].units = Some("G".into());
        assert!(size(&theirs).is_err());
    }
}
