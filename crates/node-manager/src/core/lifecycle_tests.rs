//! Every state against every event, and the diagram in the docs.

use std::{collections::BTreeMap, env, fs};

use heddle_protocol::wire::{ContainerState as State, Exit, ExitReason, Relaunch};

use super::lifecycle::{Effect, Event, Lifecycle, Swap, Version};

fn version(folder: u32) -> Version {
    Version { folder, ..Version::default() }
}

fn events() -> Vec<(&'static str, Event)> {
    let killed = Exit::because(ExitReason::Killed, "");
    vec![
        ("init", Event::Init),
        ("kill", Event::Kill(killed.clone())),
        ("pause", Event::Pause),
        ("resume", Event::Resume),
        ("upgrade", Event::Upgrade { to: version(9), auto_commit: false }),
        ("restart", Event::Restart),
        ("rollback", Event::Rollback),
        ("commit", Event::Commit),
        ("localized", Event::Localized),
        ("not localized", Event::LocalizationFailed(Exit::default())),
        ("launched", Event::Launched),
        ("succeeded", Event::Succeeded(Exit::with_code(0))),
        ("failed", Event::Failed(Exit::with_code(1))),
        ("died", Event::Died(killed)),
        ("paused", Event::Paused),
        ("resumed", Event::Resumed),
        ("cleaned", Event::Cleaned),
        ("relaunch due", Event::RelaunchDue),
        ("grace over", Event::GraceOver),
        ("recovered", Event::Recovered),
    ]
}

/// The container in each state, plain and then with each thing that a rule can depend on.
fn cases(state: State) -> Vec<(&'static str, Lifecycle)> {
    let swap = |localized| Some(Box::new(Swap { to: version(2), rollback: Some(version(1)), localized }));
    let mut plain = Lifecycle { state: state.into(), current: version(1), ..Lifecycle::default() };
    plain.swap = matches!(state, State::Reinitializing | State::AwaitingKill)
        .then(|| swap(state == State::AwaitingKill))
        .flatten();
    let retrying = Version { relaunch: Some(Relaunch { most: -1, ..Relaunch::default() }), ..version(1) };
    let mut cases = vec![
        ("", plain.clone()),
        (" with retries left", Lifecycle { current: retrying, ..plain.clone() }),
        (" with a way back", Lifecycle { rollback: Some(version(0)), ..plain.clone() }),
        (" with a pause deferred", Lifecycle { pause_deferred: true, ..plain.clone() }),
    ];
    if matches!(state, State::Pausing | State::Paused | State::Resuming) {
        cases.push((" with an upgrade being fetched", Lifecycle { swap: swap(false), ..plain.clone() }));
        cases.push((" with an upgrade ready", Lifecycle { swap: swap(true), ..plain }));
    }
    cases
}

/// A line for each state and event that is not ignored: the two states, the event, and the effects.
fn transitions() -> Vec<(State, State, String, String)> {
    let mut lines = Vec::new();
    for state in (0..).map_while(|number| State::try_from(number).ok()) {
        for (name, event) in events() {
            let mut plain = None;
            for (condition, mut lifecycle) in cases(state) {
                let effects = lifecycle.step(event.clone()).ok().map(|effects| {
                    let names = effects
                        .iter()
                        .map(|effect| format!("{effect:?}").split('(').next().unwrap().to_owned());
                    names.filter(|name| name != "Note" && name != "FreeFolder").collect::<Vec<_>>().join(" ")
                });
                assert!(effects.is_some() || lifecycle.state() == state, "an ignored event changes nothing");
                let outcome = effects.map(|effects| (lifecycle.state(), effects));
                if condition.is_empty() || plain.as_ref() != Some(&outcome) {
                    lines.extend(
                        outcome
                            .clone()
                            .map(|(next, effects)| (state, next, format!("{name}{condition}"), effects)),
                    );
                }
                plain.get_or_insert(outcome);
            }
        }
    }
    lines
}

#[test]
fn every_state_meets_every_event_as_the_table_says() {
    let mut table = BTreeMap::<_, Vec<_>>::new();
    for (from, to, event, effects) in transitions() {
        let to = if to == from { "=".to_owned() } else { format!("{to:?}") };
        table.entry(from).or_default().push(format!("  {event}: {to} {effects}").trim_end().to_owned());
    }
    let found: Vec<_> =
        table.iter().map(|(state, lines)| format!("{state:?}\n{}\n", lines.join("\n"))).collect();
    let expected = include_str!("lifecycle_table.txt").split_once("\n\n").unwrap().1;
    assert!(found.concat() == expected, "the table is now:\n{}", found.concat());
}

