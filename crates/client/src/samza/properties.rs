//! Java's `.properties` format.

use std::{borrow::Cow, collections::BTreeMap, fmt::Write, str::Chars};

use encoding_rs::{UTF_8, WINDOWS_1252};

/// By key. Of two with the same key, the later counts.
pub type Properties = BTreeMap<String, Property>;

#[derive(Debug)]
pub struct Property {
    pub value: String,
    pub line: usize,
}

/// A line's number, and what is wrong with it.
type Mistake = (usize, &'static str);

/// Reads as Java does, except that spaces at the end of a value are dropped unless they are escaped.
pub fn parse(bytes: &[u8]) -> Result<Properties, Mistake> {
    // Files that have been joined have a byte-order mark each.
    let text = decode(bytes).replace("\r\n", "\n").replace("\n\u{feff}", "\n");
    let (mut lines, mut properties) = ((1..).zip(text.split(['\n', '\r'])).peekable(), Properties::new());
    while let Some((first, mut line)) = lines.next() {
        if line.contains('\0') {
            return Err((first, "this holds a NUL byte, and so is not text\nhint: save the file as UTF-8"));
        } else if is_blank_or_comment(line) {
            continue;
        }
        let (mut whole, mut last) = (String::new(), first);
        while ends_in_escape(line) {
            whole += line[..line.len() - 1].trim_start();
            (last, line) = lines.next().unwrap_or((last, ""));
        }
        whole += line.trim_start();
        if ends_in_escape(line.trim_end()) && lines.peek().is_some_and(|(_, next)| looks_continued(next)) {
            let problem = "a space follows the `\\`, so the value does not go on in the next line\n\
                           hint: remove the space or, to end the value with one, write \\u0020";
            return Err((last, problem));
        }
        let (key, value) = split(&whole);
        let unescape = |text| unescape(text).map_err(|problem| (first, problem));
        properties.insert(unescape(key)?, Property { value: unescape(value)?, line: first });
    }
    Ok(properties)
}

/// Writes ASCII, which means the same to readers of Latin-1 and of UTF-8.
pub fn write(properties: &Properties) -> String {
    let mut text = String::new();
    for (key, Property { value, .. }) in properties {
        key.chars().for_each(|c| escape(c, " =:#!".contains(c), &mut text));
        text.push('=');
        for (at, c) in value.char_indices() {
            escape(c, c == ' ' && (at == 0 || at + 1 == value.len()), &mut text);
        }
        text.push('\n');
    }
    text
}

/// As Java 9 and later read resource bundles: UTF-8, or else Latin-1.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }.decode(bytes).0
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| "#!".contains(first))
}

fn looks_continued(line: &str) -> bool {
    !is_blank_or_comment(line) && (line.starts_with(char::is_whitespace) || !line.contains('='))
}

fn ends_in_escape(text: &str) -> bool {
    text.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

/// The key and the value, still escaped.
fn split(line: &str) -> (&str, &str) {
    let ends_key =
        |&(at, c): &(usize, char)| (c.is_whitespace() || "=:".contains(c)) && !ends_in_escape(&line[..at]);
    let (key, rest) = line.split_at(line.char_indices().find(ends_key).map_or(line.len(), |(at, _)| at));
    let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest).trim_start();
    let trimmed = value.trim_end().len();
    let kept =
        if ends_in_escape(&value[..trimmed]) { value.ceil_char_boundary(trimmed + 1) } else { trimmed };
    (key, &value[..kept])
}

fn unescape(text: &str) -> Result<String, &'static str> {
    // Two `\u` may make one character.
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(c) = chars.next() {
        let c = match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                let problem = "`\\u` needs four hex digits after it\nhint: write `\\\\` for a backslash";
                units.push(code_unit(&mut chars).ok_or(problem)?);
                continue;
            }
            Some(escaped) => escaped,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| "a `\\u` gives half of a character, and the other half is missing")
}

fn code_unit(chars: &mut Chars<'_>) -> Option<u16> {
    (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))
}

fn escape(c: char, special: bool, text: &mut String) {
    match c {
        '\\' | '\t' | '\n' | '\r' => text.extend(c.escape_default()),
        '!'..='~' if special => text.extend(['\\', c]),
        ' '..='~' if !special => text.push(c),
        _ => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(text, "\\u{unit:04X}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(bytes: impl AsRef<[u8]>) -> Vec<(String, String)> {
        parse(bytes.as_ref()).unwrap().into_iter().map(|(key, property)| (key, property.value)).collect()
    }

    #[test]
    fn lines_mean_what_they_do_to_java_and_are_written_back_the_same() {
        for (text, key, value) in [
            ("a=b", "a", "b"),
            ("  a : b", "a", "b"),
            ("a\tb c", "a", "b c"),
            ("a = = b", "a", "= b"),
            ("a", "a", ""),
            ("=b", "", "b"),
            ("# x\\\n! y\n\na=b # c", "a", "b # c"),
            ("a=1\na=2", "a", "2"),
            ("a=b,\\\n    c,\\\n#d", "a", "b,c,#d"),
            ("a=b \\\n\n", "a", "b"),
            ("a=b\\", "a", "b"),
            ("a=b\\\\\n", "a", "b\\"),
            ("\\#a\\ b\\:\\==\\ c\\ ", "#a b:=", " c "),
            ("a=\\t\\n\\r\\f\\q\\u0000", "a", "\t\n\r\x0cq\0"),
            ("\\u00e9=\\uD83D\\uDE00", "é", "😀"),
        ] {
            assert_eq!(pairs(text), [(key.into(), value.into())], "{text}");
            let written = write(&parse(text.as_bytes()).unwrap());
            assert!(written.is_ascii(), "{written}");
            assert_eq!(pairs(&written), pairs(text), "{written}");
        }
    }

    #[test]
    fn files_as_people_save_them_mean_the_same() {
        let clean = "a=café\nb=1,\\\n 2\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for variant in [
            format!("\u{feff}{clean}").into(),
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            clean.replace("é\n", "é \t\n").into(),
            clean.replace('=', "\u{a0}=\u{a0}").into(),
            clean.chars().map(|c| c as u8).collect(),
            utf16,
        ] {
            assert_eq!(pairs(&variant), pairs(clean), "{}", variant.escape_ascii());
        }
    }

    #[test]
    fn a_mistake_has_its_line() {
        for (text, line, expected) in [
            ("a=1,\\\r\n 2\r\nb=C:\\users", 3, "four hex digits"),
            ("a=\\uD83D", 1, "half of a character"),
            ("a=1,\\\n 2,\\ \n 3", 2, "a space follows the `\\`"),
            ("a\0=\0b\0", 1, "NUL byte"),
        ] {
            let (at, problem) = parse(text.as_bytes()).unwrap_err();
            assert!(at == line && problem.contains(expected), "{text}: {at}: {problem}");
        }
    }
}
