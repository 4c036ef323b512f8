//! Bounds the memory that opening a zip takes.
//!
//! The zip crate reserves room for as many entries as the archive claims, and then reads them all,
//! before we can count any.

use std::{
    cell::Cell,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
};

use heddle_protocol::units::Size;

use super::tree::ENTRY_LIMIT;

/// Room for the names of the most entries that are allowed.
pub const DIRECTORY_LIMIT: u64 = 256 << 20;
/// Only the zip64 end record can claim more than 65,535 entries.
const END_RECORD: &[u8] = b"PK\x06\x06";
const COUNT_OFFSETS: [u64; 2] = [24, 32];

pub struct Guarded<'a> {
    pub file: File,
    /// How much more may be read of the directory. None once the archive is open.
    pub allowance: &'a Cell<Option<u64>>,
}

impl Read for Guarded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(allowance) = self.allowance.get() else { return self.file.read(buffer) };
        let (start, length) = (self.file.stream_position()?, self.file.read(buffer)?);
        let left = allowance.checked_sub(length as u64).ok_or_else(|| {
            io::Error::other(format!("its directory is over the limit of {}", Size(DIRECTORY_LIMIT)))
        })?;
        self.allowance.set(Some(left));
        // A little more than was asked for, in case a record's mark is cut in two.
        let mut seen = vec![0; length + END_RECORD.len()];
        self.file.read_at(&mut seen, start).map(|length| seen.truncate(length))?;
        let mut records =
            (start..).zip(seen.windows(END_RECORD.len())).filter(|(_, mark)| *mark == END_RECORD);
        records.try_for_each(|(at, _)| self.check_record(at)).map(|()| length)
    }
}

impl Guarded<'_> {
    fn check_record(&self, at: u64) -> io::Result<()> {
        for offset in COUNT_OFFSETS {
            let mut count = [0; 8];
            // A count that is larger than the file is ignored by the crate, and is what chance would give.
            if self.file.read_exact_at(&mut count, at + offset).is_ok()
                && (ENTRY_LIMIT + 1..=self.file.metadata()?.len()).contains(&u64::from_le_bytes(count))
            {
                return Err(io::Error::other(format!("it has more than the limit of {ENTRY_LIMIT} entries")));
            }
        }
        Ok(())
    }
}

impl Seek for Guarded<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_of_too_many_entries_is_refused_however_it_is_read() {
        for (count, piece, refused) in
            [(ENTRY_LIMIT, 4096, false), (ENTRY_LIMIT + 1, 4096, true), (ENTRY_LIMIT + 1, 3, true)]
        {
            let file = tempfile::tempfile().unwrap();
            file.set_len(2 * ENTRY_LIMIT).unwrap();
            file.write_all_at(&[END_RECORD, &[0; 28], &count.to_le_bytes()].concat(), 10).unwrap();
            let allowance = Cell::new(Some(DIRECTORY_LIMIT));
            let mut guarded = Guarded { file, allowance: &allowance };
            assert_eq!(
                (0..20).any(|_| guarded.read(&mut vec![0; piece]).is_err()),
                refused,
                "{count} by {piece}"
            );
        }
    }
}
