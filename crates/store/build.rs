//! Compiles etcd's messages with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=etcd.proto");
    tonic_prost_build::configure()
        .bytes(".etcdserverpb.PutRequest.value")
        .compile_fds(protox::compile(["etcd.proto"], ["."])?)?;
    Ok(())
}
