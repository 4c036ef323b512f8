//! Writing to the user. `println!` is not used, since it panics on a closed pipe.

use std::{
    fmt::Display,
    fs::{File, Permissions},
    io::{self, BufWriter, Write},
    os::{fd::AsFd, unix::fs::PermissionsExt},
};

use serde::Serialize;

use crate::Output;

/// Writes a line to standard output.
pub fn print(line: impl Display) -> io::Result<()> {
    io::stdout().write_all(format!("{line}\n").as_bytes())
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut stdout, value)?;
    writeln!(stdout)?;
    stdout.flush()
}

/// Prints what nobody else should read. A shell makes the file for `>` readable by all.
pub fn print_private(text: &str) -> io::Result<()> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if stdout.metadata()?.is_file()
        && let Err(cause) = stdout.set_permissions(Permissions::from_mode(0o600))
    {
        tell("warning", &format!("cannot make the output file private: {cause}"));
    }
    print(text)
}

/// Passes on a task's bytes at once, and as they are.
pub fn write_to(output: Output, bytes: &[u8]) -> io::Result<()> {
    match output {
        Output::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Output::Stderr => io::stderr().write_all(bytes),
    }
}

/// Writes `kind: message` to standard error.
pub fn tell(kind: &str, message: &str) {
    let _ = io::stderr().write_all(format!("{kind}: {}\n", inert(message)).as_bytes());
}

/// Text that may be a user's, made unable to move the cursor or change colours. Newlines stay.
pub fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' { inert.extend(c.escape_default()) } else { inert.push(c) }
    }
    inert
}
