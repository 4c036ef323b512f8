//! Writes man pages and completions into a `share` folder. It is apart from xtask, which then need not link the daemons.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap::Command;
use clap_complete::{Generator, Shell};
use clap_mangen::Man;

const SOURCE: &str = concat!("Heddle ", env!("CARGO_PKG_VERSION"));

fn main() -> anyhow::Result<()> {
    let share = PathBuf::from(env::args_os().nth(1).context("usage: manuals FOLDER")?);
    for (section, command) in [
        ("1", heddle_client::cli::grammar()),
        ("8", heddle::command::<heddle::ManagerOptions>(heddle::RM_CONFIG)),
        ("8", heddle::command::<heddle::NodeOptions>(heddle::NM_CONFIG)),
    ] {
        write_completions(&share, &command)?;
        let mut command = command.disable_help_subcommand(true);
        command.build();
        write_pages(&share.join(format!("man/man{section}")), section, &command)?;
    }
    let master = Command::new("heddle-am").about("Heddle's built-in master. Node managers start it");
    write_pages(&share.join("man/man8"), "8", &master)
}

/// One for the command, and one for each beneath it.
fn write_pages(folder: &Path, section: &str, command: &Command) -> anyhow::Result<()> {
    fs::create_dir_all(folder)?;
    Man::new(command.clone()).section(section).source(SOURCE).generate_to(folder)?;
    let mut shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    shown.try_for_each(|subcommand| write_pages(folder, section, subcommand))
}

fn write_completions(share: &Path, command: &Command) -> anyhow::Result<()> {
    for (shell, folder) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/site-functions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ] {
        fs::create_dir_all(share.join(folder))?;
        let file = share.join(folder).join(shell.file_name(command.get_name()));
        fs::write(file, heddle_client::cli::completions(shell, command.clone()))?;
    }
    Ok(())
}
