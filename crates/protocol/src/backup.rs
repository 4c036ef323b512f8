//! What every version of a backup file has in common: a first line that names its format, and at its end
//! the SHA-256 of all before, in hex. So a client can check a backup that it could not read.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Take},
};

use crate::packages::Hasher;

/// How the first line begins. A version number follows.
pub const SIGNATURE: &str = "heddle-backup ";
const CHECKSUM_BYTES: u64 = 64;

/// A file that is not a whole backup.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Flaw {
    #[error("it is not a backup of Heddle\nhint: `heddle backup FILE` makes one")]
    Foreign,
    #[error(
        "it is damaged or cut short: its content does not match its checksum\nhint: use another copy of it"
    )]
    Damaged,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads a file through, and checks it. Gives its first line, and what lies between that and the checksum.
pub fn open(mut file: &File) -> Result<(String, Take<BufReader<&File>>), Flaw> {
    let mut line = Vec::new();
    file.rewind()?;
    BufReader::new(file.take(64)).read_until(b'\n', &mut line)?;
    if !line.starts_with(SIGNATURE.as_bytes()) {
        return Err(Flaw::Foreign);
    }
    let start = line.len() as u64;
    let length = file.metadata()?.len().checked_sub(start + CHECKSUM_BYTES).ok_or(Flaw::Damaged)?;

    file.rewind()?;
    let (digest, mut checksum) = (Hasher::digest_of(file.take(start + length))?, Vec::new());
    file.take(CHECKSUM_BYTES).read_to_end(&mut checksum)?;
    if digest.as_bytes() != checksum {
        return Err(Flaw::Damaged);
    }
    file.seek(io::SeekFrom::Start(start))?;
    Ok((String::from_utf8_lossy(&line).trim_end().to_owned(), BufReader::new(file).take(length)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn read(bytes: &[u8]) -> Result<(String, String), Flaw> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        let (format, content) = open(&file)?;
        Ok((format, io::read_to_string(content)?))
    }

    #[test]
    fn any_changed_missing_or_added_byte_is_noticed() {
        let mut whole = b"heddle-backup 7\ncontent".to_vec();
        whole.extend(Hasher::digest_of(&*whole).unwrap().bytes());
        assert_eq!(read(&whole).unwrap(), ("heddle-backup 7".into(), "content".into()));
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for flawed in [&changed, &whole[..at], &[&whole[..], &whole[at..]].concat()] {
                assert!(matches!(read(flawed), Err(Flaw::Foreign | Flaw::Damaged)), "at {at}");
            }
        }
    }
}
