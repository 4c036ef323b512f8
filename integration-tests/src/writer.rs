//! A task that shows, by what it writes, when it ran and which state it had.

use std::{collections::BTreeMap, fs, ops::RangeInclusive};

use crate::{Cluster, eventually, until};

/// Fifty times a second, and once more at SIGTERM, it appends to its state and then to a file that all its
/// job's tasks share. It does not finish stopping while there is a file called `linger`.
const SCRIPT: &str = r#"
echo epoch $HEDDLE_EPOCH, copy $HEDDLE_COPY
own=${HEDDLE_STATE_DIR:+$HEDDLE_STATE_DIR/epochs}
[ -e "$own" ] && mapfile -t epochs < "$own"
count=${#epochs[@]}
exec 9<> <(:)
nap() { read -t 0.02 -u 9; }
write() {
    echo $HEDDLE_EPOCH >> "${own:-/dev/null}" || exit
    echo $HEDDLE_EPOCH $HEDDLE_TASK $HEDDLE_COPY $HEDDLE_STANDBY $$ ${epochs[0]:-$HEDDLE_EPOCH} $((++count)) \
        $HEDDLE_NODE >> $HEDDLE_JOB_NAME.writes
}
trap 'stopping=1' TERM
until [ $stopping ]; do write; nap; done
write
while [ -e linger ]; do nap; done
"#;

/// One run of a writer.
#[derive(Clone, Debug)]
pub struct Stint {
    pub job: String,
    pub epoch: u64,
    pub index: u64,
    pub copy: u64,
    pub is_standby: bool,
    pub pid: i32,
    pub node: String,
    /// Names its state: the epoch of the run that began that.
    pub origin: u64,
    /// How many lines its state had, at its first write and at its latest.
    pub counts: RangeInclusive<u64>,
    /// Where those two writes are in the shared file.
    pub lines: RangeInclusive<usize>,
}

impl Stint {
    pub fn began_empty(&self) -> bool {
        *self.counts.start() == 1
    }
}

impl Cluster {
    /// Submits a service of small writers, with these other lines in its file.
    #[track_caller]
    pub fn submit_writers(&self, name: &str, lines: &str) -> String {
        self.submit_writers_under("bash", name, lines)
    }

    /// The same, run by this copy of bash.
    #[track_caller]
    pub fn submit_writers_under(&self, bash: &str, name: &str, lines: &str) -> String {
        // Bash reads its script as it goes, so that must not be written again.
        if !self.path("writer.sh").exists() {
            self.write("writer.sh", SCRIPT);
        }
        self.submit(name, &format!("kind = 'service'\ncommand = ['{bash}', 'writer.sh']\n{lines}"))
    }

    /// The runs that have written anything, in the order of their first writes.
    pub fn stints(&self, job: &str) -> Vec<Stint> {
        let text = fs::read_to_string(self.path(format!("{job}.writes"))).unwrap_or_default();
        let mut stints = BTreeMap::new();
        for (at, line) in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).enumerate() {
            let (numbers, node) = line.rsplit_once(' ').unwrap();
            let numbers = Vec::from_iter(numbers.split(' ').map(|number| number.parse::<u64>().unwrap()));
            let [epoch, index, copy, standby, pid, origin, count] = numbers.try_into().unwrap();
            let stint = stints.entry(epoch).or_insert_with(|| Stint {
                job: job.into(),
                epoch,
                index,
                copy,
                is_standby: standby == 1,
                pid: pid as i32,
                node: node.into(),
                origin,
                counts: count..=count,
                lines: at..=at,
            });
            (stint.counts, stint.lines) = (*stint.counts.start()..=count, *stint.lines.start()..=at);
        }
        let mut stints = Vec::from_iter(stints.into_values());
        stints.sort_by_key(|stint| *stint.lines.start());
        stints
    }

    /// Waits for a task, or with a `copy` for a standby, to have written. Gives its latest run.
    #[track_caller]
    pub fn stint(&self, job: &str, index: u64, copy: u64) -> Stint {
        eventually(&format!("{job} {index}~{copy} to write"), || self.latest_stint(job, index, copy))
    }

    /// Waits for a later run of the same task or standby.
    #[track_caller]
    pub fn stint_after(&self, old: &Stint) -> Stint {
        eventually(&format!("a run after {old:?}"), || {
            self.latest_stint(&old.job, old.index, old.copy).filter(|new| new.epoch > old.epoch)
        })
    }

    /// The same run, with all that it has written by now.
    pub fn refresh(&self, stint: &Stint) -> Stint {
        self.stints(&stint.job).into_iter().find(|other| other.epoch == stint.epoch).unwrap()
    }

    /// Waits for a run to write some more.
    #[track_caller]
    pub fn assert_writing(&self, stint: &Stint) {
        let written = *self.refresh(stint).counts.end();
        until(&format!("{stint:?} to write"), || *self.refresh(stint).counts.end() > written + 1);
    }

    /// Waits for the next run, which must have all of this one's state.
    #[track_caller]
    pub fn heir_of(&self, old: &Stint) -> Stint {
        let new = self.stint_after(old);
        assert_eq!(new.origin, old.origin, "{new:?} lacks the state of {old:?}");
        self.assert_orderly(&old.job);
        new
    }

    /// No task has written once its next run had, no two copies of one have shared a node, and no run lacks
    /// a write that its state was given before.
    #[track_caller]
    pub fn assert_orderly(&self, job: &str) {
        let [mut tasks, mut states] = [(); 2].map(|()| BTreeMap::new());
        let mut places = BTreeMap::new();
        for new in &self.stints(job) {
            if let Some(old) = places.insert((new.index, &new.node), new) {
                assert!(old.lines.end() < new.lines.start(), "two shared a node: {old:?} and {new:?}");
            }
            if let Some(old) = (!new.is_standby).then(|| tasks.insert(new.index, new)).flatten() {
                let in_turn = old.lines.end() < new.lines.start() && old.epoch < new.epoch;
                assert!(in_turn, "two ran at once: {old:?} and {new:?}");
            }
            if let Some(old) = states.insert(new.origin, new) {
                assert!(old.counts.end() < new.counts.start(), "state was lost from {old:?} to {new:?}");
            }
        }
    }

    fn latest_stint(&self, job: &str, index: u64, copy: u64) -> Option<Stint> {
        self.stints(job).into_iter().rfind(|stint| (stint.index, stint.copy) == (index, copy))
    }
}
