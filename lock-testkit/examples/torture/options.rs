use std::path::PathBuf;
use std::time::Duration;

use lock_core::secs;

pub const USAGE: &str = "\
usage: scripts/torture [--seconds N] [--seed S] [--topology T] [--histories FOLDER]

  --seconds N         how long the faults go on; 60 if not given
  --seed S            decides the faults and the jobs, but not their timing; random if not given
  --topology T        single, sentinel, cluster, redlock or control; all side by side if not given
  --histories FOLDER  writes each topology's whole history to a file there

`control` is the plain SET NX recipe on one server. It passes if it is caught with two holders.";

const LONGEST_RUN_SECONDS: u64 = 7 * 24 * 3600;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topology {
    Single,
    Sentinel,
    Cluster,
    Redlock,
    Control,
}

impl Topology {
    const ALL: [Self; 5] = [
        Self::Single,
        Self::Sentinel,
        Self::Cluster,
        Self::Redlock,
        Self::Control,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

pub struct Options {
    pub storm: Duration,
    pub seed: u64,
    pub topologies: Vec<Topology>,
    pub histories: Option<PathBuf>,
}

impl Options {
    /// `None` asks for help.
    pub fn parse(mut args: impl Iterator<Item = String>) -> Result<Option<Self>, String> {
        let mut options = Self {
            storm: secs(60),
            seed: fastrand::u64(..1_000_000),
            topologies: Topology::ALL.to_vec(),
            histories: None,
        };
        while let Some(flag) = args.next() {
            let mut value = || args.next().ok_or(format!("{flag} needs a value"));
            match flag.as_str() {
                "--seconds" => match value()?.parse() {
                    Ok(seconds @ 1..=LONGEST_RUN_SECONDS) => options.storm = secs(seconds),
                    _ => return Err(format!("--seconds takes 1 to {LONGEST_RUN_SECONDS}")),
                },
                "--seed" => options.seed = value()?.parse().or(Err("--seed takes a number"))?,
                "--topology" => {
                    let name = value()?;
                    let named = Topology::ALL.into_iter().find(|one| one.name() == name);
                    options.topologies =
                        vec![named.ok_or(format!("no topology is called {name}"))?];
                }
                "--histories" => {
                    let folder = value()?;
                    std::fs::create_dir_all(&folder).map_err(|why| format!("{folder}: {why}"))?;
                    options.histories = Some(folder.into());
                }
                "--help" | "-h" => return Ok(None),
                _ => return Err(format!("there is no option {flag}")),
            }
        }
        Ok(Some(options))
    }
}
