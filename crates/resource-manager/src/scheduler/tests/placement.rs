//! Which node a container goes to.

use super::*;

#[test]
fn locality_is_honoured_as_far_as_it_was_asked() {
    let small = NodeId(0);
    for (locality, expected) in [
        (Locality::Anywhere, vec![1, 1]),
        (Locality::Prefer(small), vec![0, 1]),
        (Locality::Only(small), vec![0]),
    ] {
        let started = cluster(&[size(1, 8), size(8, 8)]).start(1, Ask { locality, ..ask(2, size(1, 1)) });
        assert_eq!(nodes_of(&started), expected, "{locality:?}");
    }
}

#[test]
fn work_that_needs_no_gpu_keeps_off_them_while_it_can() {
    let mut cluster = cluster(&[Resources { gpus: 1, ..size(8, 8) }, size(2, 8)]);
    assert_eq!(nodes_of(&cluster.start(1, ask(3, size(1, 1)))), [1, 1, 0]);
}

#[test]
fn a_task_that_has_waited_leaves_the_larger_gap_to_a_larger_task() {
    let mut cluster = cluster(&[Resources { gpus: 1, ..size(1, 8) }, size(4, 8), size(2, 8)]);
    let filling = cluster.start(1, ask(7, size(1, 1)));
    cluster.want(id(2, 0), ask(3, size(1, 1))).start(3, ask(2, size(4, 1)));
    filling.iter().for_each(|it| _ = cluster.end(it.id));
    let started = cluster.turn().started;
    assert_eq!((jobs_of(&started), nodes_of(&started)), (vec![2, 3, 2, 2], vec![2, 1, 2, 0]));
}

#[test]
fn an_ask_that_fits_nowhere_does_not_keep_others_from_being_spread() {
    let mut cluster = cluster(&[size(4, 8); 2]);
    cluster.start(1, ask(1, size(5, 1)));
    assert_eq!(nodes_of(&cluster.start(2, ask(4, size(1, 1)))), [1, 0, 1, 0]);
}

#[test]
fn a_service_is_spread_over_racks_and_nodes_however_they_differ_in_size() {
    for (nature, expected) in [(SERVICE, [0, 2, 1, 3, 0]), (Nature::default(), [0; 5])] {
        let mut cluster = cluster(&[]);
        for (node, (rack, cpus)) in [("a", 64), ("a", 32), ("b", 8), ("b", 4)].into_iter().enumerate() {
            cluster.scheduler.set_offer(NodeId(node), Offer { rack: rack.into(), ..offer(size(cpus, 8)) });
        }
        assert_eq!(nodes_of(&cluster.start(1, Ask { nature, ..ask(5, size(1, 1)) })), expected);
    }
}

#[test]
fn a_shortfall_tells_not_now_from_never() {
    let why = |cluster: &Rehearsal, size| cluster.scheduler.capacity().shortfall(ask(1, size).need("ada"));
    assert_eq!(why(&cluster(&[]), size(1, 1)), Shortfall::NoNodes);
    let mut cluster = cluster(&[size(16, 4), size(2, 64)]);
    assert_eq!(why(&cluster, size(1, 65)), Shortfall::TooLarge(size(2, 64)));
    assert_eq!(why(&cluster, size(17, 1)), Shortfall::TooLarge(size(16, 4)));
    cluster.start(1, ask(1, size(1, 59)));
    assert_eq!(
        why(&cluster, size(1, 8)).to_string(),
        "no node has that much free: 1 is large enough, and the most free is 1 CPU and 5GiB"
    );
    cluster.scheduler.set_offer(NodeId(0), Offer::default());
    cluster.scheduler.set_offer(NodeId(1), Offer { only_user: "bob".into(), ..offer(size(2, 64)) });
    assert_eq!(why(&cluster, size(1, 1)), Shortfall::NoNodesForUser);
}

#[test]
fn a_copy_shares_a_rack_only_when_no_other_could_ever_take_it() {
    for gone in [Standing::Lost, Standing::Draining] {
        let mut cluster = cluster(&[]);
        let on = |rack: &str, standing| Offer { rack: rack.into(), standing, ..offer(size(1, 1)) };
        for (node, (rack, standing)) in
            [("a", Standing::Open), ("a", Standing::Open), ("b", Standing::Closed)].into_iter().enumerate()
        {
            cluster.scheduler.set_offer(NodeId(node), on(rack, standing));
        }
        let rules = Rules { apart_from: vec![NodeId(0)], ..Rules::default() };
        assert_eq!(cluster.start(1, with_rules(ask(1, size(1, 1)), rules)), []);
        cluster.scheduler.set_offer(NodeId(2), on("b", gone));
        assert_eq!(nodes_of(&cluster.turn().started), [1]);
    }
}

