//! What is run, beside whom, for how long, and what it should reach.

use std::fmt;
use std::time::Duration;

use distlock::{millis, secs};

use crate::metric::Metric;
use crate::servers::Topology;
use crate::subject::Subject;
use crate::workload::Workload;

/// Plans that are printed under one heading.
pub struct Section {
    pub name: &'static str,
    pub layout: Layout,
    pub plans: Vec<Plan>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Every figure of every subject, and then the targets.
    Full,
    /// A row for each plan, with the rates of distlock and the best peer.
    Rows,
    /// A row for each kind of lock, with distlock's rate on each topology.
    Matrix,
    /// A row for each plan and subject, with every figure and its target.
    List,
}

pub struct Plan {
    pub name: &'static str,
    /// Its row in a matrix, where all plans have the same name.
    pub kind: Option<&'static str>,
    pub workload: Workload,
    pub topology: Topology,
    pub subjects: &'static [Subject],
    pub targets: Vec<Target>,
    pub pace: Pace,
}

#[derive(Clone, Copy)]
pub struct Pace {
    /// The part of a turn that counts.
    pub window: Duration,
    pub rounds: u16,
}

/// distlock's `metric`, divided by that of `against`, should be as good as `bound`.
pub struct Target {
    pub metric: Metric,
    pub against: Against,
    pub bound: f64,
}

#[derive(Clone, Copy)]
pub enum Against {
    BestPeer,
    One(Subject),
    Nothing,
}

impl Section {
    /// The plans of a section of [`Layout::Rows`] have shorter turns, to keep the whole run short.
    pub fn rows(name: &'static str, plans: impl IntoIterator<Item = Plan>) -> Self {
        let plans = plans.into_iter().map(|plan| plan.pace(millis(400), 5));
        Self {
            name,
            layout: Layout::Rows,
            plans: plans.collect(),
        }
    }
}

impl From<Plan> for Section {
    fn from(plan: Plan) -> Self {
        Self {
            name: plan.name,
            layout: Layout::Full,
            plans: vec![plan],
        }
    }
}

impl Plan {
    /// Five rounds of one second, on one server.
    pub fn new(name: &'static str, workload: Workload, subjects: &'static [Subject]) -> Self {
        Self {
            name,
            kind: None,
            workload,
            topology: Topology::Single,
            subjects,
            targets: Vec::new(),
            pace: Pace {
                window: secs(1),
                rounds: 5,
            },
        }
    }

    pub fn on(self, topology: Topology) -> Self {
        Self { topology, ..self }
    }

    pub fn pace(self, window: Duration, rounds: u16) -> Self {
        let pace = Pace { window, rounds };
        Self { pace, ..self }
    }

    pub fn target(mut self, metric: Metric, against: Against, bound: f64) -> Self {
        self.targets.push(Target {
            metric,
            against,
            bound,
        });
        self
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Some(kind) => write!(f, "{} ({kind}, {})", self.name, self.topology.name()),
            None => f.write_str(self.name),
        }
    }
}

impl Pace {
    pub fn quick(self) -> Self {
        Self {
            window: self.window / 10,
            rounds: 1,
        }
    }
}
