//! Having a test here also makes `cargo test` build the program, which the product's tests run as a master.

use std::process::{Command, Stdio};

#[test]
fn run_by_hand_it_says_how_a_master_is_started() {
    let output = Command::new(env!("CARGO_BIN_EXE_first-to-finish")).stdin(Stdio::null()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("a master is started by a node manager"));
    assert!(!output.status.success());
}
