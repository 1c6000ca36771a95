//! Whether something that is measured again and again stays flat.

use std::fmt;

/// With fewer readings, warming up would pass for growth.
const ENOUGH_READINGS: usize = 40;

#[derive(Debug, Clone, Default)]
pub struct Gauge(Vec<usize>);

impl Gauge {
    pub fn add(&mut self, reading: usize) {
        self.0.push(reading);
    }

    /// The medians of the second quarter and of the last.
    fn early_and_late(&self) -> [usize; 2] {
        [1, 3].map(|quarter| {
            let length = self.0.len();
            let mut readings = self.0[length * quarter / 4..length * (quarter + 1) / 4].to_vec();
            readings.sort_unstable();
            readings.get(readings.len() / 2).copied().unwrap_or(0)
        })
    }

    /// Whether it has grown by more than a tenth, plus `noise`.
    pub fn has_grown(&self, noise: usize) -> bool {
        let [early, late] = self.early_and_late();
        self.0.len() >= ENOUGH_READINGS && late > early + early / 10 + noise
    }
}

impl fmt::Display for Gauge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [early, late] = self.early_and_late();
        write!(f, "{early} → {late}")
    }
}
