//! Opportunistic containers beside guaranteed ones.

use heddle_protocol::wire::{self, Pause, health};

use super::*;
use crate::keeper::stand_in::Intervention;

/// Reads the likes of `2c 1m`: CPUs, memory, GPUs and licences.
fn amount(text: &str) -> Amount {
    let count = |unit| text.split(' ').find_map(|word| word.strip_suffix(unit)?.parse().ok()).unwrap_or(0);
    Amount {
        size: Resources { millicpus: count('c'), memory_bytes: count('m'), gpus: count('g') },
        named: BTreeMap::from_iter((count('l') > 0).then(|| ("licence".to_owned(), count('l')))),
    }
}

/// `o` makes it opportunistic.
fn wanting(id: u64, text: &str) -> NewTask {
    let (mut new, Amount { size, named }) = (task(id, 1), amount(text));
    let (opportunistic, expires_at) = (text.starts_with('o'), u64::MAX / 2);
    new.grant = Grant { size: Some(size), named, opportunistic, expires_at, ..new.grant };
    new
}

impl Node {
    fn shared() -> Self {
        let mut node = Self::connected();
        node.core.around.capacity = amount("4c 4m 1g 2l");
        node
    }

    /// `port` has it ask for the node's one port.
    fn add(&mut self, id: u64, text: &str) {
        let ports = BTreeMap::from_iter(text.contains("port").then(|| ("http".to_owned(), 80)));
        assert_eq!(
            self.start(Launch { ports, stop_grace_ms: 60_000, ..launch("a") }, wanting(id, text)),
            None
        );
    }

    /// Takes steps such as `1 o 2c, pause 1, wait 500, restart`.
    fn play(&mut self, script: &str) {
        for step in script.split(", ") {
            let (verb, rest) = step.split_once(' ').unwrap_or((step, "0"));
            let number = || rest.split(' ').next().unwrap().parse::<u64>().unwrap();
            let mut orders = NodeOrders::default();
            match verb {
                "stubborn" => self.ignores_sigterm = true,
                "restart" => self.restart(),
                "wait" => self.elapse(number()),
                "end" => self.exit_of(number(), Exit::with_code(0)),
                "rerun" => _ = self.control_of(number(), Some(Action::Restart(Plain {}))),
                "stop" => orders.stop.push(number()),
                "promote" => orders.promote.push(number()),
                "pause" | "resume" => {
                    orders.pauses.push(Pause { container: number(), paused: verb == "pause" })
                }
                "resize" => {
                    orders.resize.push(wire::Resize { container: number(), size: Some(amount(rest).size) })
                }
                id => self.add(id.parse().unwrap(), rest),
            }
            self.order(orders);
            self.settle();
        }
    }

    /// What has become of each container, by the reports and by the keeper.
    fn outcome(&self) -> String {
        let ids = BTreeSet::from_iter(self.reported.iter().map(|status| status.container));
        let word = |id| {
            let ContainerDetails { paused, yielding, waiting, .. } = self.details(id);
            match (self.status(id).exit, self.process(id), paused, yielding) {
                (Some(exit), None, _, false) => format!("{:?}", exit.reason()),
                (None, None, false, _) => format!("<{waiting}>"),
                (None, Some(Still::No), false, false) => "runs".into(),
                (None, Some(Still::Yes), false, true) => "yields".into(),
                (None, Some(Still::Yes), true, false) => "paused".into(),
                (None, Some(Still::Yes), true, true) => "both".into(),
                odd => format!("{odd:?}"),
            }
        };
        Vec::from_iter(ids.into_iter().map(word)).join(" ")
    }
}

