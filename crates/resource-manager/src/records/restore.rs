//! Makes it safe to go on from records that the cluster has moved past, as a backup's are.
//!
//! Nothing says which numbers were given out since, so every counter leaps beyond their reach. What only
//! the nodes can say is marked as unknown, and `core::restoration` waits for them to say it.

use std::time::Duration;

use heddle_protocol::{Time, auth::Revoked};
use heddle_store::Contents;
use prost::Message;

use super::{Damaged, NodeRecord, RecordKey, Stored, StoredJob};

/// How far an epoch, an attempt, a version or an action's number is taken to have got unseen.
pub const LEAP: u32 = 1000;
/// An epoch has 24 bits. No leap goes past this, whatever a clock or a node says, so that restarts can go on.
pub const HIGHEST_FLOOR: u32 = 14_000_000;
/// How many users' numbers are set aside for each epoch.
const USERS_PER_EPOCH: u32 = 10;
/// And how many tokens'.
const TOKENS_PER_EPOCH: u64 = 10_000;
/// The leap of job numbers when the clock is of no use.
const JOB_LEAP: u64 = 1_000_000;

/// The latest restore, and how far the cluster has got over it.
#[derive(Clone, PartialEq, Message)]
pub struct RestoreRecord {
    /// Every epoch since the restore is above this, and every one in the records is below it.
    #[prost(uint32, tag = "1")]
    pub epoch: u32,
    /// The same, until a node turns out to have seen epochs near it. Every counter goes on from here.
    #[prost(uint32, tag = "2")]
    pub floor: u32,
    /// The latest job in the records.
    #[prost(uint64, tag = "3")]
    pub last_job: u64,
    /// The longest lease that the records knew of.
    #[prost(uint64, tag = "4")]
    pub longest_lease_ms: u64,
    #[prost(enumeration = "Stage", tag = "5")]
    pub stage: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum Stage {
    /// Any node may be about to come back, also one that the records do not have.
    Listening = 0,
    /// A node that has stayed away may still hold a lease.
    Leases = 1,
    Over = 2,
}

impl RestoreRecord {
    /// No user had this number, or a later one.
    pub fn first_user(&self) -> u32 {
        self.floor.saturating_mul(USERS_PER_EPOCH)
    }

    /// No token had this id, or a later one.
    pub fn first_token(&self) -> u64 {
        u64::from(self.floor) * TOKENS_PER_EPOCH
    }
}

/// Rewrites a store's records so that nothing that came after them can be taken for what is to come.
/// `now` is by the wall clock. Records that have no cluster's among them are refused as damaged.
pub fn fence(contents: &mut Contents, now: Time) -> Result<(), Damaged> {
    let stored = Stored::decode(contents.clone())?;
    let mut cluster = stored.cluster.clone().ok_or_else(|| Damaged(RecordKey::Cluster.encode()))?;
    // Unlike the records, the cluster's age tells a second restore from the first.
    let age = now.since(Time(cluster.created_at));
    let floor = floor_above(&stored, age).max(cluster.epoch.saturating_add(LEAP));
    let last_job = stored.jobs.keys().map(|job| job.0).fold(stored.last_job, u64::max);
    let earlier = stored.restore.as_ref().filter(|earlier| earlier.stage() != Stage::Over);
    let leases = stored.nodes.iter().map(|node| node.excused_ms);
    let leases = leases.chain(earlier.map(|earlier| earlier.longest_lease_ms));
    let longest_lease_ms = leases.fold(stored.longest_lease_ms, u64::max);

    let mut put = |key: RecordKey<'_>, value| _ = contents.insert(key.encode(), value);
    let restore =
        RestoreRecord { epoch: floor, floor, last_job, longest_lease_ms, stage: Stage::Listening.into() };
    put(RecordKey::Restore, restore.encode_to_vec());
    cluster.epoch = floor;
    put(RecordKey::Cluster, cluster.encode_to_vec());
    put(RecordKey::LastJob, job_number_above(last_job, age).encode_to_vec());
    for node in stored.nodes {
        let awaited = node.awaited || !node.lost;
        let node = NodeRecord { excused_ms: 0, must_rejoin: true, unheard: true, awaited, ..node };
        put(RecordKey::Node(&node.info.name), node.encode_to_vec());
    }
    // A drain may have been called off since, so its deadline must not strike before anyone can look.
    for (node, mut drain) in stored.drains.into_iter().filter(|(_, it)| !it.expired && !it.decommissioned) {
        drain.ordered_at = now.0;
        put(RecordKey::Drain(&node), drain.encode_to_vec());
    }
    // A master may know more than the records do, or have been replaced by one that nodes rank above it.
    for (id, StoredJob { mut progress, .. }) in stored.jobs {
        if let Some(master) = progress.master.take().filter(|_| progress.finished_at.is_none()) {
            progress.previous_master = Some(master);
            put(RecordKey::Progress(id), progress.encode_to_vec());
        }
    }
    Ok(())
}

/// One number that is a leap above every small counter, and above the minutes of the cluster's age.
fn floor_above(stored: &Stored, age: Duration) -> u32 {
    let active = stored.jobs.values().filter(|job| job.progress.finished_at.is_none());
    let of_jobs = active.flat_map(|job| {
        let counters = [job.progress.attempt, job.definition.rollout.version].map(u64::from);
        counters.into_iter().chain(job.actions.iter().map(|record| record.action.id))
    });
    let of_users = stored.users.values().map(|number| u64::from(number / USERS_PER_EPOCH));
    let tokens = stored.tokens.iter().map(|record| record.info.id);
    let mut revoked = Revoked::default();
    revoked.merge(stored.revocations.clone());
    let tokens = tokens.chain([revoked.first_id_beyond()]);
    let highest = of_jobs
        .chain(of_users)
        .chain(tokens.map(|id| id / TOKENS_PER_EPOCH))
        .fold(age.as_secs() / 60, u64::max);
    highest.saturating_add(LEAP.into()).min(HIGHEST_FLOOR.into()) as u32
}

/// No cluster keeps up a job a millisecond for all its life.
fn job_number_above(last_job: u64, age: Duration) -> u64 {
    Some(age.as_millis() as u64)
        .filter(|&millis| millis > last_job)
        .unwrap_or(last_job.saturating_add(JOB_LEAP))
}

#[cfg(test)]
mod tests {
    use heddle_protocol::{JobId, wire::Run};

