use super::*;

/// Job 1 has all but one CPU of a node, and job 2 has waited long enough for the whole of it.
fn with_a_large_task_waiting(running: Ask) -> Rehearsal {
    let mut cluster = cluster(&[size(4, 16)]);
    cluster.start(1, running);
    cluster.start(2, ask(1, size(4, 1)));
    cluster.wait(SECOND * 10);
    cluster
}

#[test]
fn a_large_task_is_passed_only_until_it_has_waited() {
    let mut cluster = cluster(&[size(4, 16)]);
    cluster.start(1, ask(1000, size(1, 1)));
    cluster.start(2, ask(1, size(4, 1)));
    assert_eq!(cluster.end_one_of(1), [1]);
    cluster.wait(SECOND * 6);
    assert_eq!([(); 4].map(|()| cluster.end_one_of(1)), [vec![], vec![], vec![], vec![2]]);
    assert_eq!(cluster.end_one_of(2), [1; 4]);
}

#[test]
fn nothing_is_reserved_where_any_exit_would_do() {
    for max in [None, percent(50)] {
        let mut cluster = cluster(&[size(4, 16)]).with_queues([Queue { max, ..Queue::named(DEFAULT_QUEUE) }]);
        cluster.start(1, ask(1000, size(1, 1)));
        cluster.wait(SECOND * 60);
        assert_eq!(cluster.next_deadline(), None);
        cluster.start(2, ask(1, size(1, 1)));
        assert_eq!(cluster.end_one_of(1), [2]);
    }
}

#[test]
fn a_job_does_not_wait_for_its_own_tasks() {
    let mut cluster = cluster(&[size(4, 64), size(60, 64)]);
    let on = |node, count| Ask { locality: Locality::Only(NodeId(node)), ..ask(count, size(1, 1)) };
    cluster.want(id(1, 0), on(0, 2)).start(2, on(1, 60));
    cluster.start(3, ask(100, size(2, 1)));
    cluster.wait(SECOND * 6);
    assert_eq!([(); 2].map(|()| cluster.end_one_of(1)), [vec![], vec![3]]);
    cluster.wait(SECOND);
    assert_eq!(Vec::from_iter(cluster.scheduler.capacity.reserved_nodes()), [&NodeId(1)]);
}

#[test]
fn room_is_reserved_for_no_more_than_a_jobs_weight_is_worth() {
    for (weight, expected) in [(1000, 8), (49_000, 2)] {
        let queues = [Queue::named(DEFAULT_QUEUE), Queue { weight, ..Queue::named("other") }];
        let mut cluster = cluster(&[size(16, 64); 16]).with_queues(queues);
        cluster.enrol(1, "bob", "other", 0).start(1, ask(256, size(1, 1)));
        cluster.start(2, ask(100, size(2, 1)));
        cluster.wait(SECOND * 6);
        assert_eq!(cluster.scheduler.reservations.of(id(2, 0)).unwrap().count, expected);
    }
}

#[test]
fn nothing_is_reserved_past_a_job_of_the_same_queue_that_is_further_behind() {
    let mut cluster =
        cluster(&[size(8, 64)]).with_queues([Queue::named(DEFAULT_QUEUE), Queue::named("other")]);
    cluster.start(1, ask(6, size(1, 1)));
    cluster.start(2, ask(100, size(2, 1)));
    cluster.start(3, ask(100, size(1, 1)));
    assert_eq!(cluster.end_one_of(1), [3]);
    // It is ahead of them both, but only since their queue had its last turn.
    cluster.enrol(4, "bob", "other", 0).start(4, ask(100, size(1, 1)));
    cluster.wait(SECOND * 6);
    assert!(cluster.scheduler.reservations.is_empty());
}

#[test]
fn reserved_room_is_lent_only_to_what_ends_in_time() {
    let (small, three) = (|| ask(1, size(1, 1)), || ask(3, size(1, 1)));
    for (running, later, starts) in [
        (limited(three(), 100), small(), false),
        (limited(three(), 100), limited(small(), 89), true),
        (limited(three(), 100), limited(small(), 91), false),
        (three(), limited(small(), 200), true),
        (three(), limited(small(), 400), false),
        // It needs none of what is reserved.
        (three(), ask(1, size(0, 1)), true),
        // Services never end, so nothing is reserved.
        (Ask { nature: SERVICE, ..three() }, small(), true),
    ] {
        let mut cluster = with_a_large_task_waiting(running.clone());
        assert_eq!(!cluster.start(3, later.clone()).is_empty(), starts, "{running:?} {later:?}");
    }
}

#[test]
fn a_reservation_ends_with_its_ask_or_its_node() {
    let mut cluster = with_a_large_task_waiting(ask(3, size(1, 1)));
    assert_eq!(cluster.start(3, ask(1, size(1, 1))), []);
    cluster.scheduler.drop_asks(JobId(2));
    assert_eq!(jobs_of(&cluster.turn().started), [3]);

    let mut cluster = with_a_large_task_waiting(ask(3, size(1, 1)));
    cluster.scheduler.set_offer(NodeId(0), Offer { standing: Standing::Draining, ..offer(size(4, 16)) });
    cluster.wait(SECOND);
    assert_eq!((cluster.scheduler.outlook(id(2, 0)), cluster.next_deadline()), (Outlook::Hopeless, None));
}