#[test]
fn guests_use_what_is_idle_and_give_way() {
    for (script, expected) in [
        // Queueing.
        ("1 2c, 2 o 2c, 3 o 1c", "runs runs <idle CPUs>"),
        ("1 4m 2l, 2 o 1m, 3 o 1l, 4 o 4c", "runs <idle memory> <idle `licence`> runs"),
        ("1 4c, 2 o 3c, 3 o 3c, 4 o 1c, end 1", "Exited runs <idle CPUs> runs"),
        ("1 port, 2 o 4c port, 3 o 4c", "runs <the port> runs"),
        ("1 4c, 2 o 1c, wait 9999", "runs <idle CPUs>"),
        ("1 4c, 2 o 1c, wait 10000", "runs Preempted"),
        ("1 o 4c, 2 4c, wait 99000", "yields runs"),
        // Yielding CPUs.
        ("1 o 2c, 2 o 1c, 3 o 1c, 4 2c", "runs yields yields runs"),
        ("1 o 3c, 2 o 1c, 3 2c", "yields runs runs"),
        ("1 o 3c 4m, 2 3c, 3 o 1m", "yields runs <idle memory>"),
        ("1 o 4c, 2 4c, 3 o 1c, end 2", "runs Exited <idle CPUs>"),
        ("1 o 1c, 2 o 3c, 3 1c, end 1, 4 o 1c", "Exited runs runs <idle CPUs>"),
        ("1 o 2c, 2 o 2c, 3 1c, 4 o 1c", "runs yields runs <idle CPUs>"),
        ("1 o 4c, 2 1c, 3 o 1c", "yields runs runs"),
        ("1 1c, 2 o 3c, resize 1 2c", "runs yields"),
        ("1 o 4c, 2 4c, rerun 1", "<idle CPUs> runs"),
        ("1 o 4c, 2 4c, rerun 1, end 2", "runs Exited"),
        // Being stopped.
        ("1 o 2m, 2 o 1m, 3 o 1m, 4 2m", "Preempted runs runs runs"),
        ("1 o 2m, 2 o 1m, 3 o 1m, 4 1m", "runs runs Preempted runs"),
        ("1 o 1g, 2 o 2l, 3 o 1m, 4 1g 1l", "Preempted Preempted runs runs"),
        ("1 o 2m port, 2 o 2m, 3 2m port", "Preempted runs runs"),
        ("1 1m, 2 o 3m, resize 1 2m", "runs Preempted"),
        ("stubborn, 1 o 4m, 2 1m, 3 1c, wait 999", "runs <opportunistic containers to stop> runs"),
        ("stubborn, 1 o 2m, 2 o 2m, 3 2m, wait 1000", "runs Preempted runs"),
        ("stubborn, 1 o 2m, 2 o 2m, stop 1, 3 2m, wait 1000", "Killed runs runs"),
        // With a user's pause.
        ("1 o 4c, 2 4c, pause 1", "both runs"),
        ("1 o 4c, pause 1, 2 4c, resume 1", "yields runs"),
        ("1 o 4c, pause 1, 2 4c, resume 1, end 2", "runs Exited"),
        ("1 o 4c, 2 4c, pause 1, end 2", "paused Exited"),
        ("stubborn, 1 o 4c, 2 4c, stop 1", "runs runs"),
        // Promotion.
        ("1 o 4m, 2 o 4m, promote 2, promote 2", "Preempted runs"),
        ("1 o 2c, 2 o 2c, 3 2c, promote 2", "yields runs runs"),
        ("1 o 4m, promote 1, restart, 2 o 1m", "runs <idle memory>"),
        ("promote 2, 1 o 4m, 2 o 4m", "Preempted runs"),
        // Restarts.
        ("1 o 4c, 2 4c, restart", "yields runs"),
        ("1 o 4c, 2 4c, restart, end 2", "runs Exited"),
        ("1 o 4c, 2 4c, pause 1, restart, resume 1", "yields runs"),
        ("1 2l, restart, 2 o 1l", "runs <idle `licence`>"),
        ("1 o 2l, restart, 2 1l", "Preempted runs"),
        ("stubborn, 1 o 1m, 2 1m, resize 2 4m, wait 500, restart, wait 500", "Preempted runs"),
    ] {
        let mut node = Node::shared();
        node.play(script);
        assert_eq!(node.outcome(), expected, "{script}");
    }
}

#[test]
fn a_preempted_guest_is_told_why() {
    let mut node = Node::shared();
    node.play("1 o 4m, 2 4m, 3 o 1m, wait 10000");
    let ends = [1, 3].map(|id| (node.status(id).pid != 0, node.status(id).exit.unwrap().message));
    assert_eq!(ends[0], (true, "it was opportunistic, and guaranteed work needed its memory".into()));
    assert_eq!(ends[1], (false, "it waited 10s on its node for idle memory".into()));
}

#[test]
fn a_master_displaces_guests_too() {
    let mut node = Node::shared();
    node.play("1 o 4m");
    let master = wire::StartMaster { grant: Some(wanting(2, "1m").grant), ..Default::default() };
    node.order(NodeOrders { start_masters: vec![master], ..NodeOrders::default() });
    node.localizing.clear();
    node.event(Event::Localized(ContainerId(2), 0, Ok(Prepared::Master(Default::default()).into())));
    node.settle();
    assert_eq!(node.outcome(), "Preempted runs");
}

