use std::iter;

use super::*;

fn size(cpus: u64, gib: u64) -> Resources {
    Resources { millicpus: cpus * 1000, memory_bytes: gib << 30, gpus: 0 }
}

fn offer(capacity: Resources) -> Offer {
    Offer { capacity, standing: Standing::Open, ..Offer::default() }
}

fn cluster(nodes: &[Resources]) -> Scheduler {
    let mut scheduler = Scheduler::default();
    for (index, &capacity) in nodes.iter().enumerate() {
        scheduler.set_offer(NodeId(index), offer(capacity));
    }
    scheduler
}

fn id(job: u64, number: u32) -> AskId {
    AskId { job: JobId(job), purpose: Purpose::Task, number }
}

fn ask(count: u32, size: Resources) -> Ask {
    Ask {
        user: "ada".into(),
        priority: 0,
        claim: size.into(),
        locality: Locality::Anywhere,
        role: 0,
        rules: None,
        count,
    }
}

fn place(scheduler: &mut Scheduler) -> Option<Placement> {
    iter::from_fn(|| scheduler.has_work().then(|| scheduler.try_next(|_| None))).flatten().next()
}

fn place_all(scheduler: &mut Scheduler) -> Vec<Placement> {
    iter::from_fn(|| place(scheduler).inspect(|placed| scheduler.occupy(placed.node, &placed.share)))
        .collect()
}

#[test]
fn locality_is_honoured_as_far_as_it_was_asked() {
    let small = NodeId(0);
    for (locality, expected) in [
        (Locality::Anywhere, vec![1, 1]),
        (Locality::Prefer(small), vec![0, 1]),
        (Locality::Only(small), vec![0]),
    ] {
        let mut scheduler = cluster(&[size(1, 8), size(8, 8)]);
        scheduler.set_ask(id(1, 0), Ask { locality, ..ask(2, size(1, 1)) });
        let nodes: Vec<_> = place_all(&mut scheduler).iter().map(|placed| placed.node.0).collect();
        assert_eq!(nodes, expected, "{locality:?}");
    }
}

#[test]
fn jobs_take_turns_and_priority_orders_only_a_jobs_own_asks() {
    let mut scheduler = cluster(&[size(5, 64)]);
    scheduler.set_ask(id(1, 0), Ask { priority: 9, ..ask(100, size(1, 1)) });
    scheduler.set_ask(id(2, 0), Ask { priority: -9, ..ask(100, size(1, 2)) });
    scheduler.set_ask(id(1, 1), Ask { priority: 8, ..ask(1, size(1, 1)) });
    let served: Vec<_> = place_all(&mut scheduler).iter().map(|placed| placed.ask).collect();
    assert_eq!(served, [id(1, 1), id(2, 0), id(1, 0), id(2, 0), id(1, 0)]);
}

#[test]
fn work_that_needs_no_gpu_keeps_off_them_while_it_can() {
    let mut scheduler = cluster(&[Resources { gpus: 1, ..size(8, 8) }, size(2, 8)]);
    scheduler.set_ask(id(1, 0), ask(3, size(1, 1)));
    assert_eq!(Vec::from_iter(place_all(&mut scheduler).iter().map(|placed| placed.node.0)), [1, 1, 0]);
}

#[test]
fn masters_leave_half_of_the_cluster_to_tasks() {
    let mut scheduler = cluster(&[size(4, 8)]);
    for job in 0..8 {
        scheduler.set_ask(AskId { purpose: Purpose::Master, ..id(job, 0) }, ask(1, size(0, 1)));
    }
    let placed = place_all(&mut scheduler);
    assert_eq!(placed.len(), 4);
    scheduler.vacate(NodeId(0), &placed[0].share);
    assert_eq!(place_all(&mut scheduler)[0].ask.job, JobId(4));
}

#[test]
fn a_shortfall_tells_not_now_from_never() {
    let never = |scheduler: &Scheduler, size| scheduler.capacity().lasting_shortfall(ask(1, size).need());
    assert_eq!(never(&cluster(&[]), size(1, 1)), Some(Shortfall::NoNodes));
    let mut scheduler = cluster(&[size(16, 4), size(2, 64)]);
    assert_eq!(never(&scheduler, size(2, 64)), None);
    assert_eq!(never(&scheduler, size(1, 65)), Some(Shortfall::TooLarge(size(2, 64))));
    assert_eq!(never(&scheduler, size(17, 1)), Some(Shortfall::TooLarge(size(16, 4))));
    scheduler.set_offer(NodeId(0), Offer::default());
    scheduler.set_offer(NodeId(1), Offer { only_user: "bob".into(), ..offer(size(2, 64)) });
    assert_eq!(never(&scheduler, size(1, 1)), Some(Shortfall::NoNodesForUser));
}

#[test]
fn a_copy_shares_a_rack_only_when_no_other_could_ever_take_it() {
    let mut scheduler = Scheduler::default();
    let on = |rack: &str, standing| Offer { rack: rack.into(), standing, ..offer(size(1, 1)) };
    for (node, (rack, standing)) in
        [("a", Standing::Open), ("a", Standing::Open), ("b", Standing::Closed)].into_iter().enumerate()
    {
        scheduler.set_offer(NodeId(node), on(rack, standing));
    }
    let rules = Some(Rules { apart_from: vec![NodeId(0)], ..Rules::default() }.into());
    scheduler.set_ask(id(1, 0), Ask { rules, ..ask(1, size(1, 1)) });
    assert_eq!(place_all(&mut scheduler), []);
    scheduler.set_offer(NodeId(2), on("b", Standing::Lost));
    assert_eq!(place_all(&mut scheduler)[0].node, NodeId(1));
}

