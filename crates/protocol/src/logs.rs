//! Which logs a request means, and which parts of them.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use crate::wire::{NodeLogRequest, node_log_request::Source};

impl NodeLogRequest {
    /// Whether it asks for this output of a container. A master's container has no task.
    pub fn wants(&self, task: Option<u32>, container: u64, output: i32) -> bool {
        let from_source = match self.source {
            None => task.is_some(),
            Some(Source::Task(wanted)) => task == Some(wanted),
            Some(Source::Master(_)) => task.is_none(),
        };
        let in_range = (self.first_container..=self.last_container).contains(&container);
        from_source && in_range && self.outputs.contains(&output)
    }
}

/// Where the last `lines` lines start in a part of a file, unless that is at the part's start. It blocks.
///
/// Output with few newlines is cut all the same: at 1 MiB, and 4 KiB more for each line.
pub fn start_of_tail(file: &File, part: Range<u64>, lines: u32) -> io::Result<Option<u64>> {
    const BLOCK: u64 = 64 << 10;
    let earliest = part.end.saturating_sub((1 << 20) + (u64::from(lines) << 12)).max(part.start);
    let (mut start, mut wanted, mut block) = (part.end, lines, Vec::new());
    while wanted > 0 && start > earliest {
        let from = start.saturating_sub(BLOCK).max(earliest);
        block.resize((start - from) as usize, 0);
        file.read_exact_at(&mut block, from)?;
        for &byte in block.iter().rev() {
            // A newline at the very end starts no line.
            wanted -= u32::from(byte == b'\n' && start < part.end);
            if wanted == 0 {
                break;
            }
            start -= 1;
        }
    }
    Ok((start > part.start).then_some(start))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_tail_is_whole_lines_unless_they_are_huge() {
        let (many, huge) = ("123456789\n".repeat(20_000), "x".repeat(2 << 20));
        for (text, first, lines, expected) in [
            ("a\nb\nc\n", 0, 2, Some(2)),
            ("a\nb\nc", 0, 1, Some(4)),
            ("a\n\n\n", 0, 1, Some(3)),
            ("a\nb\n", 0, 0, Some(4)),
            ("a\nb\n", 0, 2, None),
            ("a\nb\nc\n", 2, 2, None),
            ("", 0, 0, None),
            (&many, 0, 15_000, Some(50_000)),
            (&huge, 0, 1, Some((1 << 20) - 4096)),
        ] {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            let start = start_of_tail(&file, first..text.len() as u64, lines).unwrap();
            assert_eq!(start, expected, "{lines} of {text:.20?}");
        }
    }
}
