//! The medians and ratios of a plan's rounds. This is what `--json` prints.

use serde::Serialize;

use crate::metric::{Metric, Sample, value};
use crate::plan::{Against, Plan, Target};
use crate::servers::Topology;
use crate::subject::Subject;

/// Each subject's sample of each round.
pub type Rounds = Vec<(Subject, Vec<Sample>)>;

#[derive(Serialize)]
pub struct Report {
    pub workload: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<&'static str>,
    pub topology: Topology,
    pub subjects: Vec<Row>,
    pub targets: Vec<Comparison>,
}

#[derive(Serialize)]
pub struct Row {
    pub subject: Subject,
    pub figures: Vec<Figure>,
    /// How many times better distlock's first figure is than the best peer's, round by round.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lead: Option<Spread>,
}

#[derive(Serialize)]
pub struct Figure {
    pub metric: &'static str,
    #[serde(flatten)]
    pub spread: Spread,
}

#[derive(Serialize)]
pub struct Comparison {
    pub subject: Subject,
    pub metric: &'static str,
    /// What the figure is divided by, round by round.
    pub against: Option<&'static str>,
    #[serde(flatten)]
    pub spread: Spread,
    pub target: f64,
    pub met: bool,
}

#[derive(Serialize, Clone, Copy)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = Option<f64>>) -> Option<Self> {
        let mut values: Vec<f64> = values.collect::<Option<_>>()?;
        values.sort_by(f64::total_cmp);
        Some(Self {
            min: *values.first()?,
            max: *values.last()?,
            median: values[values.len() / 2],
        })
    }

    fn inverse(self) -> Self {
        Self {
            median: self.median.recip(),
            min: self.max.recip(),
            max: self.min.recip(),
        }
    }
}

impl Report {
    pub fn new(plan: &Plan, rounds: &Rounds) -> Self {
        let ours = rounds.iter().filter(|(subject, _)| subject.is_distlock());
        let compare_all = |target| {
            ours.clone()
                .filter_map(move |(subject, samples)| compare(target, *subject, samples, rounds))
        };
        let row = |(subject, samples): &(Subject, Vec<Sample>)| Row::new(*subject, samples, rounds);
        Self {
            workload: plan.name,
            kind: plan.kind,
            topology: plan.topology,
            subjects: rounds.iter().map(row).collect(),
            targets: plan.targets.iter().flat_map(compare_all).collect(),
        }
    }

    /// The rows of distlock's drivers.
    pub fn ours(&self) -> impl Iterator<Item = &Row> {
        self.subjects.iter().filter(|row| row.subject.is_distlock())
    }
}

impl Row {
    fn new(subject: Subject, samples: &[Sample], rounds: &Rounds) -> Self {
        let metrics = || samples.iter().take(1).flatten().map(|(metric, _)| *metric);
        let figure = |metric: Metric| {
            let spread = ratio(metric, Against::Nothing, samples, rounds)?;
            let metric = metric.label();
            Some(Figure { metric, spread })
        };
        let lead = |metric: Metric| {
            let ratio = ratio(metric, Against::BestPeer, samples, rounds)?;
            Some(if metric.more_is_better() {
                ratio
            } else {
                ratio.inverse()
            })
        };
        Self {
            subject,
            figures: metrics().filter_map(figure).collect(),
            lead: metrics()
                .next()
                .filter(|_| subject.is_distlock())
                .and_then(lead),
        }
    }

    /// The median of the first figure, which every workload has.
    pub fn headline(&self) -> f64 {
        self.figures[0].spread.median
    }
}

/// `None` if in some round there is no rival, or none that got anything done.
fn ratio(metric: Metric, against: Against, samples: &[Sample], rounds: &Rounds) -> Option<Spread> {
    let best = |round: usize, is_rival: &dyn Fn(Subject) -> bool| {
        let rivals = rounds.iter().filter(|(subject, _)| is_rival(*subject));
        let values = rivals.filter_map(|(_, samples)| value(samples.get(round)?, metric));
        values.reduce(if metric.more_is_better() {
            f64::max
        } else {
            f64::min
        })
    };
    let ratio = |(round, sample)| {
        let divisor = match against {
            Against::BestPeer => best(round, &Subject::is_peer)?,
            Against::One(rival) => best(round, &|subject| subject == rival)?,
            Against::Nothing => 1.0,
        };
        (divisor > 0.0).then_some(value(sample, metric)? / divisor)
    };
    Spread::of(samples.iter().enumerate().map(ratio))
}

fn compare(
    target: &Target,
    subject: Subject,
    samples: &[Sample],
    rounds: &Rounds,
) -> Option<Comparison> {
    let metric = target.metric;
    let spread = ratio(metric, target.against, samples, rounds)?;
    Some(Comparison {
        subject,
        metric: metric.label(),
        against: match target.against {
            Against::BestPeer => Some("the best peer"),
            Against::One(rival) => Some(rival.name()),
            Against::Nothing => None,
        },
        met: match metric {
            // A loss or a failure in any round is a miss.
            Metric::Lost | Metric::FailedCalls => spread.max <= target.bound,
            _ if metric.more_is_better() => spread.median >= target.bound,
            _ => spread.median <= target.bound,
        },
        spread,
        target: target.bound,
    })
}
