//! The node manager, its keeper, and what stands above them in Docker and under systemd.

use std::{
    env,
    process::{self, ExitCode},
};

use heddle::{Logging, NodeOptions, exit_code, serve, stop_signal};
use heddle_node_manager::{KEEPER_FLAG, LAUNCHER_FLAG, MakeFront, run, run_init, run_keeper, run_launcher};
use tokio::runtime::Builder;

fn main() -> ExitCode {
    let mut arguments = Vec::from_iter(env::args_os());
    let passed_on = Logging::take_from(&mut arguments);
    match &*arguments {
        [_, flag, data_dir, cgroups @ ..] if flag == KEEPER_FLAG => {
            passed_on.start();
            exit_code(run_keeper(data_dir.as_ref(), cgroups.first().and_then(|name| name.to_str())))
        }
        [_, flag] if flag == LAUNCHER_FLAG => {
            passed_on.start();
            serve(Builder::new_current_thread(), async { run_launcher(stop_signal()?).await })
        }
        _ => {
            let NodeOptions { node: mut options, yarn } = heddle::options(heddle::NM_CONFIG);
            options.log_flags = Logging::current().flags();
            let make_front: MakeFront = Box::new(|node| Box::new(heddle_yarn::node::Front::new(yarn, node)));
            serve(Builder::new_current_thread(), async {
                match process::id() {
                    1 => run_init(&options.data_dir, stop_signal()?).await,
                    _ => run(options, make_front, stop_signal()?).await.map(|()| ExitCode::SUCCESS),
                }
            })
        }
    }
}
