//! `heddle secret`.

use std::{
    io::{self, BufRead, IsTerminal, Read, Write},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use heddle_protocol::spec::SECRET_LIMIT;
use tokio::task::spawn_blocking;

use super::{
    args::Secret,
    signals::interruption,
    terminal::{inert, print, print_json},
    tty::Mode,
};
use crate::Client;

pub async fn secret(client: &Client, command: Secret) -> anyhow::Result<ExitCode> {
    match command {
        Secret::Set { name } => {
            // A signal must not simply end us: that would leave the terminal without echo.
            let interrupted = interruption()?;
            tokio::select! {
                stored = set(client, &name) => stored?,
                Ok(code) = interrupted => return Ok(code.into()),
            }
        }
        Secret::List { format } if format.json => print_json(&client.secrets().await?)?,
        Secret::List { .. } => client.secrets().await?.iter().try_for_each(|name| print(inert(name)))?,
        Secret::Delete { name } => client.delete_secret(&name).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn set(client: &Client, name: &str) -> anyhow::Result<()> {
    let value = if io::stdin().is_terminal() { prompt(name).await } else { spawn_blocking(read_all).await? };
    let value = value.context("cannot read the value from standard input")?;
    // It is what a mistyped command before the pipe looks like, and would replace a good value.
    ensure!(
        !value.is_empty(),
        "the value is empty\nhint: give it on standard input: heddle secret set {name} < FILE"
    );
    Ok(client.set_secret(name, value).await?)
}

/// Stops a byte past the limit, which is enough for the cluster to refuse it.
fn read_all() -> io::Result<Vec<u8>> {
    let mut value = Vec::new();
    io::stdin().take(SECRET_LIMIT.0 + 1).read_to_end(&mut value)?;
    Ok(value)
}

async fn prompt(name: &str) -> io::Result<Vec<u8>> {
    let _hidden = Mode::without_echo()?;
    write!(io::stderr(), "value of {}: ", inert(name))?;
    let line = spawn_blocking(|| io::stdin().lock().split(b'\n').next()).await?;
    writeln!(io::stderr())?;
    Ok(line.transpose()?.unwrap_or_default())
}
