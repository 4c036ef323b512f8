//! What holds for any cluster, queues and jobs.

use fastrand::Rng;
use heddle_protocol::ContainerId;

use super::*;

/// Seeds that have found rare faults are tried too.
const SEEDS: u64 = 20;
const QUEUES: [&str; 3] = ["a.x", "a.y", "b"];

fn any_queues(rng: &mut Rng) -> Vec<Queue> {
    let parent = rng.u32(..=60);
    let shares = [
        ("a", parent),
        ("a.x", rng.u32(..=parent / 2)),
        ("a.y", rng.u32(..=parent / 2)),
        ("b", rng.u32(..=40)),
    ];
    let queue = |(name, share)| Queue {
        max: rng.bool().then(|| percent(rng.u32(60..=100))).flatten(),
        user_max: (rng.u8(..4) == 0).then(|| percent(rng.u32(50..=100))).flatten(),
        weight: rng.u32(500..3000),
        ..guaranteed(name, share)
    };
    shares.map(queue).into()
}

/// Jobs whose tasks each take a while, and are asked for again if they are preempted.
struct Workload {
    cluster: Rehearsal,
    /// What each job has yet to start, and how long its tasks take.
    jobs: Vec<(Ask, Duration)>,
    ends: BTreeMap<ContainerId, Time>,
}

impl Workload {
    fn new(nodes: &[Resources], queues: Vec<Queue>) -> Self {
        Self { cluster: cluster(nodes).with_queues(queues), jobs: Vec::new(), ends: BTreeMap::new() }
    }

    fn submit(&mut self, terms: (&str, &str, i32), ask: Ask, length: Duration) -> u64 {
        let job = self.jobs.len() as u64;
        self.cluster.enrol(job, terms.0, terms.1, terms.2).want(id(job, 0), ask.clone());
        self.jobs.push((ask, length));
        job
    }

    fn tick(&mut self, seed: u64) {
        let now = self.cluster.now;
        self.ends.extract_if(.., |_, at| *at <= now).for_each(|(id, _)| _ = self.cluster.end(id));
        let Happenings { started, preempted } = self.cluster.wait(SECOND);
        for it in &started {
            let (ask, length) = &mut self.jobs[it.ask.job.0 as usize];
            ask.count -= 1;
            self.ends.insert(it.id, now + *length);
        }
        preempted.iter().for_each(|it| self.jobs[it.ask.job.0 as usize].0.count += 1);
        for job in jobs_of(&preempted) {
            self.cluster.want(id(job, 0), self.jobs[job as usize].0.clone());
        }
        for (job, (ask, _)) in (0..).zip(&self.jobs).filter(|(_, (ask, _))| ask.nature.gang) {
            let count = self.cluster.count(job);
            assert!(count == 0 || count == ask.gang_size as usize, "seed {seed}: part of gang {job} runs");
        }
        self.check_limits(seed);
    }

    fn check_limits(&self, seed: u64) {
        let scheduler = &self.cluster.scheduler;
        let held = |matters: &dyn Fn(&StandIn) -> bool| {
            let theirs = self.cluster.running().filter(|it| !it.share.opportunistic && matters(it));
            theirs.fold(Resources::default(), |sum, it| sum + it.share.claim.size)
        };
        for node in (0..scheduler.capacity.node_count()).map(NodeId) {
            let capacity = scheduler.capacity.node(node).offer.capacity;
            assert!(held(&|it| it.node == node).fits_in(capacity), "seed {seed}: {node:?} is overcommitted");
        }
        let terms = |it: &StandIn| &scheduler.accounts[&it.ask.job].terms;
        for queue in &scheduler.sharing.queues {
            let most =
                |limit: Option<Portion>| limit.unwrap_or_default().as_limit(scheduler.capacity.total());
            let is_in = |it: &StandIn| terms(it).queue.starts_with(&queue.name);
            assert!(held(&is_in).fits_in(most(queue.max)), "seed {seed}: {} is over", queue.name);
            let of_ada = held(&|it| is_in(it) && &*terms(it).user == "ada");
            assert!(of_ada.fits_in(most(queue.user_max)), "seed {seed}: ada is over in {}", queue.name);
        }
    }