    use super::{
        super::{ClusterRecord, JobProgress},
        *,
    };

    const FOUNDED: Time = Time(1_000_000);
    const DAY: Duration = Duration::from_hours(24);

    fn records(epoch: u32, attempt: u32, user: u32) -> Contents {
        let cluster = ClusterRecord { epoch, created_at: FOUNDED.0, ..ClusterRecord::default() };
        let progress = JobProgress { attempt, master: Some(Run::default()), ..JobProgress::default() };
        let records = [
            (RecordKey::Cluster, cluster.encode_to_vec()),
            (RecordKey::User("ada"), user.encode_to_vec()),
            (RecordKey::Progress(JobId(7)), progress.encode_to_vec()),
        ];
        records.into_iter().map(|(key, value)| (key.encode(), value)).collect()
    }

    fn fenced(mut contents: Contents, now: Time) -> Stored {
        fence(&mut contents, now).unwrap();
        Stored::decode(contents).unwrap()
    }

    #[test]
    fn the_floor_is_a_leap_above_whatever_is_highest() {
        for (epoch, attempt, user, age, floor) in [
            (3, 1, 1, Duration::ZERO, 1003),
            (3, 5000, 1, Duration::ZERO, 6000),
            (3, 1, 70_000, Duration::ZERO, 8000),
            (3, 1, 1, DAY, 2440),
            (3, u32::MAX, 1, 100_000 * DAY, HIGHEST_FLOOR),
            (HIGHEST_FLOOR, 1, 1, DAY, HIGHEST_FLOOR + LEAP),
        ] {
            let stored = fenced(records(epoch, attempt, user), FOUNDED + age);
            assert_eq!((stored.cluster.unwrap().epoch, stored.restore.unwrap().floor), (floor, floor));
            assert!(stored.jobs[&JobId(7)].progress.master.is_none());
        }
    }

    #[test]
    fn job_numbers_follow_the_clock_and_leap_without_it() {
        let last_job = |now| fenced(records(1, 1, 1), now).last_job;
        assert_eq!([FOUNDED + DAY, FOUNDED + 2 * DAY].map(last_job), [86_400_000, 172_800_000]);
        assert_eq!(last_job(Time(0)), 7 + JOB_LEAP);
    }

    #[test]
    fn records_without_a_cluster_are_refused_untouched() {
        let mut contents = records(1, 1, 1);
        contents.remove(&RecordKey::Cluster.encode());
        let before = contents.clone();
        assert!(fence(&mut contents, FOUNDED).is_err() && contents == before);
    }
}
