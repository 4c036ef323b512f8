//! Compiles `proto/` with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const ROOT: &str = "../../proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={ROOT}");
    let files = ["applications", "client", "managers", "master", "monitoring", "node", "sign_in", "views"]
        .map(|name| format!("heddle/v1/{name}.proto"));
    let descriptors = protox::compile(files, [ROOT])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::transport::Codec")
        .btree_map(".")
        .bytes(".heddle.v1.LogChunk.data")
        .bytes(".heddle.v1.PackageChunk.data")
        .bytes(".heddle.v1.StateChunk.data")
        .boxed(".heddle.v1.ContainerStatus.details")
        .boxed(".heddle.v1.TaskStatus.details")
        .boxed(".heddle.v1.JobSpec.access")
        .boxed(".heddle.v1.JobSpec.application")
        .boxed(".heddle.v1.JobStatus.application")
        .type_attribute(".heddle.v1.ApplicationId", "#[derive(PartialOrd, Ord)]")
        .skip_debug([".heddle.v1.Secrets", ".heddle.v1.RedeemedTicket", ".heddle.v1.PutSecretRequest"])
        .extern_path(".heddle.v1.Resources", "crate::Resources")
        .compile_fds(descriptors)?;
    Ok(())
}