#[test]
fn room_on_one_node_wakes_only_what_could_use_it() {
    const NODES: usize = 500;
    for strict in [true, false] {
        let mut scheduler = cluster(&[size(1, 1); NODES]);
        scheduler.set_ask(id(1, 0), ask(NODES as u32, size(1, 1)));
        let mut held = place_all(&mut scheduler);
        for number in 0..10 * NODES {
            let node = NodeId(number % NODES);
            let waiting = match strict {
                true => Ask { locality: Locality::Only(node), ..ask(1, size(1, 1)) },
                false => Ask {
                    rules: Some(Rules { apart_from: vec![node], ..Rules::default() }.into()),
                    ..ask(1, size(1, 1))
                },
            };
            scheduler.set_ask(id(2, number as u32), waiting);
        }
        assert_eq!(place_all(&mut scheduler), []);
        let ended = held.remove(0);
        scheduler.vacate(ended.node, &ended.share);
        assert!(scheduler.has_work());
        let placed = place(&mut scheduler).unwrap();
        assert!(placed.node == ended.node && scheduler.ready.len() <= 1, "strict: {strict}");
    }
}

const NODES: usize = 6;

/// What the scheduler should make of a cluster, worked out with no index.
struct Model {
    offers: Vec<Offer>,
    held: Vec<Placement>,
}

impl Model {
    fn could_ever_take(&self, ask: &Ask, node: NodeId) -> bool {
        let offer = &self.offers[node.0];
        offer.standing != Standing::Lost
            && ["", &ask.user].contains(&&*offer.only_user)
            && ask.need().rules.labels.iter().all(|label| offer.labels.iter().any(|other| other == label))
            && ask.claim.size.fits_in(offer.capacity)
    }

    fn fits(&self, ask: &Ask, node: NodeId) -> bool {
        let (rules, offer) = (ask.need().rules, &self.offers[node.0]);
        let here = || self.held.iter().filter(|other| other.node == node).map(|other| &other.share);
        let used = here().fold(Resources::default(), |sum, other| sum + other.claim.size);
        let is_apart = |node: NodeId| {
            let rack = &self.offers[node.0].rack;
            rules
                .apart_from
                .iter()
                .all(|&copy| copy != node && (rack.is_empty() || self.offers[copy.0].rack != *rack))
        };
        let has_choice = (0..NODES).map(NodeId).any(|node| self.could_ever_take(ask, node) && is_apart(node));
        let in_group = |group| here().filter(|other| other.group == Some(group)).count() as u32;
        self.could_ever_take(ask, node)
            && offer.standing == Standing::Open
            && !matches!(ask.locality, Locality::Only(only) if only != node)
            && !here().any(|other| other.claim.ports.iter().any(|port| ask.claim.ports.contains(port)))
            && rules.max_per_node.is_none_or(|(group, most)| in_group(group) < most)
            && !rules.avoid.contains(&node)
            && !rules.apart_from.contains(&node)
            && (is_apart(node) || !has_choice)
            && ask.claim.size.fits_in(offer.capacity - used)
    }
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
        standing: rng.choice([Lost, Closed, Open, Open, Open]).unwrap(),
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
        replaces: None,
    };
    Ask {
        user: ["ada", "bob"][job.0 as usize % 2].into(),
        priority: rng.i32(0..2),
        locality: rng.choice([Locality::Anywhere, Locality::Prefer(node), Locality::Only(node)]).unwrap(),
        claim: Claim {
            size: Resources { gpus: rng.u64(..4) / 3, ..size(rng.u64(1..3), rng.u64(1..3)) },
            ports: Vec::from_iter(rng.choice([None, None, Some(80), Some(443)]).unwrap()),
        },
        role,
        rules: rng.bool().then(|| rules.into()),
        count: rng.u32(..5),
    }
}

#[test]
fn no_rule_is_broken_and_nothing_that_fits_waits() {
    for seed in 0..200 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut scheduler = cluster(&[size(4, 4); NODES]);
        let (mut model, mut asks) =
            (Model { offers: vec![offer(size(4, 4)); NODES], held: Vec::new() }, BTreeMap::new());
        for _ in 0..200 {
            let (node, job) = (NodeId(rng.usize(..NODES)), JobId(rng.u64(..4)));
            match rng.u8(..11) {
                0 | 1 => {
                    model.offers[node.0] = any_offer(rng);
                    scheduler.set_offer(node, model.offers[node.0].clone());
                }
                2 => {
                    asks.retain(|id: &AskId, _| id.job != job);
                    scheduler.drop_asks(job);
                }
                3..=5 => {
                    let (id, ask) = (id(job.0, rng.u32(..3)), any_ask(rng, job, node));
                    asks.insert(id, ask.clone());
                    scheduler.set_ask(id, ask);
                }
                _ if !model.held.is_empty() => {
                    let ended = model.held.swap_remove(rng.usize(..model.held.len()));
                    scheduler.vacate(ended.node, &ended.share);
                }
                _ => {}
            }
            for placed in place_all(&mut scheduler) {
                let ask = asks.get_mut(&placed.ask).unwrap();
                assert!(ask.count > 0 && model.fits(ask, placed.node), "seed {seed}: {placed:?}");
                ask.count -= 1;
                model.held.push(placed);
            }
            assert!(!scheduler.has_work());
            for ask in asks.values().filter(|ask| ask.count > 0) {
                assert!(!(0..NODES).any(|node| model.fits(ask, NodeId(node))), "seed {seed}: {ask:?} waits");
            }
        }
    }
}
