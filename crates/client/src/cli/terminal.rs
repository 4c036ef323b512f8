//! Writing to the user. `println!` is not used, since it panics on a closed pipe.

use std::{
    fmt::Display,
    io::{self, BufWriter, Write},
};

use serde::Serialize;

pub fn print(line: impl Display) -> io::Result<()> {
    io::stdout().write_all(format!("{line}\n").as_bytes())
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut stdout, value)?;
    writeln!(stdout)?;
    stdout.flush()
}

/// Writes `kind: message` to standard error.
pub fn tell(kind: &str, message: &str) {
    let _ = io::stderr().write_all(format!("{kind}: {}\n", inert(message)).as_bytes());
}

/// Text that may be a user's, made unable to move the cursor or change colours. Newlines stay.
pub fn inert(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}
