//! Runs each workload for distlock and for its peers, in turns, and compares them round by round.

mod baseline;
mod catalog;
mod chart;
mod gauges;
mod markdown;
mod metric;
mod plan;
mod process;
mod relay;
mod report;
mod servers;
mod subject;
mod workload;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use self::chart::Chart;
use self::plan::Plan;
use self::report::{Report, Rounds};
use self::servers::Servers;
use self::workload::{Turn, Workload};

/// distlock's benchmark. It starts `redis-server` processes on loopback; DISTLOCK_TEST_SERVER names
/// another program.
#[derive(Parser)]
struct Args {
    /// The workloads, or tables of workloads, to run. All, if none is given.
    #[arg(value_parser = PossibleValuesParser::new(names()))]
    workloads: Vec<String>,
    /// One short round, to end in about a minute. It leaves out `recovery`, unless that is named.
    #[arg(long)]
    quick: bool,
    /// Prints JSON instead of tables.
    #[arg(long)]
    json: bool,
    /// Also draws the headline ratios of this run, as an SVG.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// How many rounds to run, instead of each workload's own number.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Runs only the subjects whose names contain this, as for a profile.
    #[arg(long, default_value = "", hide_default_value = true)]
    only: String,
    /// Makes this the process that holds the locks of `held`.
    #[arg(long, hide = true)]
    hold: Option<String>,
}

impl Args {
    fn wants(&self, section: &str, plan: &Plan) -> bool {
        let is_named = |name: &String| name == section || name == plan.name;
        let is_too_slow = self.quick && matches!(plan.workload, Workload::Recovery(_));
        (self.workloads.is_empty() && !is_too_slow) || self.workloads.iter().any(is_named)
    }
}

fn names() -> Vec<&'static str> {
    let mut names = Vec::new();
    for section in catalog::sections() {
        names.push(section.name);
        names.extend(section.plans.iter().map(|plan| plan.name));
    }
    names.dedup();
    names
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(order) = &args.hold {
        return workload::hold(order);
    }
    lock_testkit::servers::use_processes();
    let mut servers = Servers::default();
    let mut sections = catalog::sections();
    for section in &mut sections {
        section.plans.retain(|plan| args.wants(section.name, plan));
        for plan in &section.plans {
            servers.start(plan.topology)?;
        }
    }
    let (mut all, mut failed) = (Vec::new(), Vec::new());
    for section in sections {
        let mut reports = Vec::new();
        for plan in &section.plans {
            // One failure does not cost the figures of a long run.
            match run(plan, &mut servers, &args) {
                Ok(report) => reports.push(report),
                Err(error) => {
                    eprintln!("{plan} failed: {error:#}");
                    failed.push(plan.to_string());
                }
            }
        }
        if !args.json && reports.iter().any(|report| !report.subjects.is_empty()) {
            println!("{}", markdown::section(&section, &reports));
        }
        all.extend(reports);
    }
    if args.json {
        println!("{}", serde_json::to_string_pretty(&all)?);
    }
    if let Some(file) = &args.chart {
        let chart = Chart::new(&all).context("no workload of the chart was run beside a peer")?;
        std::fs::write(file, chart.to_string())
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

fn run(plan: &Plan, servers: &mut Servers, args: &Args) -> Result<Report> {
    eprintln!("running {plan}");
    let site = servers.start(plan.topology)?;
    site.settle();
    let pace = if args.quick {
        plan.pace.quick()
    } else {
        plan.pace
    };
    let subjects = plan
        .subjects
        .iter()
        .filter(|subject| subject.name().contains(&args.only));
    let mut rounds: Rounds = subjects.map(|subject| (*subject, Vec::new())).collect();
    let count = rounds.len();
    for round in 0..usize::from(args.rounds.unwrap_or(pace.rounds)) {
        // Each round starts with another subject, so that none always follows the same one.
        for turn in 0..count {
            let (subject, samples) = &mut rounds[(round + turn) % count];
            // A runtime for each turn ends whatever the subject left running.
            let runtime = tokio::runtime::Runtime::new()?;
            let turn = Turn::new(*subject, site, pace.window, args.quick);
            let sample = runtime.block_on(turn.run(plan.workload));
            samples.push(sample.context(subject.name())?);
        }
    }
    Ok(Report::new(plan, &rounds))
}
