//! Real client processes on real servers, under random faults. Run it through `scripts/torture`.

#[path = "../../tests/support/mod.rs"]
#[expect(dead_code, reason = "it serves the test programs too")]
mod support;

mod arena;
mod client;
mod crew;
mod flood;
mod gauge;
mod message;
mod options;
mod outcome;
mod recipe;
mod site;
mod slots;

use std::process::ExitCode;

use self::options::{Options, Topology, USAGE};
use self::outcome::Outcome;

/// The recipe fails only if a fault meets a hold, which a brief run on a busy machine can miss.
const CONTROL_RETRIES: usize = 2;

fn run(topology: Topology, options: &Options) -> Outcome {
    let mut outcome = arena::run(topology, options);
    for _ in 0..CONTROL_RETRIES {
        if outcome.is_control() && !outcome.flaws().is_empty() {
            outcome = arena::run(topology, options);
        }
    }
    outcome
}

fn main() -> ExitCode {
    if let Some(part) = client::Part::of_this_process() {
        part.play();
        return ExitCode::SUCCESS;
    }
    let options = match Options::parse(std::env::args().skip(1)) {
        Ok(Some(options)) => options,
        Ok(None) => {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        Err(problem) => {
            eprintln!("torture: {problem}\n\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    let outcomes: Vec<Outcome> = std::thread::scope(|scope| {
        let (topologies, options) = (options.topologies.iter(), &options);
        let runs = topologies.map(|topology| scope.spawn(|| run(*topology, options)));
        let runs: Vec<_> = runs.collect();
        // One that broke off has said why.
        runs.into_iter().flat_map(|run| run.join()).collect()
    });
    outcomes.iter().for_each(|outcome| println!("{outcome}"));

    let subjects = outcomes.iter().filter(|outcome| !outcome.is_control());
    let sum = |count: fn(&Outcome) -> usize| subjects.clone().map(count).sum::<usize>();
    let has_passed = outcomes.len() == options.topologies.len()
        && outcomes.iter().all(|outcome| outcome.flaws().is_empty());
    println!(
        "torture {}: {} operations, {} faults, {} violations (seed {})",
        if has_passed { "passed" } else { "FAILED" },
        sum(|outcome| outcome.operations),
        sum(|outcome| outcome.faults),
        sum(|outcome| outcome.violations.len()),
        options.seed,
    );
    ExitCode::from(u8::from(!has_passed))
}
