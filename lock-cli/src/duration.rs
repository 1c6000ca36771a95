//! Durations as people read them.

use std::time::Duration;

use distlock::{millis, secs};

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
    fn two_units_are_shown() {
        assert_eq!(show(Duration::from_micros(250_900)), "250ms");
        assert_eq!(show(millis(29_900)), "29s");
        assert_eq!(show(secs(3907)), "1h 5m");
    }
}
