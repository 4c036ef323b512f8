//! The node's core, with the keeper and the resource manager played by hand.

use heddle_protocol::wire::Grant;

use super::*;
use crate::keeper::protocol::Process;

const EXPIRY: Time = Time(30_000_000);

fn plan(container: u64, incarnation: u64) -> Plan {
    let grant = Grant { container, job: 1, incarnation, expires_at: EXPIRY.0, ..Grant::default() };
    Plan { grant, work: Work::Master { token: String::new() } }
}

fn welcome(epoch: u32, incarnation: u64) -> Event {
    Event::Orders(NodeOrders {
        welcome: Some(Welcome { epoch, incarnation, heartbeat_ms: 2000 }),
        ..Default::default()
    })
}

fn held(container: u64, exit: Option<Exit>) -> Held {
    let label = plan(container, 1).record().encode_to_vec();
    Held { container, label, pid: 99, born: 1, exit }
}

fn connected() -> Core {
    let mut core = Core::default();
    turn(&mut core, welcome(2, 1));
    core
}

fn turn(core: &mut Core, event: Event) -> Vec<Effect> {
    core.handle(event, Time(0));
    core.finish_turn(Time(0))
}

fn reported(effects: Vec<Effect>) -> Vec<(u64, Option<ExitReason>)> {
    let reports = effects
        .into_iter()
        .flat_map(|effect| if let Effect::Report(pages) = effect { pages } else { vec![] });
    reports
        .flat_map(|page| page.containers)
        .map(|status| (status.container, status.exit.map(|exit| exit.reason())))
        .collect()
}

fn commands(effects: Vec<Effect>) -> Vec<Command> {
    effects
        .into_iter()
        .filter_map(|effect| if let Effect::Keeper(command) = effect { Some(command) } else { None })
        .collect()
}

#[test]
fn a_grant_is_good_once_on_its_own_connection_until_it_expires() {
    assert_eq!(Core::default().start(plan(1, 1), Time(0)), Err(Stale::Incarnation));
    let mut core = connected();
    assert_eq!(core.start(plan(1, 1), EXPIRY), Err(Stale::Expired));
    assert_eq!(core.start(plan(1, 1), Time(0)), Ok(()));
    assert_eq!(core.start(plan(1, 1), Time(0)), Ok(()), "a repeated call is harmless");
    assert_eq!(
        core.finish_turn(Time(0)).iter().filter(|effect| matches!(effect, Effect::Localize(_))).count(),
        1
    );

    turn(&mut core, Event::Localized(ContainerId(1), Err(Exit::default())));
    let orders = NodeOrders { revoke: vec![2], forget: vec![1], ..Default::default() };
    assert_eq!(reported(turn(&mut core, Event::Orders(orders))), [(2, Some(ExitReason::Unused))]);
    assert_eq!([1, 2].map(|id| core.start(plan(id, 1), Time(0))), [Err(Stale::Spent), Err(Stale::Spent)]);
    turn(&mut core, welcome(2, 2));
    assert_eq!(core.start(plan(3, 1), Time(0)), Err(Stale::Incarnation));
}

#[test]
fn an_older_resource_manager_is_refused() {
    assert!(matches!(&*turn(&mut connected(), welcome(1, 9)), [Effect::RefuseManager(1)]));
}

#[test]
fn a_large_snapshot_is_paged_and_repeats_every_exit_not_yet_forgotten() {
    let mut core = connected();
    turn(&mut core, Event::KeeperGreeted((0..2500).map(|id| held(id, Some(Exit::with_code(0)))).collect()));
    turn(&mut core, Event::Orders(NodeOrders { forget: (0..400).collect(), ..Default::default() }));
    let [Effect::Report(pages)] = &*turn(&mut core, welcome(2, 2)) else { panic!("expected only a report") };
    assert_eq!(
        Vec::from_iter(pages.iter().map(|page| (page.containers.len(), page.more))),
        [(1000, true), (1000, true), (100, false)]
    );
}

#[test]
fn a_new_keeper_adopts_what_the_last_one_ran() {
    let mut core = connected();
    turn(&mut core, Event::KeeperGreeted(vec![held(1, None), held(2, Some(Exit::with_code(0)))]));
    let adopted = commands(turn(&mut core, Event::KeeperGreeted(vec![])));
    assert!(
        matches!(&*adopted, [Command::Adopt(Held { container: 1, pid: 99, born: 1, .. })]),
        "{adopted:?}"
    );
}

#[test]
fn a_kill_before_the_launch_starts_nothing() {
    let mut core = connected();
    core.start(plan(1, 1), Time(0)).unwrap();
    let stop = Event::Orders(NodeOrders { stop: vec![1], ..Default::default() });
    assert_eq!(reported(turn(&mut core, stop)), [(1, Some(ExitReason::Killed))]);
    let late = turn(&mut core, Event::Localized(ContainerId(1), Ok(Recipe::Spawn(Process::default()))));
    assert!(matches!(&*late, [Effect::Free(_)]), "{late:?}");
}
