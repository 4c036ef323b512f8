//! Reads an `each_line` file.

use std::{fs::File, io::Read, path::Path};

use encoding_rs::{Encoding, UTF_8};
use heddle_protocol::spec::{self, Invalid};

/// The lines that are not blank, each without the spaces around it and ending in a newline; and their count.
pub fn read_lines(path: &Path) -> Result<(Vec<u8>, u32), Invalid> {
    let invalid = |problem: String| Invalid::new("each_line", format!("names {}, {problem}", path.display()));
    let mut raw = Vec::new();
    File::open(path)
        .and_then(|file| file.take(spec::INPUTS_LIMIT.0 + 1).read_to_end(&mut raw))
        .map_err(|cause| invalid(format!("which cannot be read: {cause}")))?;
    if raw.len() as u64 > spec::INPUTS_LIMIT.0 {
        return Err(invalid(format!("which is larger than the limit of {}", spec::INPUTS_LIMIT)));
    }
    tidy(raw).map_err(invalid)
}

/// The same for a file's content. An error is a clause about the file.
pub fn tidy(mut raw: Vec<u8>) -> Result<(Vec<u8>, u32), String> {
    // Any other bytes pass as they are: file names need not be UTF-8.
    if Encoding::for_bom(&raw).is_some_and(|(encoding, _)| encoding != UTF_8) {
        let (text, _, is_malformed) = UTF_8.decode(&raw);
        if is_malformed {
            return Err("which begins as UTF-16, and is not\nhint: save it as UTF-8".into());
        }
        raw = text.into_owned().into_bytes();
    }
    let (mut lines, mut count) = (Vec::with_capacity(raw.len() + 1), 0);
    for (number, line) in (1..).zip(raw.split(|&byte| byte == b'\n')) {
        // Files that have been joined have one each.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        for line in line.split(|&byte| byte == b'\r').filter(|line| !line.trim_ascii().is_empty()) {
            // Tabs stay, since they may mark empty columns.
            let start = line.iter().take_while(|&&byte| byte == b' ').count();
            let line = &line[start..line.len() - line.iter().rev().take_while(|&&byte| byte == b' ').count()];
            spec::check_string("", line).map_err(|bad| format!("whose line {number} {}", bad.problem))?;
            lines.extend_from_slice(line);
            lines.push(b'\n');
            count += 1;
        }
    }
    match count {
        0 => Err("which has no lines".into()),
        1..=spec::TASK_LIMIT => Ok((lines, count)),
        _ => Err(format!("which has more lines than the limit of {}", spec::TASK_LIMIT)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(content: &[u8]) -> Result<(Vec<u8>, u32), Invalid> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        read_lines(file.path())
    }

    #[test]
    fn input_lists_as_people_save_them_mean_the_same() {
        let utf16: Vec<u8> = "\u{feff}a b\r\né\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts =
            ["a b\né", "a b\r\né\r\n", "a b\ré\r", "\u{feff}a b\n\u{feff}é\n", "\n a b  \n\t\n\né\n\n"];
        for content in texts.map(str::as_bytes).into_iter().chain([&*utf16]) {
            assert_eq!(lines_of(content).unwrap(), ("a b\né\n".into(), 2), "{}", content.escape_ascii());
        }
    }

    #[test]
    fn other_bytes_pass_or_are_refused_by_line() {
        assert_eq!(lines_of(b"\xff\t\n").unwrap().0, b"\xff\t\n");
        assert_eq!(lines_of(b"\xef\xbb\xbfcaf\xe9").unwrap().0, b"caf\xe9\n");
        assert!(lines_of(b"\xff\xfea\0\0\xd8").unwrap_err().problem.contains("UTF-16"));
        assert!(lines_of(b"a\n\nb\0c\n").unwrap_err().problem.contains("line 3 holds a NUL byte"));
        assert!(lines_of(b"\n \n").unwrap_err().problem.contains("has no lines"));
    }
}
