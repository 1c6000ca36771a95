//! Durations as people type and read them.

use std::time::Duration;

use distlock::{millis, secs};

/// With more, a sum can reach the limit of `Duration`, where `humantime` panics.
const MAX_DIGITS: usize = 11;

/// Reads `500ms`, `1.5m`, `1h 30m` and the like, in either case.
pub fn parse(text: &str) -> Result<Duration, String> {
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
            humantime::DurationError::UnknownUnit { unit, .. } if unit.is_empty() => {
                format!("it needs a unit, as in {text}s or {text}m")
            }
            error => format!("{error}; write it like 500ms, 90s, 5m or 1d"),
        })
    }
}

/// Writes `duration` in at most two units, such as `1h 5m`.
pub fn show(duration: Duration) -> String {
    let rounded = match duration.as_secs() {
        0 => millis(duration.subsec_millis().into()),
        seconds => secs(seconds),
    };
    let exact = humantime::format_duration(rounded).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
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
            assert_eq!(parse(text), Ok(secs(seconds)), "{text:?}");
        }
        assert_eq!(parse("500MS"), Ok(millis(500)));
    }

    #[test]
    fn what_is_unclear_gets_its_cause() {
        for (text, cause) in [
            ("5", "needs a unit"),
            ("1.5", "needs a unit"),
            ("5M", "minutes or months"),
            ("-5s", "negative"),
            ("", "empty"),
            ("99999999999999999999d", "digits"),
            ("18446744073709551615s 1000ms", "digits"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }

    #[test]
    fn two_units_are_shown() {
        assert_eq!(show(Duration::from_micros(250_900)), "250ms");
        assert_eq!(show(millis(29_900)), "29s");
        assert_eq!(show(secs(3907)), "1h 5m");
    }
}