#[test]
fn room_on_one_node_wakes_only_what_could_use_it() {
    const NODES: usize = 500;
    for strict in [true, false] {
        let mut cluster = cluster(&[size(1, 1); NODES]);
        let held = cluster.start(1, ask(NODES as u32, size(1, 1)));
        for number in 0..10 * NODES {
            let node = NodeId(number % NODES);
            let waiting = match strict {
                true => Ask { locality: Locality::Only(node), ..ask(1, size(1, 1)) },
                false => with_rules(ask(1, size(1, 1)), Rules { apart_from: vec![node], ..Rules::default() }),
            };
            cluster.want(id(2, number as u32), waiting);
        }
        assert_eq!(cluster.turn().started, []);
        cluster.end(held[0].id);
        let Scheduler { lines, capacity, .. } = &mut cluster.scheduler;
        assert!(lines.next(capacity).is_some() && lines.open_shapes() == 1, "strict: {strict}");
        assert_eq!(nodes_of(&cluster.turn().started), [held[0].node.0]);
    }
}

const NODES: usize = 6;

/// What the scheduler should make of a cluster, worked out with no index.
struct Model {
    offers: Vec<Offer>,
    held: Vec<StandIn>,
}

impl Model {
    fn could_ever_take(&self, job: JobId, ask: &Ask, node: NodeId) -> bool {
        let offer = &self.offers[node.0];
        offer.standing != Standing::Lost
            && ["", user_of(job)].contains(&&*offer.only_user)
            && ask.rules().labels.iter().all(|label| offer.labels.iter().any(|other| other == label))
            && ask.claim.size.fits_in(offer.capacity)
            && licences(ask.claim.named()) <= licences(&offer.named)
    }

    fn fits(&self, job: JobId, ask: &Ask, node: NodeId) -> bool {
        let (rules, offer) = (ask.rules(), &self.offers[node.0]);
        let here = || self.held.iter().filter(|other| other.node == node).map(|other| &other.share);
        let used = here().fold(Resources::default(), |sum, other| sum + other.claim.size);
        let is_apart = |node: NodeId| {
            let rack = &self.offers[node.0].rack;
            rules
                .apart_from
                .iter()
                .all(|&copy| copy != node && (rack.is_empty() || self.offers[copy.0].rack != *rack))
        };
        let in_service =
            (0..NODES).map(NodeId).filter(|node| self.offers[node.0].standing != Standing::Draining);
        let has_choice =
            in_service.into_iter().any(|node| self.could_ever_take(job, ask, node) && is_apart(node));
        let licences_used: u64 = here().map(|other| licences(other.claim.named())).sum();
        let in_group = |group| here().filter(|other| other.group == Some(group)).count() as u32;
        self.could_ever_take(job, ask, node)
            && licences(ask.claim.named()) <= licences(&offer.named).saturating_sub(licences_used)
            && offer.standing == Standing::Open
            && !matches!(ask.locality, Locality::Only(only) if only != node)
            && !here().any(|other| other.claim.ports().iter().any(|port| ask.claim.ports().contains(port)))
            && rules.max_per_node.is_none_or(|(group, most)| in_group(group) < most)
            && !rules.avoid.contains(&node)
            && !rules.apart_from.contains(&node)
            && (is_apart(node) || !has_choice)
            && ask.claim.size.fits_in(offer.capacity - used)
    }
}

fn user_of(job: JobId) -> &'static str {
    ["ada", "bob"][job.0 as usize % 2]
}

fn licences(named: &Named) -> u64 {
    named.get("licence").copied().unwrap_or(0)
}

fn any_named(rng: &mut fastrand::Rng, one_in: u8) -> Named {
    Named::from_iter((rng.u8(..one_in) == 0).then(|| ("licence".into(), rng.u64(1..3))))
}

fn any_labels(rng: &mut fastrand::Rng) -> Labels {
    ["disk", "zone"]
        .into_iter()
        .filter_map(|name| Some((name.into(), rng.choice([None, None, Some("x"), Some("y")])??.into())))
        .collect()
}

