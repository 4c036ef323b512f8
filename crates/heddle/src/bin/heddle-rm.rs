//! The resource manager.

fn main() -> std::process::ExitCode {
    let options: heddle::ManagerOptions = heddle::options(heddle::RM_CONFIG);
    heddle::serve(tokio::runtime::Builder::new_multi_thread(), options.run())
}
