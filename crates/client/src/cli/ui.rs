//! `heddle ui`.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, bail};
use heddle_protocol::{
    files::{create_private_dir, write_private},
    wire::{IssueTicketRequest, IssuedTicket, sign_in_client::SignInClient},
};
use quick_xml::escape::escape;
use tokio::time::timeout;

use super::terminal::{inert, print, tell};
use crate::{Client, config::user_folder};

/// An opener that fails does so at once. One that is the browser itself never ends.
const TIME_TO_FAIL: Duration = Duration::from_secs(1);

pub async fn ui(client: &Client, job: Option<String>, only_print: bool) -> anyhow::Result<()> {
    let next = match job {
        Some(job) => format!("?next=/jobs/{}", client.find(&job).await?.id),
        None => String::new(),
    };
    let issue = async |channel| SignInClient::new(channel).issue_ticket(IssueTicketRequest {}).await;
    let IssuedTicket { ticket, url } = client.retry(issue).await?;
    // A browser sends no server what follows the `#`, so no proxy can log it.
    let link = format!("{url}/sign-in{next}#ticket={ticket}");
    if !only_print {
        match open(&link).await {
            Ok(()) => {
                tell("note", &format!("opened {url}\nhint: if nothing appears, run `heddle ui --print`"));
                return Ok(());
            }
            Err(why) => {
                tell("note", &format!("{why:#}\nhint: open this link; it works once, for two minutes"))
            }
        }
    }
    Ok(print(inert(&link))?)
}

/// Through a private file, since anyone can read a command's arguments.
async fn open(link: &str) -> anyhow::Result<()> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let opener = match variable("BROWSER") {
        Some(browser) => browser,
        None if variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some() => "xdg-open".into(),
        None => bail!("there is no display to open a browser on"),
    };
    let folder = user_folder("XDG_CACHE_HOME", ".cache");
    let (file, link) = (folder.join("sign-in.html"), escape(link));
    let page = format!(
        "<!doctype html><title>Heddle</title><meta http-equiv=\"refresh\" content=\"0;url={link}\">\n\
         <a href=\"{link}\">Open Heddle</a>\n"
    );
    create_private_dir(&folder)
        .and_then(|()| write_private(&file, &page))
        .with_context(|| format!("cannot write {}", file.display()))?;

    let mut command = Command::new(&opener);
    command.arg(file).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let started = tokio::process::Command::from(command).spawn();
    let mut browser = started.with_context(|| format!("cannot run {}", opener.display()))?;
    match timeout(TIME_TO_FAIL, browser.wait()).await {
        Ok(Ok(status)) if !status.success() => bail!("{} failed ({status})", opener.display()),
        _ => Ok(()),
    }
}
