//! The resource manager.

fn main() -> std::process::ExitCode {
    let heddle::ManagerOptions { manager, web } = heddle::options(heddle::RM_CONFIG);
    heddle::serve(tokio::runtime::Builder::new_multi_thread(), async {
        web.check()?;
        let start_web = async |handover| heddle_web::start(web, handover).await;
        heddle_resource_manager::run(manager, start_web, heddle::stop_signal()?).await
    })
}
