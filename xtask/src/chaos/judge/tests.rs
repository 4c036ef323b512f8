//! Each kind of violation is caught, and is excused by just the faults that should excuse it.

use super::{Verdict, judge};
use crate::chaos::{
    journal::{
        Fact, Millis, Run,
        Standing::{self, Present, Sheltered, Silent},
        Victim,
    },
    processes::ProcessId,
};

#[derive(Clone, Default)]
struct Story(Vec<(Millis, Fact)>);

/// A run of task 0 of the job `a`, on n1. Its epoch serves as its pid.
fn run(epoch: u64, born: Millis) -> Run {
    let process = ProcessId { pid: epoch as i32, born };
    Run { process, job: "a".into(), job_id: "j1".into(), epoch, node: "n1".into(), ..Run::default() }
}

fn on(node: &str, run: Run) -> Run {
    Run { node: node.into(), ..run }
}

impl Story {
    fn with(&self, at: Millis, fact: Fact) -> Self {
        Self([&self.0[..], &[(at, fact)]].concat())
    }

    fn lives(&self, run: Run, until: Millis) -> Self {
        self.with(run.process.born, Fact::Began(run.clone())).with(until, Fact::Beat(run.process))
    }

    fn succeeds(&self, run: Run, at: Millis) -> Self {
        self.lives(run.clone(), at).with(at, Fact::Succeeded(run.process))
    }

    fn struck(&self, at: Millis, victim: Victim) -> Self {
        self.with(at, Fact::Struck { since: at, victim })
    }

    fn stands(&self, node: &str, standing: Standing, from: Millis, until: Millis) -> Self {
        self.with(from, Fact::Stands(node.into(), standing)).with(until, Fact::Stands(node.into(), Present))
    }

    fn verdict(&self) -> Verdict {
        let mut facts = self.0.clone();
        facts.sort_by_key(|(at, _)| *at);
        judge(&facts)
    }

    #[track_caller]
    fn is_fine(&self) {
        assert_eq!(self.verdict().violations, [""; 0]);
    }

    #[track_caller]
    fn is_caught(&self, words: &str) {
        let violations = self.verdict().violations;
        assert!(matches!(&violations[..], [only] if only.contains(words)), "{violations:?}");
    }
}

fn submitted(id: &str, tasks: u32) -> Fact {
    Fact::Submitted { job: "a".into(), id: id.into(), tasks }
}

fn reported() -> Fact {
    Fact::Reported { job: "a".into(), tasks: vec![0] }
}

/// A task that ends at 20 s, and is started again.
fn restart() -> Story {
    Story::default().lives(run(1, 0), 20_000).lives(on("n2", run(2, 20_100)), 30_000)
}

#[test]
fn a_key_that_makes_two_jobs_and_a_job_that_is_lost() {
    let story = Story::default().with(0, submitted("j1", 0));
    story.with(1, submitted("j1", 0)).is_fine();
    story.with(1, submitted("j2", 0)).is_caught("several jobs");
    story.lives(Run { job_id: "j2".into(), ..run(1, 5) }, 9).is_caught("several jobs");
    Story::default().with(0, submitted("j1", 1)).is_caught("never finished");
}

#[test]
fn a_restart_needs_the_death_of_that_task_or_its_node() {
    restart().struck(20_050, Victim::Task(run(1, 0).process)).is_fine();
    restart().struck(20_050, Victim::Machine("n1".into())).is_fine();
    for victim in [
        Victim::Daemon("rm".into()),
        Victim::Keeper("n1".into()),
        Victim::Machine("n2".into()),
        Victim::Task(run(7, 0).process),
    ] {
        restart().struck(20_050, victim).is_caught("restarted for no cause");
    }
    restart().struck(25_000, Victim::Machine("n1".into())).is_caught("restarted");
}

#[test]
fn only_a_long_silence_just_then_excuses_a_restart() {
    restart().stands("n1", Silent, 16_000, 21_000).is_fine();
    restart().stands("n1", Silent, 17_000, 18_500).stands("n1", Silent, 18_600, 20_000).is_fine();
    restart().with(20_000, Fact::Stalled { since: 16_000 }).is_fine();
    for story in [
        restart().stands("n1", Silent, 19_000, 20_500),
        restart().stands("n2", Silent, 16_000, 21_000),
        restart().stands("n1", Silent, 2_000, 9_000),
        restart().stands("n1", Sheltered, 2_000, 21_000),
        restart().stands("n1", Silent, 16_000, 17_500).stands("n1", Silent, 18_500, 20_000),
        restart().stands("n1", Silent, 16_500, 20_500).with(18_500, Fact::ManagerStarted),
    ] {
        story.is_caught("restarted for no cause");
    }
}

