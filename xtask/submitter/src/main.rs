//! A user of the client crate, for `cargo xtask bench`. It is a program of its own because xtask is not optimised.
//!
//! It speaks as `bench/systems/submitter.rs` describes.

use std::{env, io, time::UNIX_EPOCH};

use heddle_client::{Client, Job, Size};
use serde::Deserialize;
use tokio::sync::OnceCell;

#[derive(Deserialize)]
struct Order {
    command: Vec<String>,
    tasks: u32,
    copies: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let connection = OnceCell::new();
    println!("ready");
    for line in io::stdin().lines() {
        let order: Order = serde_json::from_str(&line?)?;
        let mut job = Job::new(order.command);
        job.tasks = Some(order.tasks);
        job.memory = Some(Size::mib(64));
        job.workdir = Some(env::current_dir()?);

        let began = UNIX_EPOCH.elapsed()?;
        let client = connection.get_or_try_init(Client::from_environment).await?;
        for _ in 0..order.copies {
            client.submit(&job).await?;
        }
        println!("{}", began.as_micros());
    }
    Ok(())
}
