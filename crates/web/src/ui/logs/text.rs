//! Makes any bytes into plain text, a piece at a time.

use std::mem;

/// An escape sequence that is longer than this was something else.
const LONGEST_SEQUENCE: u16 = 512;

/// Terminals' escape sequences are left out, other control characters become pictures of themselves, and what is
/// not UTF-8 becomes U+FFFD.
#[derive(Default)]
pub struct Cleaner {
    /// The start of a character whose rest is yet to come.
    unfinished: Vec<u8>,
    state: State,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    AfterReturn,
    AfterEscape,
    /// In `ESC [ …`, or `ESC ( …`.
    Sequence,
    /// In `ESC ] …`, for so many characters.
    Command(u16),
}

impl Cleaner {
    pub fn clean(&mut self, data: &[u8]) -> String {
        let bytes = [&mem::take(&mut self.unfinished), data].concat();
        let (mut text, mut chunks) = (String::with_capacity(bytes.len()), bytes.utf8_chunks().peekable());
        while let Some(chunk) = chunks.next() {
            text.extend(chunk.valid().chars().filter_map(|it| self.step(it)));
            match str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                    self.unfinished = chunk.invalid().into()
                }
                Err(_) => text.extend(self.step(char::REPLACEMENT_CHARACTER)),
            }
        }
        text
    }

    fn step(&mut self, it: char) -> Option<char> {
        let shown;
        (self.state, shown) = match (self.state, it) {
            (_, '\x1b') => (State::AfterEscape, None),
            (State::AfterReturn, '\n') => (State::Text, None),
            (_, '\n') => (State::Text, Some(it)),
            // A progress bar gets a line each time that it is drawn.
            (State::AfterReturn, '\r') => (State::AfterReturn, None),
            (_, '\r') => (State::AfterReturn, Some('\n')),
            (State::AfterEscape, '[' | ' '..='/') | (State::Sequence, ' '..='?') => (State::Sequence, None),
            (State::AfterEscape, ']') => (State::Command(0), None),
            (State::AfterEscape | State::Sequence, '0'..='~') | (State::Command(_), '\x07') => {
                (State::Text, None)
            }
            (State::Command(length @ ..LONGEST_SEQUENCE), _) => (State::Command(length + 1), None),
            (_, '\0'..='\x1f') if it != '\t' => (State::Text, char::from_u32(0x2400 + u32::from(it))),
            _ => (State::Text, Some(it)),
        };
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_become_the_same_text_wherever_they_are_split() {
        let cases: [(&[u8], &str); 6] = [
            ("é€\t😀\n".as_bytes(), "é€\t😀\n"),
            (b"a\xff\xe2\x82b", "a\u{fffd}\u{fffd}b"),
            (b"\x1b[1;31mred\x1b(B\x1b[m \x1b]0;title\x07\x1b]8;;url\x1b\\link", "red link"),
            (b"\x1b]never ended\nnext", "\nnext"),
            (b"1%\r2%\r\n", "1%\n2%\n"),
            (b"\0\x08", "␀␈"),
        ];
        for (bytes, expected) in cases {
            for at in 0..bytes.len() {
                let mut cleaner = Cleaner::default();
                assert_eq!(
                    cleaner.clean(&bytes[..at]) + &cleaner.clean(&bytes[at..]),
                    expected,
                    "split at {at}"
                );
            }
        }
    }
}
