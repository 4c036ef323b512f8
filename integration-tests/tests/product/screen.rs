//! `heddle` on a real terminal, with the test at the keyboard.

use std::{
    fs::File,
    io::{Read, Write},
    num::NonZero,
    os::fd::OwnedFd,
    process::{Child, Command},
};

use integration_tests::{Cluster, eventually, until};
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt},
    sys::termios::{LocalFlags, Termios, tcgetattr},
};
use rustix::termios::{Winsize, tcsetwinsize};

pub struct Screen {
    heddle: Child,
    master: PtyMaster,
    /// Kept open, so that its mode outlasts `heddle`.
    slave: OwnedFd,
    first_mode: Termios,
    shown: Vec<u8>,
    /// What that has left on the screen.
    emulator: vt100::Parser,
}

impl Screen {
    /// The terminal has 24 rows of 80 columns.
    pub fn start(cluster: &Cluster, arguments: &[&str]) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let slave =
            nix::fcntl::open(&*ptsname_r(&master).unwrap(), flags, nix::sys::stat::Mode::empty()).unwrap();
        tcsetwinsize(&master, size(24, 80)).unwrap();
        let (first_mode, plain) = (tcgetattr(&slave).unwrap(), cluster.command("heddle"));
        // Keys and resizes signal only the processes that the terminal controls.
        let mut command = Command::new("setsid");
        command.arg("--ctty").arg(plain.get_program()).args(arguments).current_dir(cluster.path(""));
        command.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let stream = || File::from(slave.try_clone().unwrap());
        command.env("TERM", "vt220").stdin(stream()).stdout(stream()).stderr(stream());
        let emulator = vt100::Parser::new(non_zero(24), non_zero(80), 0);
        Self { heddle: command.spawn().unwrap(), master, slave, first_mode, shown: Vec::new(), emulator }
    }

    pub fn pid(&self) -> i32 {
        self.heddle.id().cast_signed()
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.emulator.screen_mut().set_size(non_zero(rows), non_zero(columns));
        tcsetwinsize(&self.master, size(rows, columns)).unwrap();
    }

    /// All that has been shown so far.
    pub fn text(&mut self) -> String {
        let seen = self.shown.len();
        // It ends with an error when nothing more is ready.
        let _ = self.master.read_to_end(&mut self.shown);
        self.emulator.process(&self.shown[seen..]);
        String::from_utf8_lossy(&self.shown).into_owned()
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        until(&format!("the terminal to show {text:?}"), || self.text().contains(text));
    }

    /// What is on the screen now, for a program that draws.
    pub fn now(&mut self) -> String {
        self.text();
        self.emulator.screen().contents()
    }

    #[track_caller]
    pub fn expect_now(&mut self, text: &str) {
        until(&format!("the screen to hold {text:?}"), || self.now().contains(text));
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.slave).unwrap().local_flags.intersects(LocalFlags::ICANON | LocalFlags::ECHO)
    }

    /// Gives the exit code. The terminal must be as it was at first.
    #[track_caller]
    pub fn finish(&mut self) -> i32 {
        let status = eventually("heddle to end", || {
            self.text();
            self.heddle.try_wait().unwrap()
        });
        assert_eq!(tcgetattr(&self.slave).unwrap(), self.first_mode, "the terminal was not restored");
        status.code().unwrap()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.heddle.kill().and_then(|()| self.heddle.wait());
        if std::thread::panicking() {
            eprintln!("--- terminal\n{:?}\n--- its screen\n{}", self.text(), self.now());
        }
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

fn non_zero(count: u16) -> NonZero<u16> {
    NonZero::new(count).unwrap()
}
