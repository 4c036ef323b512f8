//! `heddle state`.

use super::{
    args::{State, StateFlags},
    tables,
    terminal::{print, print_json, tell},
};
use crate::{Client, Folders, StateFolders};

pub async fn state(client: &Client, command: State) -> anyhow::Result<()> {
    let (State::List(flags) | State::Delete(flags)) = &command;
    let StateFlags { job, set_aside, format } = flags;
    let (which, deletes) =
        (if *set_aside { Folders::SetAside } else { Folders::All }, matches!(command, State::Delete(_)));
    let StateFolders { folders, unreachable } = if deletes {
        client.delete_state(job, which).await?
    } else {
        client.state_folders(job, which).await?
    };
    if format.json {
        print_json(&folders)?;
    } else {
        print(tables::state_folders(&folders))?;
    }
    if deletes {
        tell("note", &format!("deleted {}", tables::plural(folders.len(), "folder")));
    }
    if deletes
        && !set_aside
        && unreachable.is_empty()
        && !client.state_folders(job, which).await?.folders.is_empty()
    {
        tell("warning", "the folders of the job's present tasks were kept, since it is active");
    }
    let silent = unreachable.join(", ");
    anyhow::ensure!(
        silent.is_empty() || !deletes,
        "{silent} did not answer, so nothing was deleted there\nhint: run this again later"
    );
    if !silent.is_empty() {
        tell("warning", &format!("{silent} did not answer, and may have more"));
    }
    Ok(())
}
