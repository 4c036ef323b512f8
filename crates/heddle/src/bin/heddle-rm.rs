//! The resource manager.

/// Most messages are made on one thread and freed on another. In a large cluster, glibc's allocator takes a third
/// of the core's time over that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    let heddle::ManagerOptions { manager, web } = heddle::options(heddle::RM_CONFIG);
    heddle::serve(tokio::runtime::Builder::new_multi_thread(), async {
        web.check()?;
        let start_web = async |handover| heddle_web::start(web, handover).await;
        heddle_resource_manager::run(manager, start_web, heddle::stop_signal()?).await
    })
}
