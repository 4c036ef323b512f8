//! Tells whether the machine has been restarted, which ends every process and makes their pids meaningless.
//!
//! A Docker container that is restarted keeps the kernel's id of the boot, and gets a new first process.

use std::{fs, io};

use rustix::process::Pid;

use crate::keeper::started_at;

const KERNEL_ID: &str = "/proc/sys/kernel/random/boot_id";

/// One run of a machine or of a container.
pub struct Boot {
    /// With its newline.
    kernel: String,
    /// When pid 1 started. Empty if `/proc` hides that. The number of a pid namespace would not do: it is used again.
    init: String,
}

impl Boot {
    pub fn current() -> io::Result<Self> {
        let init = started_at(Pid::INIT).map(|micros| micros.to_string()).unwrap_or_default();
        Ok(Self { kernel: fs::read_to_string(KERNEL_ID)?, init })
    }

    /// At most 57 bytes.
    pub fn name(&self) -> String {
        format!("{}{}", self.kernel, self.init)
    }

    /// Whether a name, which may be padded with zeroes, is of this boot. Up to 0.4.0 it was the kernel's id alone.
    pub fn is_named(&self, name: &[u8]) -> bool {
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        name.strip_prefix(self.kernel.as_bytes())
            .is_some_and(|init| init.is_empty() || self.init.is_empty() || init == self.init.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_first_process_is_a_new_boot_but_an_upgrade_is_not() {
        let boot = Boot { kernel: "a\n".into(), init: "70".into() };
        for (name, is_same) in [
            ("a\n70", true),
            ("a\n70\0\0", true),
            ("a\n", true),
            ("a\n\0\0", true),
            ("a\n7\0", false),
            ("a\n700", false),
            ("b\n70", false),
            ("", false),
        ] {
            assert_eq!(boot.is_named(name.as_bytes()), is_same, "{name:?}");
        }
    }
}
