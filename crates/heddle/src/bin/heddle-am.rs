//! The built-in master.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    // It takes no flags, and a parser would lengthen every job's start.
    if env::args_os().nth(1).is_some() {
        println!("heddle-am {}: the built-in master. Node managers start it.", env!("CARGO_PKG_VERSION"));
        return ExitCode::SUCCESS;
    }
    heddle::serve(
        tokio::runtime::Builder::new_current_thread(),
        heddle_app_master::run::<heddle_app_master::BuiltIn>(),
    )
}
