//! `doctor`: looks at each server of a deployment, and then at the whole. It writes nothing.

mod checks;
mod finding;
mod permissions;
mod probe;

use distlock::{Config, Error};
use futures_util::future::{join_all, try_join_all};
use lock_core::recovery::Pause;
use lock_protocol::server_info::Mode;
use lock_protocol::{Deployment, Login, Target, Topology, Url};

use self::finding::{Finding, Report};
use crate::exit::{Exit, Failure};
use crate::output::print;
use crate::server::Settings;
use crate::text;

/// A pause is asked for by a lock's name. With this many for each primary of a Cluster, every
/// primary gets some.
const NAMES_PER_PRIMARY: usize = 16;

/// Prints the findings, and fails if any of them keeps locks from working.
pub async fn doctor(settings: &Settings) -> Result<Exit, Failure> {
    let Url { target, driver, .. } = settings.url.clone();
    let (config, mut report) = (&settings.config, Report::default());
    let topologies = match target {
        Target::Memory => {
            let finding =
                Finding::warning("server", text::MEMORY_IS_PRIVATE, "use a `redis://` URL");
            report.add("deployment", [finding]);
            Vec::new()
        }
        Target::Server(topology) => vec![*topology],
        Target::Quorum(nodes) => nodes,
    };
    let mode = match topologies[..] {
        [Topology::Cluster { .. }] => Mode::Cluster,
        _ => Mode::Standalone,
    };
    let surveys = topologies
        .into_iter()
        .map(async |topology| survey(&deployment(topology, driver.as_deref())?, config).await);
    let mut nodes = Vec::new();
    for survey in join_all(surveys).await {
        match survey {
            Ok(found) => nodes.extend(found),
            Err(error @ Error::Invalid(_)) => return Err(error.into()),
            Err(error) => report.add("deployment", [checks::no_contact(error)]),
        }
    }
    for node in &nodes {
        report.add(&node.address.to_string(), checks::node(node, config, mode));
    }
    report.add("deployment", checks::together(&nodes));
    let names = if mode == Mode::Cluster {
        nodes.len() * NAMES_PER_PRIMARY
    } else {
        1
    };
    report.add(
        "deployment",
        [checks::pause(longest_pause(settings, names).await)],
    );

    let printed = print(report.render().map_err(Failure::Output)?).await;
    match report.failures() {
        0 => printed.map(|()| Exit::SUCCESS),
        failures => Err(Failure::Unhealthy(failures)),
    }
}

fn deployment(topology: Topology<Login>, driver: Option<&str>) -> distlock::Result<Deployment> {
    match driver {
        None | Some("redis") => lock_redis::deployment(topology),
        Some("fred") => lock_fred::deployment(topology),
        Some(_) => Err(Error::Invalid(
            "the URL's `driver` must be `redis` or `fred`".into(),
        )),
    }
}

async fn survey(deployment: &Deployment, config: &Config) -> distlock::Result<Vec<probe::Node>> {
    let (Topology::Single { login, .. }
    | Topology::Sentinel { login, .. }
    | Topology::Cluster { login, .. }) = deployment;
    let primaries = lock_protocol::primaries(deployment, config.clone()).await?;
    let probes = primaries
        .into_iter()
        .map(|address| probe::node(&**login, address, config));
    Ok(join_all(probes).await)
}

/// The longest pause that holds up any of so many `names`.
async fn longest_pause(settings: &Settings, names: usize) -> distlock::Result<Option<Pause>> {
    let locks = settings.connect_to_look().await?;
    let pauses = (0..names).map(async |index| locks.pause(&format!("doctor:{index}")).await);
    let pauses = try_join_all(pauses).await?.into_iter().flatten();
    Ok(pauses.max_by_key(|pause| pause.remaining))
}
