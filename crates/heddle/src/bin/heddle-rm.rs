//! The resource manager.

/// Most messages are made on one thread and freed on another. In a large cluster, glibc's allocator takes a third
/// of the core's time over that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    let options: heddle::ManagerOptions = heddle::options(heddle::RM_CONFIG);
    heddle::serve(tokio::runtime::Builder::new_multi_thread(), options.run())
}