    /// Whether a queue can have so much while the others fill their guarantees with bob's tasks of one CPU.
    fn fits_beside_guarantees(&self, queue: &str, wanted: Resources) -> bool {
        let Scheduler { queues, capacity, .. } = &self.cluster.scheduler;
        let bob = "bob".into();
        let kept_by = |name| {
            let id = queues.find(name).unwrap();
            let limits = queues.limits_on(id, &bob).map(|limit| queues.standing(&limit).0);
            size(1, 1) * limits.chain([queues[id].guarantee]).map(|it| size(1, 1).times_in(it)).min().unwrap()
        };
        let (under_a, outside) = match queue {
            "a.x" => (wanted + kept_by("a.y"), kept_by("b")),
            "a.y" => (wanted + kept_by("a.x"), kept_by("b")),
            _ => (kept_by("a"), wanted),
        };
        under_a.fits_in(queues[queues.find("a").unwrap()].max)
            && (under_a + outside).fits_in(capacity.total())
    }

    fn is_done(&self, job: usize) -> bool {
        self.jobs[job].0.count == 0 && self.cluster.count(job as u64) == 0
    }
}

/// Any work that fits in half of four nodes of four CPUs.
fn any_ask(rng: &mut Rng, length: Duration) -> Ask {
    let ask = match rng.u8(..6) {
        0 => gang(rng.u32(2..=4), size(rng.u64(1..=2), rng.u64(1..=2))),
        1 => Ask { locality: Locality::Only(NodeId(rng.usize(..4))), ..ask(1, size(rng.u64(1..=4), 1)) },
        _ => ask(rng.u32(1..8), size(rng.u64(1..=4), rng.u64(1..=4))),
    };
    let opportunistic = !ask.nature.gang && rng.u8(..8) == 0;
    let ask = Ask { nature: Nature { stateful: rng.u8(..5) == 0, ..ask.nature }, ..ask };
    with_rules(
        ask,
        Rules { time_limit: rng.bool().then_some(length + SECOND), opportunistic, ..Rules::default() },
    )
}

#[test]
fn no_node_or_limit_is_overcommitted_and_all_work_gets_done() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut work = Workload::new(&[size(4, 4); 4], any_queues(rng));
        for second in 0.. {
            if second < 100 && rng.u8(..4) == 0 {
                let terms = (rng.choice(["ada", "bob"]).unwrap(), rng.choice(QUEUES).unwrap(), rng.i32(0..3));
                let length = SECOND * rng.u32(1..20);
                work.submit(terms, any_ask(rng, length), length);
            }
            work.tick(seed);
            if second >= 100 && (0..work.jobs.len()).all(|job| work.is_done(job)) {
                break;
            }
            assert!(second < 3000, "seed {seed}: some work never ends");
        }
        work.cluster.wait(SECOND);
        (0..work.jobs.len() as u64).for_each(|job| work.cluster.scheduler.retire(JobId(job)));
        let scheduler = &work.cluster.scheduler;
        assert!(
            scheduler.accounts.is_empty() && scheduler.capacity.reserved_nodes().is_empty(),
            "seed {seed}"
        );
        assert_eq!((scheduler.queues[ROOT].usage, scheduler.next_review()), (Usage::default(), None));
    }
}

