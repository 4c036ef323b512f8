//! The user's terminal. Changes to it last only as long as we need them.

use std::{env, io};

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::{Error, Terminal, TerminalSize};

/// A mode of the terminal on standard input. Dropping it brings back the one before.
pub struct Mode {
    before: Termios,
}

/// The terminal on standard input, for a remote one to be made like it.
pub fn describe() -> Result<Terminal, Error> {
    let problem = "-t needs a terminal, and standard input is not one\nhint: to pipe input, use -i alone";
    let size = size().map_err(|_| Error::InvalidJob(problem.into()))?;
    Ok(Terminal { size, kind: env::var("TERM").unwrap_or_default() })
}

pub fn size() -> io::Result<TerminalSize> {
    let size = tcgetwinsize(io::stdin())?;
    Ok(TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

impl Mode {
    /// What is typed is not shown.
    pub fn without_echo() -> io::Result<Self> {
        Self::enter(|mode| mode.local_modes.remove(LocalModes::ECHO))
    }

    /// Every byte passes as it is, both ways.
    pub fn raw() -> io::Result<Self> {
        Self::enter(Termios::make_raw)
    }

    /// The same, except that Ctrl-C still signals us.
    pub fn raw_with_signals() -> io::Result<Self> {
        Self::enter(|mode| {
            mode.make_raw();
            mode.local_modes.insert(LocalModes::ISIG);
        })
    }

    fn enter(change: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut mode = before.clone();
        change(&mut mode);
        tcsetattr(io::stdin(), OptionalActions::Now, &mode)?;
        Ok(Self { before })
    }
}

impl Drop for Mode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
    }
}