#[test]
fn the_keeper_is_told_whether_a_container_is_opportunistic() {
    let mut node = Node::shared();
    node.add(1, "o 1m");
    node.localize(Ok(()));
    assert!(matches!(&node.to_keeper[0], Command::Launch(it) if it.limits.unwrap().opportunistic));
    node.settle();
    node.order(NodeOrders { promote: vec![1], ..NodeOrders::default() });
    assert!(matches!(&node.to_keeper[0], Command::Resize(it) if !it.limits.opportunistic));
    assert!(!node.details(1).opportunistic);
}

#[test]
fn no_clock_runs_against_a_guest_while_it_yields() {
    let check = Some(health::Check::Http("http://localhost/".into()));
    let health = Some(wire::Health { check, interval_ms: 1000, timeout_ms: 300, deadline_ms: 2000 });
    let mut node = Node::shared();
    node.start(Launch { time_limit_ms: 5000, health, ..launch("a") }, wanting(1, "o 4c"));
    node.settle();
    node.play("wait 1000, 2 4c");
    node.others.clear();
    node.play("wait 30000");
    assert!(node.others.is_empty() && node.core.plan_for_exec(ID).is_err());
    node.play("restart, wait 30000, end 2, wait 3990");
    assert_eq!(node.outcome(), "runs Exited");
    assert!(node.others.iter().any(|effect| matches!(effect, Effect::Check(..))));
    node.play("wait 20");
    assert_eq!(node.outcome(), "TimeLimit Exited");
}

#[test]
fn a_guest_runs_only_with_both_the_lease_and_idle_cpus() {
    for (meanwhile, expected) in
        [("wait 0", "yields runs"), ("end 2", "runs Exited"), ("promote 1", "runs runs")]
    {
        let mut node = Node::without_lease();
        node.core.around = Node::shared().core.around;
        node.renew(1000);
        let state = Some(StateClaim { leased: true, ..StateClaim::default() });
        node.start(launch("a"), NewTask { state, ..wanting(1, "o 2c") });
        node.settle();
        node.play(&format!("2 3c, wait 2000, {meanwhile}"));
        assert_eq!(node.process(1), Some(Still::Yes), "{meanwhile}");
        node.renew(1000);
        node.settle();
        assert_eq!(node.outcome(), expected, "{meanwhile}");
        assert!(!node.others.iter().any(|it| matches!(it, Effect::StandIn(Intervention::Thaw, _))));
    }
}

#[test]
fn in_any_order_of_events_guests_fill_what_is_idle_and_delay_nobody() {
    let mut seen = BTreeSet::new();
    for seed in 0..300 {
        let (mut rng, mut node, mut last) = (fastrand::Rng::with_seed(seed), Node::shared(), 0u64);
        node.core.around.capacity = amount("8c 8m 2g 3l");
        node.ignores_sigterm = rng.bool();
        for _ in 0..150 {
            let id = rng.u64(last.saturating_sub(8)..=last);
            let (cpus, memory) = (rng.u8(..5), rng.u8(..4));
            let size = format!("{cpus}c {memory}m {}g {}l", rng.u8(..5) / 4, rng.u8(..5) / 3);
            let now = node.core.live().find(|it| it.status.container == id).map(|it| held(&it.status));
            let spare = node.core.around.capacity.clone() - &node.sum(|it| !is_guest(it));
            // As the resource manager does, it promises no more than the node has.
            let fits = |wanted: Amount| wanted - &spare == Amount::default();
            let mut orders = NodeOrders::default();
            match rng.u8(..100) {
                0..18 => {
                    last += 1;
                    let is_guaranteed = rng.bool() && fits(amount(&size));
                    node.add(last, &format!("{}{size}", if is_guaranteed { "" } else { "o " }));
                }
                18..32 => node.localize(Ok(())),
                32..46 => node.keeper_obeys(),
                46..56 => node.keeper_reports(),
                56..63 => node.exit_of(id, Exit::with_code(0)),
                63..65 => orders.stop.push(id),
                65..72 => orders.pauses.push(Pause { container: id, paused: rng.bool() }),
                72..75 => orders.promote.extend(now.filter(|now| fits(now.clone())).map(|_| id)),
                75..78 => {
                    let grown = now.map(|now| now + &amount("1c 1m")).filter(|grown| fits(grown.clone()));
                    orders.resize.extend(grown.map(|it| wire::Resize { container: id, size: Some(it.size) }));
                }
                78..80 => _ = node.control_of(id, Some(Action::Restart(Plain {}))),
                80..85 => node.pass(rng.u64(..1500)),
                85..87 => node.restart(),
                87 => {
                    let greeting = node.greeting();
                    node.event(Event::KeeperGreeted(greeting));
                }
                _ => {
                    node.settle();
                    node.check_sharing(seed, &mut seen);
                }
            }
            node.order(orders);
        }
        node.ignores_sigterm = false;
        (1..=last).for_each(|id| node.stop(id));
        node.elapse(60_000);
        assert!(node.core.room == Room::default() && node.core.waiting.is_empty(), "seed {seed}");
    }
    assert_eq!(seen, ["delayed", "frozen", "queued"].into());
}

