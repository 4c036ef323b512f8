//! Compiles our subset of Hadoop's messages with protox, so that building needs no `protoc`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        ["client", "cluster", "containers", "ipc", "master"].map(|name| format!("hadoop/{name}.proto"));
    prost_build::Config::new()
        .skip_debug([".hadoop.Token", ".hadoop.CredentialsKv", ".hadoop.ContainerLaunchContext"])
        .compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}
