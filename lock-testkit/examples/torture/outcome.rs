//! What a run came to.

use std::fmt;
use std::time::Duration;

use lock_testkit::history::{Promise, Violation};

use crate::gauge::Gauge;
use crate::options::Topology;

const VIOLATIONS_SHOWN: usize = 5;

pub struct Outcome {
    pub topology: Topology,
    pub storm: Duration,
    /// The locks that were acquired while the faults went on.
    pub operations: usize,
    pub faults: usize,
    /// Each with what it counts, and by how much it may differ by chance.
    pub gauges: Vec<(String, Gauge, usize)>,
    pub violations: Vec<Violation>,
}

impl Outcome {
    pub fn is_control(&self) -> bool {
        self.topology == Topology::Control
    }

    fn double_holds(&self) -> impl Iterator<Item = &Violation> {
        let violations = self.violations.iter();
        violations.filter(|violation| violation.promise == Promise::Exclusion)
    }

    /// Why the run fails, if it does.
    pub fn flaws(&self) -> Vec<String> {
        if self.is_control() {
            let is_caught = self.double_holds().next().is_some();
            return Vec::from_iter((!is_caught).then(|| "SET NX was not caught".into()));
        }
        let violations = self.violations.iter().take(VIOLATIONS_SHOWN);
        let mut flaws: Vec<String> = violations.map(ToString::to_string).collect();
        if self.faults == 0 || 2 * (self.operations as u64) < self.storm.as_secs() {
            flaws.push("too little happened: it takes a fault, and an operation every 2 s".into());
        }
        let grown = self
            .gauges
            .iter()
            .filter(|(_, gauge, noise)| gauge.has_grown(*noise));
        flaws.extend(grown.map(|(what, gauge, _)| format!("growth: {gauge} {what}")));
        flaws
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, operations, faults) = (self.topology.name(), self.operations, self.faults);
        write!(f, "{name}: {operations} operations, {faults} faults, ")?;
        if self.is_control() {
            write!(
                f,
                "SET NX had two holders {} times",
                self.double_holds().count()
            )?;
            self.double_holds()
                .take(1)
                .try_for_each(|first| write!(f, ", as expected. The first time, {first}"))?;
        } else {
            write!(f, "{} violations", self.violations.len())?;
            self.gauges
                .iter()
                .try_for_each(|(what, gauge, _)| write!(f, "; {gauge} {what}"))?;
        }
        self.flaws()
            .iter()
            .try_for_each(|flaw| write!(f, "\n{name}: {flaw}"))
    }
}
