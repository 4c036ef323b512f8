use std::iter;

use super::*;

fn size(cpus: u64, gib: u64) -> Resources {
    Resources { millicpus: cpus * 1000, memory_bytes: gib << 30, gpus: 0 }
}

fn offer(capacity: Resources) -> Offer {
    Offer { capacity, only_user: String::new(), open: true }
}

fn cluster(nodes: &[Resources]) -> Scheduler {
    let mut scheduler = Scheduler::default();
    for (index, &capacity) in nodes.iter().enumerate() {
        scheduler.set_offer(NodeId(index), Some(offer(capacity)));
    }
    scheduler
}

fn id(job: u64, number: u32) -> AskId {
    AskId { job: JobId(job), purpose: Purpose::Task, number }
}

fn ask(count: u32, size: Resources) -> Ask {
    Ask { user: "ada".into(), priority: 0, claim: size.into(), locality: Locality::Anywhere, count }
}

fn place_all(scheduler: &mut Scheduler) -> Vec<Placement> {
    iter::from_fn(|| {
        scheduler.place().inspect(|placed| scheduler.occupy(placed.node, &placed.claim, placed.ask.purpose))
    })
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
    assert_eq!(place_all(&mut scheduler).len(), 4);
    scheduler.vacate(NodeId(0), &size(0, 1).into(), Purpose::Master);
    assert_eq!(place_all(&mut scheduler)[0].ask.job, JobId(4));
}

#[test]
fn a_shortfall_tells_not_now_from_never() {
    assert_eq!(cluster(&[]).shortfall("ada", size(1, 1)), Shortfall::NoNodes);
    let mut scheduler = cluster(&[size(16, 4), size(2, 64)]);
    assert_eq!(scheduler.shortfall("ada", size(2, 64)), Shortfall::Busy);
    assert_eq!(scheduler.shortfall("ada", size(1, 65)), Shortfall::TooLarge(size(2, 64)));
    assert_eq!(scheduler.shortfall("ada", size(17, 1)), Shortfall::TooLarge(size(16, 4)));
    scheduler.set_offer(NodeId(0), None);
    scheduler.set_offer(NodeId(1), Some(Offer { only_user: "bob".into(), ..offer(size(2, 64)) }));
    assert_eq!(scheduler.shortfall("ada", size(1, 1)), Shortfall::NoNodesForUser);
}

/// Checks the indexes against a model that has none.
#[test]
fn no_node_is_overcommitted_and_nothing_that_fits_waits() {
    const NODES: usize = 6;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut scheduler = cluster(&[size(4, 4); NODES]);
        let mut offers = vec![Some(offer(size(4, 4))); NODES];
        let (mut asks, mut held) = (BTreeMap::new(), Vec::<Placement>::new());
        for _ in 0..150 {
            let (node, job) = (NodeId(rng.usize(..NODES)), rng.u64(..4));
            match rng.u8(..10) {
                0 => {
                    let only_user = rng.choice(["", "", "ada", "bob"]).unwrap().to_owned();
                    let capacity = Resources { gpus: rng.u64(..3), ..size(rng.u64(1..8), rng.u64(1..8)) };
                    offers[node.0] =
                        (rng.u8(..5) > 0).then(|| Offer { capacity, only_user, open: rng.u8(..5) > 0 });
                    scheduler.set_offer(node, offers[node.0].clone());
                }
                1 => {
                    asks.retain(|id: &AskId, _| id.job != JobId(job));
                    scheduler.drop_asks(JobId(job));
                }
                2..=4 => {
                    let new = Ask {
                        user: ["ada", "bob"][job as usize % 2].into(),
                        priority: rng.i32(0..2),
                        locality: rng
                            .choice([Locality::Anywhere, Locality::Prefer(node), Locality::Only(node)])
                            .unwrap(),
                        claim: Claim {
                            size: Resources { gpus: rng.u64(..4) / 3, ..size(rng.u64(1..3), rng.u64(1..3)) },
                            ports: Vec::from_iter(rng.choice([None, None, Some(80), Some(443)]).unwrap()),
                        },
                        count: rng.u32(..5),
                    };
                    let id = id(job, rng.u32(..3));
                    asks.insert(id, new.clone());
                    scheduler.set_ask(id, new);
                }
                _ if !held.is_empty() => {
                    let ended = held.swap_remove(rng.usize(..held.len()));
                    scheduler.vacate(ended.node, &ended.claim, Purpose::Task);
                }
                _ => {}
            }
            let fits = |ask: &Ask, node: NodeId, held: &[Placement]| {
                let here = || held.iter().filter(|other| other.node == node).map(|other| &other.claim);
                let used = here().fold(Resources::default(), |sum, other| sum + other.size);
                let allowed = !matches!(ask.locality, Locality::Only(only) if only != node)
                    && !here().any(|other| other.ports.iter().any(|port| ask.claim.ports.contains(port)));
                offers[node.0].as_ref().is_some_and(|offer| {
                    offer.open
                        && ["", &ask.user].contains(&&*offer.only_user)
                        && allowed
                        && ask.claim.size.fits_in(offer.capacity - used)
                })
            };
            for placed in place_all(&mut scheduler) {
                let ask = asks.get_mut(&placed.ask).unwrap();
                assert!(ask.count > 0 && fits(ask, placed.node, &held), "seed {seed}: {placed:?}");
                ask.count -= 1;
                held.push(placed);
            }
            for ask in asks.values().filter(|ask| ask.count > 0) {
                assert!(!(0..NODES).any(|node| fits(ask, NodeId(node), &held)), "seed {seed}: {ask:?} waits");
            }
        }
    }
}