#[test]
fn a_success_is_repeated_only_if_its_keeper_or_node_died_and_never_once_reported() {
    let story = Story::default().succeeds(run(1, 0), 500).succeeds(run(2, 900), 1500);
    story.is_caught("succeeded and ran again");
    story.struck(200, Victim::Keeper("n2".into())).is_caught("succeeded and ran again");
    let story = story.struck(200, Victim::Keeper("n1".into()));
    story.with(1600, reported()).is_fine();
    story.with(600, reported()).is_caught("after its task was reported finished");
    story.with(400, reported()).is_caught("and had not");
}

#[test]
fn a_gang_restarts_with_a_member_and_a_standby_makes_way_for_its_task() {
    let member = |index, epoch, born| Run { index, gang: Some(2), ..run(epoch + u64::from(index), born) };
    let first = Story::default().lives(member(0, 10, 0), 9000).lives(member(0, 20, 9100), 9900);
    let whole = first.lives(member(1, 10, 0), 9000);
    whole.struck(9000, Victim::Task(member(1, 10, 0).process)).is_fine();
    whole.struck(9000, Victim::Daemon("rm".into())).is_caught("restarted");
    first.struck(9000, Victim::Daemon("rm".into())).is_fine();
    first.is_caught("restarted");

    let standby = |node, epoch, born| Run { copy: 1, ..on(node, run(epoch, born)) };
    let story = |node| restart().lives(standby(node, 5, 0), 20_050).lives(standby("n3", 6, 20_200), 30_000);
    let killed = |node| story(node).struck(20_000, Victim::Task(run(1, 0).process));
    story("n2").struck(20_000, Victim::Machine("n1".into())).is_fine();
    killed("n2").is_fine();
    killed("n4").is_caught("a 0~1");
    killed("n4").stands("n1", Silent, 16_000, 21_000).is_fine();
}

#[test]
fn two_copies_of_a_stateful_task_unless_nothing_could_stop_the_first() {
    let stateful = |run| Run { is_stateful: true, ..run };
    let story =
        Story::default().stands("n1", Silent, 1000, 9000).lives(stateful(on("n2", run(2, 5000))), 9000);
    story.lives(stateful(run(1, 0)), 4000).is_fine();
    story.lives(run(1, 0), 8000).is_fine();
    let story = story.lives(stateful(run(1, 0)), 8000);
    story.is_caught("ran at 8000, beside");
    let unguarded = |node: &str, until| {
        story.with(1000, Fact::Guarded(node.into(), false)).with(until, Fact::Guarded(node.into(), true))
    };
    unguarded("n1", 8000).is_fine();
    unguarded("n1", 2000).is_caught("beside");
    unguarded("n2", 8000).is_caught("beside");
}

#[test]
fn an_overcommitted_node() {
    let large = |index, born| Run { index, millicpus: 3000, ..run(index.into(), born) };
    let story = Story::default().lives(large(1, 0), 500);
    story.lives(large(2, 500), 900).lives(on("n2", large(3, 0)), 900).is_fine();
    story.lives(large(2, 490), 900).is_caught("overcommitted");
}

#[test]
fn a_port_in_use_a_process_that_outlives_its_job_and_a_breach() {
    let (story, process) = (Story::default().lives(run(1, 0), 9000), run(1, 0).process);
    story.with(1, Fact::PortTaken(process, 80)).is_caught("port 80");
    story.with(8000, Fact::Outlived(process)).is_caught("outlived");
    story.with(8000, Fact::Outlived(process)).stands("n1", Silent, 3000, 9000).is_fine();
    story.with(1, Fact::Breach("a 0~0 has 0 processes".into())).is_caught("0 processes");
}

#[test]
fn the_strict_runs_are_counted() {
    let verdict = restart()
        .struck(20_000, Victim::Machine("n1".into()))
        .struck(25_000, Victim::Daemon("rm".into()))
        .verdict();
    assert_eq!((verdict.runs, verdict.strict, verdict.survivals), (2, 1, 1));
}
