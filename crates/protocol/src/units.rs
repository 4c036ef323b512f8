//! Sizes, CPU counts and durations as people write them. Flags and files share these rules.

use std::{fmt, str::FromStr, time::Duration};

/// A number of bytes. Every unit is a power of 1024, however it is spelled: `512m`, `512 MB` and
/// `512MiB` are the same size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// Thousandths of a CPU, written as a decimal number of CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpus(pub u64);

/// A quantity that could not be read, with how to write it.
#[derive(Debug, thiserror::Error)]
#[error("`{}` {problem}", .text.escape_debug())]
pub struct BadQuantity {
    text: String,
    problem: &'static str,
}

/// "1 task", "2 tasks", "0.5 CPUs".
pub fn plural(count: impl fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

impl Size {
    /// So many mebibytes.
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }
}

impl FromStr for Size {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let bad = |problem| BadQuantity { text: text.to_owned(), problem };
        let malformed = || bad("is not a size; write it like 512MiB or 1.5GiB");
        let number = text.trim().trim_end_matches(char::is_alphabetic);
        let unit = text.trim()[number.len()..].to_ascii_lowercase();
        let number = decimal(number).ok_or_else(malformed)?;
        let power = match unit.trim_end_matches('b').trim_end_matches('i') {
            "" if unit.is_empty() => return Err(bad("needs a unit, such as MiB or GiB")),
            "" if unit == "b" => 0,
            prefix => {
                1 + ["k", "m", "g", "t", "p"].iter().position(|p| *p == prefix).ok_or_else(malformed)?
            }
        };
        let bytes = number * (1u64 << (10 * power)) as f64;
        if bytes > (1u64 << 60) as f64 { Err(bad("is too large")) } else { Ok(Self(bytes as u64)) }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.checked_ilog(1024).unwrap_or(0) as usize).min(UNITS.len() - 1);
        let number = self.0 as f64 / (1u64 << (10 * power)) as f64;
        write!(f, "{}{}", (number * 100.0).floor() / 100.0, UNITS[power])
    }
}

impl FromStr for Cpus {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let bad = |problem| BadQuantity { text: text.to_owned(), problem };
        match decimal(text).ok_or_else(|| bad("is not a number of CPUs; write it like 2 or 0.5"))? {
            cpus if cpus > 1e9 => Err(bad("is too large")),
            cpus if cpus > 0.0 && cpus < 0.001 => Err(bad("is below the smallest share, 0.001")),
            cpus => Ok(Self((cpus * 1000.0).round() as u64)),
        }
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0 as f64 / 1000.0)
    }
}

/// Reads a duration such as `100ms`, `90s`, `1h 30m` or `2 days`.
pub fn parse_duration(text: &str) -> Result<Duration, BadQuantity> {
    let bad = |problem| BadQuantity { text: text.to_owned(), problem };
    match decimal(text) {
        Some(0.0) => return Ok(Duration::ZERO),
        Some(_) => return Err(bad("needs a unit, such as ms, s, m or h")),
        None => {}
    }
    let parse = || {
        let span: jiff::Span = text.trim().to_ascii_lowercase().parse().ok()?;
        span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    parse().ok_or_else(|| bad("is not a duration; write it like 100ms, 90s or 1h 30m"))
}

/// Writes a duration so that [`parse_duration`] reads it back.
pub fn format_duration(duration: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX))
}

fn decimal(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_mean_what_their_writers_mean() {
        for (text, mib) in [
            ("512m", 512),
            ("512 MB", 512),
            (" 512MiB ", 512),
            ("512Mi", 512),
            ("1.5G", 1536),
            ("2GiB", 2048),
            ("2048k", 2),
            ("1048576B", 1),
        ] {
            assert_eq!(text.parse::<Size>().unwrap(), Size::mib(mib), "{text}");
        }
    }

    #[test]
    fn bad_quantities_say_how_to_write_them() {
        let size = |text: &str| text.parse::<Size>().unwrap_err();
        let cpus = |text: &str| text.parse::<Cpus>().unwrap_err();
        let duration = |text: &str| parse_duration(text).unwrap_err();
        for (error, expected) in [
            (size("512"), "needs a unit"),
            (size("1,5G"), "like 512MiB"),
            (size("-1G"), "like 512MiB"),
            (size("5 lots"), "like 512MiB"),
            (size("5é"), "like 512MiB"),
            (size("99999P"), "too large"),
            (cpus("two"), "like 2 or 0.5"),
            (cpus("nan"), "like 2 or 0.5"),
            (cpus("0.0001"), "smallest share"),
            (duration("30"), "needs a unit"),
            (duration("-5s"), "like 100ms"),
            (duration("1 year"), "like 100ms"),
        ] {
            assert!(error.to_string().contains(expected), "{error}");
        }
    }

    #[test]
    fn durations_read_back() {
        for (text, millis) in
            [("0", 0), ("0s", 0), ("100ms", 100), ("1.5s", 1500), ("1h 30m", 5_400_000), ("1d", 86_400_000)]
        {
            let duration = parse_duration(text).unwrap();
            assert_eq!(duration, Duration::from_millis(millis), "{text}");
            assert_eq!(parse_duration(&format_duration(duration)).unwrap(), duration, "{text}");
        }
    }

    #[test]
    fn a_shown_size_is_never_more_than_there_is() {
        for (bytes, text) in [(0, "0B"), (1023, "1023B"), (3 << 29, "1.5GiB"), ((1 << 31) - 1, "1.99GiB")] {
            assert_eq!(Size(bytes).to_string(), text);
        }
    }
}
