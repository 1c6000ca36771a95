//! `doctor`: looks at each server of a deployment, and then takes a lock on it.

mod checks;
mod finding;
mod permissions;
mod probe;

use std::time::Instant;

use distlock::prelude::*;
use distlock::{Config, Error};
use futures_util::future::join_all;
use lock_protocol::{Deployment, Login, Target, Topology, Url};

use self::finding::{Finding, Report};
use crate::exit::{Exit, Failure};
use crate::output::print;
use crate::server::Server;

/// Prints the findings, and fails if any of them keeps locks from working.
pub async fn doctor(server: &Server) -> Result<Exit, Failure> {
    let Url { target, driver, .. } = server.url()?.parse()?;
    let (config, mut report) = (server.config(), Report::default());
    let topologies = match target {
        Target::Memory => {
            let problem = "`memory://` is private to one process, so it excludes nobody";
            report.add(
                "deployment",
                [Finding::warning("server", problem, "use a `redis://` URL")],
            );
            Vec::new()
        }
        Target::Server(topology) => vec![*topology],
        Target::Quorum(nodes) => nodes,
    };
    let surveys = topologies
        .into_iter()
        .map(async |topology| survey(&deployment(topology, driver.as_deref())?, &config).await);
    let mut nodes = Vec::new();
    for survey in join_all(surveys).await {
        match survey {
            Ok(found) => nodes.extend(found),
            Err(error @ Error::Invalid(_)) => return Err(error.into()),
            Err(error) => report.add("deployment", [checks::no_contact(error)]),
        }
    }
    for node in &nodes {
        report.add(&node.address.to_string(), checks::node(node, &config));
    }
    report.add("deployment", checks::together(&nodes));
    report.add("deployment", [try_a_lock(server).await]);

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

/// The proof: whatever the other checks missed shows here.
async fn try_a_lock(server: &Server) -> Finding {
    let cycle = async {
        let locks = server.connect().await?;
        let (name, started) = (
            format!("distlock-doctor:{}", std::process::id()),
            Instant::now(),
        );
        locks.lock(&name).wait(secs(1)).await?.unlock().await?;
        Ok(started.elapsed())
    };
    match cycle.await {
        Ok(took) => Finding::fine(
            "locking",
            format!("a lock was taken and released in {took:.1?}"),
        ),
        Err(failure @ Failure::Lock(Error::Recovering { .. })) => Finding::warning(
            "locking",
            failure,
            "wait: this follows a restart, a failover or a flush, and ends by itself",
        ),
        Err(failure) => Finding::failure(
            "locking",
            failure,
            "mend the failures above, or else the cause that is named here",
        ),
    }
}
