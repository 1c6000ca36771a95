//! Reports as Markdown.

use std::iter::once;

use crate::plan::{Layout, Section};
use crate::report::{Comparison, Figure, Report, Row, Spread};

/// Rows of cells, of which the first is the head.
type Table = Vec<Vec<String>>;

pub fn section(section: &Section, reports: &[Report]) -> String {
    let body = match section.layout {
        Layout::Full => reports.iter().map(full).collect(),
        Layout::Rows => render(&rows(reports)),
        Layout::Matrix => render(&matrix(reports)),
        Layout::List => render(&list(reports)),
    };
    format!("### {}\n\n{body}", section.name)
}

/// A number with about three significant digits.
pub fn short(number: f64) -> String {
    let decimals = match number.fract() {
        0.0 => 0.0,
        _ => (2.0 - number.log10().floor()).clamp(0.0, 4.0),
    };
    format!("{:.*}", decimals as usize, number)
}

fn with_range(Spread { median, min, max }: Spread, unit: &str) -> String {
    match [median, min, max].map(short) {
        [median, min, max] if min == max => format!("{median}{unit}"),
        [median, min, max] => format!("{median}{unit} ({min} to {max})"),
    }
}

fn verdict(comparison: &Comparison) -> &'static str {
    if comparison.met { "met" } else { "missed" }
}

fn line(first: &str, rest: impl Iterator<Item = String>) -> Vec<String> {
    once(first.into()).chain(rest).collect()
}

fn full(report: &Report) -> String {
    let metrics = report.subjects.iter().take(1).flat_map(|row| &row.figures);
    let head = line("", metrics.map(|figure| figure.metric.into()));
    let row = |row: &Row| {
        let medians = row.figures.iter().map(|figure| short(figure.spread.median));
        line(row.subject.name(), medians)
    };
    let table = render(&once(head).chain(report.subjects.iter().map(row)).collect());
    let is_one_target =
        |a: &Comparison, b: &Comparison| (a.metric, a.against) == (b.metric, b.against);
    let targets: String = report.targets.chunk_by(is_one_target).map(target).collect();
    if targets.is_empty() {
        table
    } else {
        format!("{table}\n{targets}")
    }
}

/// One target, and how each driver did.
fn target(drivers: &[Comparison]) -> String {
    let Comparison {
        metric,
        against,
        target,
        ..
    } = &drivers[0];
    let (unit, rival) = against.map_or(("", String::new()), |rival| ("×", format!(" {rival}")));
    let outcome = |driver: &Comparison| {
        let (name, figure) = (driver.subject.driver(), with_range(driver.spread, unit));
        format!("{name} {figure}, {}", verdict(driver))
    };
    let outcomes: Vec<_> = drivers.iter().map(outcome).collect();
    format!(
        "- {metric}, target {target}{unit}{rival}: {}\n",
        outcomes.join("; ")
    )
}

fn rows(reports: &[Report]) -> Table {
    let drivers = || {
        reports
            .iter()
            .take(1)
            .flat_map(Report::ours)
            .map(|row| row.subject.driver())
    };
    let head = drivers()
        .map(String::from)
        .chain(once("best peer".into()))
        .chain(drivers().map(|driver| format!("{driver}/peer")));
    let row = |report: &Report| {
        let peers = report.subjects.iter().filter(|row| row.subject.is_peer());
        let best = peers.max_by(|a, b| a.headline().total_cmp(&b.headline()));
        let best = best.map(|row| format!("{}, {}", row.subject.name(), short(row.headline())));
        let lead = |row: &Row| {
            let lead = row
                .lead
                .map(|lead| with_range(lead, "×"))
                .unwrap_or_default();
            match report.targets.iter().find(|of| of.subject == row.subject) {
                Some(of) => format!("{lead}; {}× {}", of.target, verdict(of)),
                None => lead,
            }
        };
        let rates = report.ours().map(|row| short(row.headline()));
        line(
            report.workload,
            rates
                .chain([best.unwrap_or_default()])
                .chain(report.ours().map(lead)),
        )
    };
    once(line("cycles/s", head))
        .chain(reports.iter().map(row))
        .collect()
}

fn list(reports: &[Report]) -> Table {
    let first = reports.iter().flat_map(|report| &report.subjects).take(1);
    let metrics = first.flat_map(|row| &row.figures);
    let mut table = vec![line("", metrics.map(|figure| figure.metric.into()))];
    for report in reports {
        for row in &report.subjects {
            let cell = |figure: &Figure| {
                let is_its =
                    |of: &&Comparison| (of.subject, of.metric) == (row.subject, figure.metric);
                let value = with_range(figure.spread, "");
                match report.targets.iter().find(is_its) {
                    Some(of) => format!("{value}; {} {}", of.target, verdict(of)),
                    None => value,
                }
            };
            let name = format!("{}, {}", report.workload, row.subject.driver());
            table.push(line(&name, row.figures.iter().map(cell)));
        }
    }
    table
}

fn matrix(reports: &[Report]) -> Table {
    let mut columns = Vec::new();
    for report in reports {
        for row in report.ours() {
            if !columns.contains(&(report.topology, row.subject)) {
                columns.push((report.topology, row.subject));
            }
        }
    }
    let head = columns
        .iter()
        .map(|(topology, subject)| format!("{}, {}", topology.name(), subject.driver()));
    let row = |reports: &[Report]| {
        let cell = |&(topology, subject)| {
            let report = reports.iter().find(|report| report.topology == topology);
            let row = report.and_then(|report| report.ours().find(|row| row.subject == subject));
            row.map_or("failed".into(), |row| short(row.headline()))
        };
        line(
            reports[0].kind.unwrap_or_default(),
            columns.iter().map(cell),
        )
    };
    let kinds = reports.chunk_by(|a, b| a.kind == b.kind);
    once(line("cycles/s", head)).chain(kinds.map(row)).collect()
}

/// Pads the columns, so that a table can be read in a terminal too.
fn render(table: &Table) -> String {
    let width = |column: usize| {
        let cells = table.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).fold(3, usize::max)
    };
    let widths: Vec<_> = (0..table[0].len()).map(width).collect();
    let rule = widths[1..].iter().map(|width| format!("{:->width$}", ":"));
    let rule = line(&"-".repeat(widths[0]), rule);
    let render = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).skip(1);
        let rest: String = cells
            .map(|(cell, width)| format!(" {cell:>width$} |"))
            .collect();
        format!("| {:1$} |{rest}\n", row[0], widths[0])
    };
    [&table[0], &rule]
        .into_iter()
        .chain(&table[1..])
        .map(render)
        .collect()
}
