//! The node manager, and its keeper.

use std::{env, process::ExitCode};

use heddle_node_manager::{KEEPER_FLAG, run, run_keeper};

fn main() -> ExitCode {
    if let [_, flag, data_dir, cgroups @ ..] = &*Vec::from_iter(env::args_os())
        && flag == KEEPER_FLAG
    {
        return heddle::exit_code(run_keeper(
            data_dir.as_ref(),
            cgroups.first().and_then(|name| name.to_str()),
        ));
    }
    let options = heddle::options("HEDDLE_NM_CONFIG");
    heddle::serve(tokio::runtime::Builder::new_current_thread(), async {
        run(options, heddle::stop_signal()?).await
    })
}
