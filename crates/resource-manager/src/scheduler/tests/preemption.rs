use super::*;

const URGENT: u64 = 9;

/// Has a job of a greater priority ask, and says whose containers are preempted for it.
fn urgently(cluster: &mut Rehearsal, ask: Ask) -> Vec<u64> {
    cluster.enrol(URGENT, "ada", DEFAULT_QUEUE, 1).want(id(URGENT, 0), ask);
    let mut victims = jobs_of(&cluster.wait(SECOND * 60).preempted);
    victims.sort();
    victims
}

#[test]
fn the_victims_are_the_fewest_and_least_harmful() {
    let (cpus, stateful) = (|count, cpus| ask(count, size(cpus, 1)), Nature { stateful: true, ..SERVICE });
    for (running, wanted, victims) in [
        (vec![cpus(4, 1)], cpus(1, 1), vec![0]),
        (vec![cpus(2, 1), cpus(1, 2)], cpus(1, 2), vec![1]),
        (vec![cpus(2, 1), cpus(1, 2)], cpus(1, 1), vec![0]),
        (vec![cpus(2, 1), cpus(1, 2)], cpus(2, 1), vec![1]),
        (vec![cpus(2, 1), cpus(1, 2)], cpus(1, 3), vec![0, 1]),
        (vec![cpus(2, 1), Ask { nature: stateful, ..cpus(1, 2) }], cpus(1, 2), vec![0, 0]),
        (vec![cpus(1, 1), Ask { nature: stateful, ..cpus(1, 3) }], cpus(1, 2), vec![1]),
        (vec![cpus(1, 1), gang(3, size(1, 1))], cpus(1, 1), vec![0]),
        (vec![cpus(1, 1), gang(3, size(1, 1))], cpus(1, 2), vec![1, 1, 1]),
        (vec![cpus(4, 1)], gang(3, size(1, 1)), vec![0, 0, 0]),
        // Nothing is preempted for what would not start anyway.
        (vec![cpus(4, 1)], gang(5, size(1, 1)), vec![]),
        (vec![cpus(4, 1)], with_rules(cpus(1, 1), Rules { opportunistic: true, ..Rules::default() }), vec![]),
    ] {
        let mut cluster = cluster(&[size(4, 16)]);
        (0..).zip(running.clone()).for_each(|(job, ask)| _ = cluster.start(job, ask));
        assert_eq!(urgently(&mut cluster, wanted.clone()), victims, "{running:?} {wanted:?}");
        assert!(victims.is_empty() || cluster.count(URGENT) == wanted.count as usize);
    }
}

#[test]
fn a_master_goes_last_and_an_equal_priority_never() {
    let mut cluster = cluster(&[size(8, 8)]);
    cluster.enrol(3, "bob", DEFAULT_QUEUE, 1).start(3, ask(1, size(1, 2)));
    cluster.want(AskId::master(JobId(1)), ask(1, size(0, 2))).start(2, ask(2, size(1, 2)));
    assert!(urgently(&mut cluster, ask(1, size(1, 7))).is_empty());
    assert_eq!(urgently(&mut cluster, ask(1, size(1, 4))), [2, 2]);
    assert_eq!(urgently(&mut cluster, ask(1, size(1, 2))), [1]);
}

#[test]
fn notice_is_waited_out_and_is_withdrawn_when_room_comes_free() {
    let mut cluster = cluster(&[size(2, 16)]);
    cluster.start(1, ask(100, size(1, 1)));
    cluster.enrol(URGENT, "ada", DEFAULT_QUEUE, 1).want(id(URGENT, 0), ask(1, size(1, 1)));
    assert_eq!((cluster.wait(SECOND * 4).preempted.len(), cluster.under_notice().count()), (0, 1));
    assert_eq!(cluster.end_one_of(1), [URGENT]);
    assert_eq!((cluster.wait(SECOND * 60).preempted.len(), cluster.under_notice().count()), (0, 0));
}

