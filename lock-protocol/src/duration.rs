//! Durations as people type them, in a URL or on a command line.

use std::time::Duration;

use humantime::DurationError;

/// With more, a sum can reach the limit of `Duration`, where `humantime` panics.
const MAX_DIGITS: usize = 11;
const EXAMPLES: &str = "write it like 500ms, 90s, 5m or 1d";

/// Reads `0`, `500ms`, `1.5m`, `1h 30m` and the like, in either case.
///
/// The error says what is wrong. It never quotes `text`, which may have run into a URL's password.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let mut units = text.split(|c: char| !c.is_alphabetic());
    if text.starts_with('-') {
        Err("a duration cannot be negative".into())
    } else if text.matches(|c: char| c.is_ascii_digit()).count() > MAX_DIGITS {
        Err(format!("a duration takes up to {MAX_DIGITS} digits"))
    } else if units.any(|unit| unit == "M") {
        Err("`M` could be minutes or months; write `m` for minutes, or `d` for days".into())
    } else {
        humantime::parse_duration(&text.to_lowercase()).map_err(|error| match error {
            DurationError::UnknownUnit { unit, .. } if unit.is_empty() => {
                format!("it needs a unit; {EXAMPLES}")
            }
            DurationError::UnknownUnit { .. } => format!("its unit is unknown; {EXAMPLES}"),
            error => format!("{error}; {EXAMPLES}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use lock_core::{millis, secs};

    use super::*;

    #[test]
    fn what_people_type_is_understood() {
        for (text, seconds) in [
            ("0", 0),
            ("5s", 5),
            (" 5S\n", 5),
            ("1.5m", 90),
            ("2 Min", 120),
            ("1h30m", 5400),
            ("1d", 86_400),
        ] {
            assert_eq!(parse_duration(text), Ok(secs(seconds)), "{text:?}");
        }
        assert_eq!(parse_duration("500MS"), Ok(millis(500)));
    }

    #[test]
    fn what_is_unclear_gets_its_cause() {
        for (text, cause) in [
            ("5", "needs a unit"),
            ("1.5", "needs a unit"),
            ("5x", "unit is unknown"),
            ("5M", "minutes or months"),
            ("-5s", "negative"),
            ("", "empty"),
            ("99999999999999999999d", "digits"),
            ("18446744073709551615s 1000ms", "digits"),
        ] {
            let error = parse_duration(text).unwrap_err();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
