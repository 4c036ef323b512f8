//! `heddle backup`.

use std::{path::Path, process::ExitCode};

use super::{
    args::Format,
    signals::interruption,
    terminal::{print, print_json, tell},
};
use crate::Client;

pub async fn backup(client: &Client, file: &Path, format: Format) -> anyhow::Result<ExitCode> {
    let interrupted = interruption()?;
    let backup = tokio::select! {
        backup = client.back_up(file) => backup?,
        // Dropping the call deletes what it has written.
        Ok(code) = interrupted => return Ok(code.into()),
    };
    backup.warnings.iter().for_each(|warning| tell("warning", warning));
    match format.json {
        true => print_json(&backup)?,
        false => print(format!(
            "wrote {} bytes to {}; tasks' state and logs are not in it",
            backup.bytes,
            file.display()
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}