fn any_offer(rng: &mut fastrand::Rng) -> Offer {
    use Standing::*;
    Offer {
        capacity: Resources { gpus: rng.u64(..3), ..size(rng.u64(1..8), rng.u64(1..8)) },
        only_user: rng.choice(["", "", "ada", "bob"]).unwrap().into(),
        rack: rng.choice(["", "a", "a", "a", "b", "b"]).unwrap().into(),
        labels: any_labels(rng),
        named: any_named(rng, 2),
        standing: rng.choice([Lost, Closed, Draining, Open, Open, Open, Open]).unwrap(),
    }
}

fn any_ask(rng: &mut fastrand::Rng, job: JobId, node: NodeId) -> Ask {
    let some_nodes =
        |rng: &mut fastrand::Rng, one_in| (0..NODES).filter(|_| rng.u8(..one_in) == 0).map(NodeId).collect();
    let role = rng.u32(..2);
    let rules = Rules {
        labels: if rng.u8(..3) == 0 { any_labels(rng) } else { Labels::new() },
        max_per_node: rng.bool().then(|| (Group { job, role }, rng.u32(1..3))),
        avoid: some_nodes(rng, 10),
        apart_from: some_nodes(rng, 4),
        ..Rules::default()
    };
    Ask {
        priority: rng.i32(0..2),
        locality: rng.choice([Locality::Anywhere, Locality::Prefer(node), Locality::Only(node)]).unwrap(),
        claim: Claim::new(
            Resources { gpus: rng.u64(..4) / 3, ..size(rng.u64(1..3), rng.u64(1..3)) },
            Vec::from_iter(rng.choice([None, None, Some(80), Some(443)]).unwrap()),
            any_named(rng, 5),
        ),
        nature: Nature { service: rng.bool(), ..Nature::default() },

        role,
        rules: rng.bool().then(|| rules.into()),
        count: rng.u32(..5),
        ..Ask::default()
    }
}

#[test]
fn no_rule_is_broken_and_nothing_that_fits_waits() {
    for seed in 0..200 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut cluster = cluster(&[size(4, 4); NODES]);
        (0..4).for_each(|job| _ = cluster.enrol(job, user_of(JobId(job)), DEFAULT_QUEUE, 0));
        let (mut model, mut asks) =
            (Model { offers: vec![offer(size(4, 4)); NODES], held: Vec::new() }, BTreeMap::new());
        for _ in 0..200 {
            let (node, job) = (NodeId(rng.usize(..NODES)), JobId(rng.u64(..4)));
            match rng.u8(..11) {
                0 | 1 => {
                    model.offers[node.0] = any_offer(rng);
                    cluster.scheduler.set_offer(node, model.offers[node.0].clone());
                }
                2 => {
                    asks.retain(|id: &AskId, _| id.job != job);
                    cluster.scheduler.drop_asks(job);
                }
                3..=5 => {
                    let (id, ask) = (id(job.0, rng.u32(..3)), any_ask(rng, job, node));
                    asks.insert(id, ask.clone());
                    cluster.want(id, ask);
                }
                _ if !model.held.is_empty() => {
                    let ended = model.held.swap_remove(rng.usize(..model.held.len()));
                    cluster.end(ended.id);
                }
                _ => {}
            }
            for placed in cluster.turn().started {
                let ask = asks.get_mut(&placed.ask).unwrap();
                assert!(
                    ask.count > 0 && model.fits(placed.ask.job, ask, placed.node),
                    "seed {seed}: {placed:?}"
                );
                ask.count -= 1;
                model.held.push(placed);
            }
            for (id, ask) in asks.iter().filter(|(_, ask)| ask.count > 0) {
                assert!(
                    !(0..NODES).any(|node| model.fits(id.job, ask, NodeId(node))),
                    "seed {seed}: {ask:?} waits"
                );
            }
        }
    }
}

#[test]
fn an_opportunistic_task_has_its_preferred_node_only_while_that_has_idle_room() {
    let mut cluster = cluster(&[size(2, 8), size(4, 8)]);
    let ask = Ask { locality: Locality::Prefer(NodeId(0)), ..ask(4, size(1, 1)) };
    let started = cluster.start(1, with_rules(ask, Rules { opportunistic: true, ..Rules::default() }));
    assert_eq!(nodes_of(&started), [0, 0, 1, 1]);
}