fn held(status: &ContainerStatus) -> Amount {
    Amount { size: status.size.unwrap(), named: status.details.clone().unwrap_or_default().named }
}

fn is_guest(record: &ContainerRecord) -> bool {
    record.status.details.as_ref().is_some_and(|details| details.opportunistic)
}

impl Node {
    fn sum(&self, chosen: impl Fn(&ContainerRecord) -> bool) -> Amount {
        self.core.live().filter(|it| chosen(it)).fold(Amount::default(), |sum, it| sum + &held(&it.status))
    }

    /// Goes by the keeper's processes, and not by the core's own accounts.
    fn check_sharing(&self, seed: u64, seen: &mut BTreeSet<&str>) {
        use ContainerState::{AwaitingKill, Killing, Paused};
        let capacity = &self.core.around.capacity;
        let process = |it: &ContainerRecord| self.process(it.status.container);
        let yields = |it: &ContainerRecord| self.details(it.status.container).yielding;
        let is_leaving = |it: &ContainerRecord| is_guest(it) && it.lifecycle.state() == Killing;
        // A launch that was lost with a keeper can leave a guest yielding before its first process.
        let has_started = |it: &ContainerRecord| it.born != 0 || yields(it);
        let cpus = |chosen: &dyn Fn(&ContainerRecord) -> bool| self.sum(chosen).size.millicpus;

        let is_stopping =
            |it: &ContainerRecord| is_guest(it) && matches!(it.lifecycle.state(), Killing | AwaitingKill);
        let running = cpus(&|it| process(it) == Some(Still::No) && !is_stopping(it));
        assert!(running <= capacity.size.millicpus, "seed {seed}");
        let is_going = |it: &ContainerRecord| {
            is_leaving(it) && it.cutoff.is_some_and(|cutoff| cutoff <= self.now.0 + 1_000_000)
        };
        let over = self.sum(|it| process(it).is_some() && !is_going(it)).without_cpus() - capacity;
        assert_eq!(over, Amount::default(), "seed {seed}");

        let placed = |it: &ContainerRecord| !is_guest(it) || has_started(it);
        for record in self.core.live() {
            let (id, wanted) = (record.status.container, held(&record.status));
            if !has_started(record) && !is_guest(record) {
                seen.insert("delayed");
                assert!(self.sum(is_going).without_cpus().overlaps(&wanted), "seed {seed}: {id} waits");
            } else if !has_started(record) {
                seen.insert("queued");
                let idle = capacity.size.millicpus - cpus(&|it| !is_guest(it) && has_started(it));
                let mut used = self.sum(placed) + &wanted;
                used.size.millicpus -=
                    cpus(&|it| placed(it) && yields(it) && held(&it.status).size.millicpus > idle);
                assert!((used - capacity).overlaps(&wanted), "seed {seed}: {id} would fit");
            } else if yields(record) {
                seen.insert("frozen");
                let used = cpus(&|it| placed(it) && !yields(it) && !is_leaving(it)) + wanted.size.millicpus;
                assert!(is_guest(record) && used > capacity.size.millicpus, "seed {seed}: {id} could run");
            }
            let state = record.lifecycle.state();
            let is_still = state == Paused || (yields(record) && state != AwaitingKill);
            assert!(process(record).is_none_or(|it| (it == Still::Yes) == is_still), "seed {seed}: {id}");
        }
    }
}
