//! Changes to the user's terminal, which last only as long as we need them.

use std::io;

use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};

/// A mode of the terminal on standard input. Dropping it brings back the one before.
pub struct Mode {
    before: Termios,
}

impl Mode {
    /// What is typed is not shown.
    pub fn without_echo() -> io::Result<Self> {
        Self::enter(|mode| mode.local_flags.remove(LocalFlags::ECHO))
    }

    fn enter(change: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut mode = before.clone();
        change(&mut mode);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &mode)?;
        Ok(Self { before })
    }
}

impl Drop for Mode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.before);
    }
}
