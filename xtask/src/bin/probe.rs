//! The task that benchmarks run: `probe FILE exit|stay`. It appends its pid and the time to FILE.

use std::{env, fs::File, io, io::Write, process, thread, time::UNIX_EPOCH};

fn main() -> io::Result<()> {
    let began = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    let mut arguments = env::args_os().skip(1);
    let mut stamps = File::options().append(true).open(arguments.next().unwrap_or_default())?;
    stamps.write_all(format!("{} {began}\n", process::id()).as_bytes())?;
    if arguments.next().is_some_and(|mode| mode == "stay") {
        loop {
            thread::park();
        }
    }
    Ok(())
}