#[test]
fn a_greater_priority_takes_reserved_room_without_preempting() {
    let mut cluster = with_a_large_task_waiting(ask(3, size(1, 1)));
    cluster.enrol(3, "ada", DEFAULT_QUEUE, 1).want(id(3, 0), ask(1, size(1, 1)));
    let happenings = cluster.wait(SECOND);
    assert_eq!((jobs_of(&happenings.started), happenings.preempted), (vec![3], vec![]));
}

#[test]
fn a_large_task_does_not_starve_under_its_queues_limit_or_keep_a_node_idle() {
    let queues = [Queue { max: percent(50), ..Queue::named(DEFAULT_QUEUE) }, Queue::named("other")];
    let mut cluster = cluster(&[size(8, 64)]).with_queues(queues);
    cluster.start(1, ask(1000, size(1, 1)));
    cluster.start(2, ask(1, size(3, 1)));
    cluster.wait(SECOND * 6);
    assert_eq!(cluster.enrol(3, "bob", "other", 0).start(3, ask(4, size(1, 1))).len(), 4);
    assert_eq!([(); 3].map(|()| cluster.end_one_of(1)), [vec![], vec![], vec![2]]);
}

#[test]
fn masters_that_keep_each_others_tasks_from_fitting_give_way() {
    let mut cluster = cluster(&[size(4, 16)]);
    (1..=2).for_each(|job| _ = cluster.want(AskId::master(JobId(job)), ask(1, size(0, 1))).turn());
    (1..=2).for_each(|job| _ = cluster.want(id(job, 0), ask(1, size(4, 15))));
    let Happenings { started, preempted } = cluster.wait(SECOND * 11);
    assert_eq!((jobs_of(&started), jobs_of(&preempted)), (vec![1], vec![2]));
}

#[test]
fn masters_do_not_preempt_each_other() {
    let mut cluster = cluster(&[size(4, 16)]);
    cluster.start(1, Ask { nature: SERVICE, ..ask(1, size(1, 15)) });
    (2..=3).for_each(|job| _ = cluster.want(AskId::master(JobId(job)), ask(1, size(0, 1))).turn());
    cluster.want(id(2, 0), ask(1, size(1, 1)));
    assert_eq!(cluster.wait(SECOND * 60).preempted, []);
}

#[test]
fn an_ask_that_will_never_fit_keeps_no_other_from_reserving() {
    let mut cluster = cluster(&[size(4, 16)]);
    cluster.want(AskId::master(JobId(1)), Ask { nature: SERVICE, ..ask(1, size(0, 1)) }).turn();
    cluster.start(2, ask(1, size(1, 16)));
    cluster.start(3, ask(1000, size(1, 1)));
    cluster.start(4, ask(1, size(4, 1)));
    cluster.wait(SECOND * 6);
    assert_eq!([(); 4].map(|()| cluster.end_one_of(3)), [vec![], vec![], vec![], vec![4]]);
}

#[test]
fn a_task_that_finds_no_one_to_preempt_in_a_large_cluster_still_gets_a_reservation() {
    let mut cluster = cluster(&[size(16, 64); 100]);
    cluster.enrol(3, "ada", DEFAULT_QUEUE, -1).start(3, ask(1, size(1, 1)));
    cluster.start(1, ask(10_000, size(1, 1)));
    cluster.start(2, ask(1, size(16, 1)));
    cluster.scheduler.drop_asks(JobId(1));
    cluster.wait(SECOND * 6);
    assert!(matches!(cluster.scheduler.outlook(id(2, 0)), Outlook::Reserved { preempts: false, .. }));
}

#[test]
fn those_behind_an_overruled_reservation_leave_room_for_it_and_for_the_guarantee() {
    let mut cluster =
        cluster(&[size(4, 16); 2]).with_queues([guaranteed(DEFAULT_QUEUE, 75), guaranteed("other", 25)]);
    let end_one_on = |cluster: &mut Rehearsal, node| {
        let ending = cluster.running().find(|it| it.node == node && it.ask.job == JobId(1)).unwrap().id;
        cluster.end(ending);
        jobs_of(&cluster.wait(SECOND).started)
    };
    let reserved = |cluster: &Rehearsal| *cluster.scheduler.capacity.reserved_nodes().first().unwrap();
    cluster.start(1, ask(1000, size(1, 1)));
    cluster.start(2, ask(1, size(4, 1)));
    cluster.wait(SECOND * 6);
    let lost = reserved(&cluster);
    assert!([(); 2].map(|()| end_one_on(&mut cluster, lost)).iter().all(Vec::is_empty));

    // There is no one to preempt, so the reserved room is all that it can have.
    cluster.enrol(3, "bob", "other", 0).want(id(3, 0), Ask { nature: SERVICE, ..ask(2, size(1, 1)) });
    assert_eq!(jobs_of(&cluster.wait(SECOND).started), [3, 3]);
    assert!(end_one_on(&mut cluster, lost).is_empty());
    let Some(Hindrance::Limit(quota)) = cluster.hindrance(id(1, 0)) else { panic!("it is at no limit") };
    assert_eq!(
        quota.to_string().lines().next().unwrap(),
        "queue `default` has 6 CPUs beside what other queues are guaranteed, and holds 5 CPUs; \
         jobs that wait have reserved 4 CPUs more"
    );

    let other = reserved(&cluster);
    assert_eq!([(); 4].map(|()| end_one_on(&mut cluster, other)), [vec![], vec![], vec![], vec![2, 1]]);
    assert!(!cluster.scheduler.queues.has_ceilings());
}