#[test]
fn nothing_that_fits_waits_for_ever_behind_an_endless_stream() {
    for seed in (0..SEEDS).chain([125, 216, 223, 240, 275, 456, 671, 951, 1494, 2874]) {
        let rng = &mut Rng::with_seed(seed);
        let mut work = Workload::new(&[size(4, 4); 4], any_queues(rng));
        // They are no more urgent than the large one, and no queue is guaranteed all.
        for queue in QUEUES {
            let length = SECOND * rng.u32(2..20);
            let small = ask(u32::MAX / 2, size(1, 1));
            let small = if rng.bool() { limited(small, length.as_secs() as u32 + 1) } else { small };
            work.submit(("bob", queue, 0), small, length);
        }
        (0..20).for_each(|_| work.tick(seed));
        let large = rng.choice([ask(1, size(4, 4)), gang(2, size(4, 1)), gang(4, size(2, 2))]).unwrap();
        let stream = rng.usize(..QUEUES.len());
        let fits = work.fits_beside_guarantees(QUEUES[stream], large.claim.size * large.count);
        let job = work.submit(("ada", QUEUES[stream], 0), large, SECOND) as usize;
        if fits {
            let waited = (0..600).take_while(|_| !work.is_done(job) && (work.tick(seed), true).1).count();
            assert!(waited < 600, "seed {seed}");
        } else {
            // About three in a hundred. It may wait for ever, but the small tasks behind it must not.
            (0..100).for_each(|_| work.tick(seed));
            let left = work.jobs[stream].0.count;
            (0..100).for_each(|_| work.tick(seed));
            assert!(work.jobs[stream].0.count < left, "seed {seed}: its queue stands still");
        }
    }
}

#[test]
fn shares_converge_whoever_came_first() {
    for seed in (0..SEEDS).chain([32, 40, 160, 185, 240, 260, 330, 495, 1082]) {
        let rng = &mut Rng::with_seed(seed);
        let weights = [(); 3].map(|()| rng.u32(1000..4000));
        let queues =
            (0..3).map(|index| Queue { weight: weights[index], ..Queue::named(&format!("q{index}")) });
        let mut work = Workload::new(&[size(10, 40); 10], queues.collect());
        let cpus = [(); 6].map(|()| rng.u64(1..=2));
        for (job, cpus) in cpus.into_iter().enumerate() {
            let length = SECOND * rng.u32(2..12);
            work.submit(("ada", &format!("q{}", job / 2), 0), ask(u32::MAX / 2, size(cpus, 1)), length);
            work.tick(seed);
        }
        (0..60).for_each(|_| work.tick(seed));
        let mut held = [0.0; 6];
        for _ in 0..60 {
            work.tick(seed);
            (0..6).for_each(|job| {
                held[job] += (work.cluster.count(job as u64) as u64 * cpus[job]) as f64 / 60.0
            });
        }
        for (job, held) in held.into_iter().enumerate() {
            let fair = 50.0 * f64::from(weights[job / 2]) / f64::from(weights.iter().sum::<u32>());
            assert!((held - fair).abs() <= 3.0, "seed {seed}: job {job} holds {held} CPUs, and not {fair}");
        }
    }
}

#[test]
fn masters_never_keep_all_tasks_from_starting() {
    for seed in (0..SEEDS).chain([112, 161, 263, 1209]) {
        let rng = &mut Rng::with_seed(seed);
        let mut cluster = cluster(&[size(4, 8); 2]).with_queues(any_queues(rng));
        let master = |task: &Ask| Ask { first_work: task.claim.size, ..ask(1, size(0, 1)) };
        let mut jobs = BTreeMap::from_iter((0..20).map(|job| (job, ask(1, size(1, rng.u64(4..=7))))));
        for (&job, task) in &jobs {
            cluster.enrol(job, "ada", rng.choice(QUEUES).unwrap(), rng.i32(0..2));
            cluster.want(AskId::master(JobId(job)), master(task));
        }
        while !jobs.is_empty() {
            assert!(cluster.now < Time::default() + SECOND * 1000, "seed {seed}: {:?} wait", jobs.keys());
            let Happenings { started, preempted } = cluster.wait(SECOND);
            for job in preempted.iter().map(|it| it.ask.job) {
                cluster.scheduler.drop_asks(job);
                cluster.want(AskId::master(job), master(&jobs[&job.0]));
            }
            for StandIn { ask: AskId { job, purpose, .. }, .. } in started {
                if purpose == Purpose::Master {
                    cluster.want(id(job.0, 0), jobs[&job.0].clone());
                } else {
                    (0..cluster.count(job.0)).for_each(|_| cluster.end_oldest_of(job.0));
                    cluster.scheduler.retire(job);
                    jobs.remove(&job.0);
                }
            }
        }
    }
}
