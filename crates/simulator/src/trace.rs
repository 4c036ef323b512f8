//! A line for each step of a run.

use std::fmt;

use heddle_protocol::{ContainerId, Time};

/// Takes the lines, if anyone wants them.
pub struct Trace<'a>(Option<&'a mut dyn FnMut(&str)>);

impl<'a> Trace<'a> {
    pub fn new(sink: Option<&'a mut dyn FnMut(&str)>) -> Self {
        Self(sink)
    }

    pub fn write(&mut self, now: Time, line: fmt::Arguments<'_>) {
        if let Some(sink) = &mut self.0 {
            let line = name_containers(&without_empty_fields(line.to_string()));
            sink(&format!("{:4}.{:06} {line}", now.0 / 1_000_000, now.0 % 1_000_000));
        }
    }
}

/// Most fields of most messages say nothing.
fn without_empty_fields(mut line: String) -> String {
    for empty in [": []", ": {}", ": None", ": false", ": \"\"", ": 0"] {
        while let Some(at) = line.find(empty) {
            let (start, end) = (line[..at].rfind(' ').unwrap_or(0), at + empty.len());
            line.replace_range(start..end + usize::from(line[end..].starts_with(',')), "");
        }
    }
    line
}

/// Shows the numbers of containers as the programs do. Times are larger, and all else smaller.
fn name_containers(line: &str) -> String {
    let containers = ContainerId::first_of(1).0..ContainerId::first_of(1000).0;
    let words = line.split_inclusive(|letter: char| !letter.is_ascii_digit()).map(|word| {
        let digits = word.trim_end_matches(|letter: char| !letter.is_ascii_digit());
        match digits.parse().ok().filter(|number| containers.contains(number)) {
            Some(number) => format!("{}{}", ContainerId(number), &word[digits.len()..]),
            None => word.to_owned(),
        }
    });
    words.collect()
}