#[test]
fn the_docs_draw_the_table() {
    let mut edges = BTreeMap::<_, Vec<_>>::new();
    transitions()
        .into_iter()
        .filter(|(from, to, ..)| from != to)
        .for_each(|(from, to, event, _)| edges.entry((from, to)).or_default().push(event));
    let edges =
        edges.iter().map(|((from, to), events)| format!("    {from:?} --> {to:?}: {}\n", events.join(", ")));
    let diagram = format!("stateDiagram-v2\n    [*] --> New\n{}", edges.collect::<String>());

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/containers.md");
    let page = fs::read_to_string(path).unwrap();
    let (before, rest) = page.split_once("```mermaid\n").unwrap();
    let current = format!("{before}```mermaid\n{diagram}```{}", rest.split_once("```").unwrap().1);
    match env::var_os("REDRAW") {
        Some(_) => fs::write(path, current).unwrap(),
        None => assert!(page == current, "docs/containers.md is out of date; run this test with REDRAW=1"),
    }
}

/// Plays events from a running container, and gives all the effects.
fn play(lifecycle: &mut Lifecycle, events: impl IntoIterator<Item = Event>) -> Vec<Effect> {
    events.into_iter().flat_map(|event| lifecycle.step(event).unwrap()).collect()
}

fn running(current: Version) -> Lifecycle {
    Lifecycle { state: State::Running.into(), current, ..Lifecycle::default() }
}

fn upgrade(to: Version, auto_commit: bool) -> [Event; 4] {
    [Event::Upgrade { to, auto_commit }, Event::Localized, Event::Died(Exit::default()), Event::Launched]
}

#[test]
fn only_the_failures_that_the_policy_names_are_relaunched() {
    let cases = [
        ("any code", vec![], 2, Exit::with_code(3), 2),
        ("a listed code", vec![3], 1, Exit::with_code(3), 1),
        ("a code that is not listed", vec![4], 1, Exit::with_code(3), 0),
        ("none allowed", vec![], 0, Exit::with_code(3), 0),
        ("no limit", vec![], -1, Exit::by_signal(11), 50),
        ("the code of SIGKILL", vec![137], -1, Exit::with_code(137), 0),
        ("SIGTERM", vec![], -1, Exit::by_signal(15), 0),
    ];
    for (name, codes, most, exit, expected) in cases {
        let mut lifecycle =
            running(Version { relaunch: Some(Relaunch { codes, most, interval_ms: 5 }), ..version(0) });
        let relaunched = (0..50).take_while(|_| {
            let waits = play(&mut lifecycle, [Event::ended(exit.clone())])
                .contains(&Effect::WaitToRelaunch(std::time::Duration::from_secs(1)));
            waits && play(&mut lifecycle, [Event::RelaunchDue, Event::Launched]) == [Effect::Launch]
        });
        assert_eq!(relaunched.count(), expected, "{name}");
    }
}

#[test]
fn a_failed_upgrade_uses_its_retries_and_then_goes_back_once() {
    let mut lifecycle = running(version(0));
    play(
        &mut lifecycle,
        upgrade(Version { relaunch: Some(Relaunch { most: 1, ..Relaunch::default() }), ..version(1) }, false),
    );
    let fail = || Event::Failed(Exit::with_code(1));
    play(&mut lifecycle, [fail(), Event::RelaunchDue, Event::Launched]);
    assert!(play(&mut lifecycle, [fail(), Event::Launched]).contains(&Effect::FreeFolder(1)));
    assert_eq!((&lifecycle.current, &lifecycle.rollback), (&version(0), &None));
    assert_eq!(play(&mut lifecycle, [fail()]), [Effect::Free]);
}

#[test]
fn the_way_back_is_kept_until_a_commit_or_the_next_upgrade() {
    let mut lifecycle = running(version(0));
    play(&mut lifecycle, upgrade(version(1), false));
    play(&mut lifecycle, [Event::Restart, Event::Died(Exit::default()), Event::Launched]);
    play(
        &mut lifecycle,
        [Event::Upgrade { to: version(2), auto_commit: true }, Event::LocalizationFailed(Exit::default())],
    );
    assert_eq!((&lifecycle.current, &lifecycle.rollback), (&version(1), &Some(version(0))));
    assert!(play(&mut lifecycle, upgrade(version(3), false)).contains(&Effect::FreeFolder(0)));
    assert_eq!(play(&mut lifecycle, [Event::Commit]), [Effect::FreeFolder(1)]);
    assert!(play(&mut lifecycle, upgrade(version(4), true)).contains(&Effect::FreeFolder(3)));
    assert_eq!(lifecycle.rollback, None);
}

#[test]
fn a_kills_reason_stands_unless_the_process_ended_by_itself() {
    let late = Exit::because(ExitReason::TimeLimit, "late");
    for (end, expected) in [
        (
            Exit { code: Some(143), ..Exit::because(ExitReason::Killed, "") },
            Exit { code: Some(143), ..late.clone() },
        ),
        (Exit::with_code(0), Exit::with_code(0)),
        (Exit::with_code(2), Exit::with_code(2)),
    ] {
        let mut lifecycle = running(version(0));
        play(&mut lifecycle, [Event::Kill(late.clone()), Event::ended(end)]);
        assert_eq!(lifecycle.exit, Some(expected));
    }
}
