//! The built-in master.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    // It takes no other flags, and a parser would lengthen every job's start.
    let mut arguments = Vec::from_iter(env::args_os().skip(1));
    let logging = heddle::Logging::take_from(&mut arguments);
    if !arguments.is_empty() {
        println!("heddle-am {}: the built-in master. Node managers start it.", env!("CARGO_PKG_VERSION"));
        return ExitCode::SUCCESS;
    }
    logging.for_master().start();
    heddle::serve(tokio::runtime::Builder::new_current_thread(), heddle_app_master::run_built_in())
}