#[test]
fn a_guarantee_is_reclaimed_and_no_more() {
    let plain = Queue::named;
    for (queues, (holder, claimant), reclaimed) in [
        (vec![plain("a"), plain("b")], ("a", "b"), 0),
        (vec![plain("a"), guaranteed("b", 30)], ("a", "b"), 3),
        (vec![guaranteed("a", 70), guaranteed("b", 30)], ("a", "b"), 3),
        (vec![guaranteed("a", 100), plain("b")], ("a", "b"), 0),
        (vec![plain("a"), guaranteed("b", 30), plain("b.x")], ("a", "b.x"), 3),
        (vec![guaranteed("b", 50), plain("b.x"), guaranteed("b.y", 20)], ("b.x", "b.y"), 2),
        // The room is there, and only the parent's limit is in the way.
        (
            vec![Queue { max: percent(50), ..guaranteed("b", 50) }, plain("b.x"), guaranteed("b.y", 20)],
            ("b.x", "b.y"),
            2,
        ),
    ] {
        let mut cluster = cluster(&[size(5, 50); 2]).with_queues(queues.clone());
        cluster.enrol(1, "ada", holder, 5).start(1, ask(100, size(1, 1)));
        cluster.enrol(2, "bob", claimant, 0).want(id(2, 0), ask(100, size(1, 1)));
        let preempted = cluster.wait(SECOND * 600).preempted.len();
        assert_eq!((preempted, cluster.count(2)), (reclaimed, reclaimed), "{queues:?}");
    }
}

#[test]
fn a_priority_is_served_in_a_queue_that_is_at_its_limit() {
    let queues = [Queue { max: percent(50), ..Queue::named(DEFAULT_QUEUE) }];
    let mut cluster = cluster(&[size(4, 16); 2]).with_queues(queues);
    cluster.start(1, ask(100, size(1, 1)));
    cluster.wait(SECOND * 10);
    assert_eq!(urgently(&mut cluster, ask(1, size(3, 1))), [1, 1, 1]);
    assert_eq!((cluster.count(1), cluster.count(URGENT)), (1, 1));
}

#[test]
fn a_queue_loses_only_what_it_holds_beyond_its_guarantee() {
    let gpu = Resources { gpus: 1, ..size(1, 1) };
    let mut cluster = cluster(&[Resources { gpus: 1, ..size(10, 10) }]).with_queues([
        guaranteed("a", 50),
        guaranteed("b", 50),
        Queue::named("c"),
    ]);
    cluster.enrol(1, "ada", "a", 0).start(1, ask(1, gpu));
    cluster
        .enrol(2, "ada", "a", 0)
        .want(AskId::master(JobId(2)), ask(1, size(0, 1)))
        .start(2, ask(4, size(1, 1)));
    cluster
        .enrol(3, "eve", "c", 0)
        .start(3, Ask { nature: Nature { stateful: true, ..SERVICE }, ..ask(4, size(1, 1)) });
    cluster.enrol(4, "bob", "b", 0).want(id(4, 0), ask(5, size(1, 1)));
    let victims = BTreeSet::from_iter(jobs_of(&cluster.wait(SECOND * 60).preempted));
    // The GPU is beyond the half of one that `a` is guaranteed.
    assert_eq!((victims, cluster.count(4)), ([1, 3].into(), 5));
}

#[test]
fn what_is_cleared_under_a_limit_does_not_go_to_an_older_promise() {
    let mut cluster =
        cluster(&[size(8, 64); 2]).with_queues([Queue { max: percent(25), ..Queue::named(DEFAULT_QUEUE) }]);
    cluster.start(1, ask(4, size(1, 1)));
    cluster.start(2, ask(1, size(3, 1)));
    cluster.wait(SECOND * 6);
    assert_eq!(urgently(&mut cluster, ask(1, size(3, 1))), [1, 1, 1]);
}
