//! Every program explains itself. Having a test here also makes `cargo test` build the programs,
//! which the integration tests run.

use std::process::Command;

#[test]
fn every_program_has_help() {
    for (program, expected) in [
        (env!("CARGO_BIN_EXE_heddle"), "heddle run -- echo hello"),
        (env!("CARGO_BIN_EXE_heddle-rm"), "HEDDLE_NODE_TIMEOUT"),
        (env!("CARGO_BIN_EXE_heddle-nm"), "HEDDLE_JOIN"),
        (env!("CARGO_BIN_EXE_heddle-am"), "Node managers start it"),
    ] {
        let help = Command::new(program).arg("--help").output().unwrap();
        assert!(
            help.status.success() && String::from_utf8_lossy(&help.stdout).contains(expected),
            "{program}: {help:?}"
        );
    }
}
