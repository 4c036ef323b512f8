//! The resource manager.

fn main() -> std::process::ExitCode {
    let options = heddle::options(heddle::RM_CONFIG);
    heddle::serve(tokio::runtime::Builder::new_multi_thread(), async {
        heddle_resource_manager::run(options, heddle::stop_signal()?).await
    })
}
