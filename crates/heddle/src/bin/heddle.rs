//! The command line.

fn main() -> std::process::ExitCode {
    heddle_client::cli::main(heddle_yarn::client_config::run)
}
