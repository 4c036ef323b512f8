//! Arguments, variables, file names and output arrive as they were given.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use integration_tests::{Cluster, Outcome};

const AWKWARD: [&str; 13] =
    ["", "a b", "'", "\"", "\\", "$$", "$HOME", "${HOME}", "$(echo x)", "{{x}}", "*", "--help", "a\nb"];
/// Prints each argument, and then as many variables, each followed by NUL.
const DUMP: &str = r#"printf '%s\0' "$@"; i=0; while [ $i -lt $# ]; do printenv -0 V$i; i=$((i+1)); done"#;

fn dumped(values: &[&[u8]]) -> Vec<u8> {
    values.iter().chain(values).flat_map(|value| [*value, b"\0"].concat()).collect()
}

#[test]
fn through_the_command_line() {
    let cluster = Cluster::start(1);
    let values: Vec<_> = AWKWARD.map(str::as_bytes).into_iter().chain([&b"\xff"[..]]).collect();
    for inherited in [false, true] {
        let mut run = cluster.command("heddle");
        run.arg("run");
        for (index, value) in values.iter().enumerate() {
            if inherited {
                run.env(format!("V{index}"), OsStr::from_bytes(value));
            } else {
                run.arg("--env").arg(OsStr::from_bytes(&[format!("V{index}=").as_bytes(), value].concat()));
            }
        }
        run.args(["--", "sh", "-c", DUMP, "sh"]).args(values.iter().map(|value| OsStr::from_bytes(value)));
        assert_eq!(Outcome::of(&mut run).bytes(), dumped(&values));
    }
}

#[test]
fn through_a_job_file() {
    let cluster = Cluster::start(1);
    // JSON's strings and arrays are TOML's too.
    let command = serde_json::json!([&["sh", "-c", DUMP, "sh"][..], &AWKWARD].concat());
    let env = AWKWARD
        .iter()
        .enumerate()
        .map(|(index, value)| format!("env.V{index} = {}\n", serde_json::json!(value)));
    cluster.submit("dump", &format!("command = {command}\n{}", env.collect::<String>()));
    assert_eq!(
        cluster.heddle(["logs", "dump", "--task", "0", "--follow"]).bytes(),
        dumped(&AWKWARD.map(str::as_bytes))
    );
}

#[test]
fn file_names_and_inputs_need_not_be_utf8() {
    let cluster = Cluster::start(1);
    let name = OsStr::from_bytes(b"caf\xff");
    cluster.write(name, b"\xff\0\xfe");
    cluster.write("list", b"caf\xff\n");
    let flags = ["run", "--each-line", "list", "--file"].map(OsStr::new);
    let command = [name, "cat".as_ref(), "${HEDDLE_INPUT}".as_ref()];
    assert_eq!(cluster.heddle(flags.into_iter().chain(command)).bytes(), b"\xff\0\xfe");
}

#[test]
fn a_users_text_cannot_drive_the_terminal() {
    let cluster = Cluster::start(1);
    let run = cluster.heddle(["run", "--", "\x1b[2Jgone"]).fails(127, &["\\u{1b}[2Jgone"]);
    for shown in [run.stderr, cluster.heddle(["status", "j1"]).ok(), cluster.heddle(["list", "--all"]).ok()] {
        assert!(shown.contains("gone") && !shown.contains('\x1b'), "{shown}");
    }
}
