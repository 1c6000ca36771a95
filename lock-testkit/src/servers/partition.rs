//! Cuts servers off from each other, while clients still reach them all.
//!
//! Servers tell clients each other's addresses, so no proxy can stand between them. Instead, each
//! logs in to the others as a user of its own, and a cut takes that user's permissions away.

use super::Server;

const PASSWORD: &str = "peer";

/// The user as which the server with this index logs in to the others.
fn user(index: usize) -> String {
    format!("peer-{index}")
}

/// Configuration lines that let each of `count` servers log in.
pub fn users(count: usize) -> String {
    let line = |index| format!("user {} on >{PASSWORD} ~* &* +@all\n", user(index));
    (0..count).map(line).collect()
}

/// Configuration lines with which the server with this index logs in to its primary.
pub fn replica_login(index: usize) -> String {
    format!("masteruser {}\nmasterauth {PASSWORD}\n", user(index))
}

/// The same for a Sentinel, which logs in to the servers of `main` and to the other Sentinels.
pub fn sentinel_login(index: usize) -> String {
    let user = user(index);
    format!(
        "sentinel auth-user main {user}\nsentinel auth-pass main {PASSWORD}\n\
         sentinel sentinel-user {user}\nsentinel sentinel-pass {PASSWORD}\n"
    )
}

/// Cuts `group` off from the rest of `all`, which are in the order of their indexes.
pub fn cut(all: &[&Server], group: &[&Server]) {
    let is_in_group = |server: &Server| group.iter().any(|one| one.port() == server.port());
    for server in all.iter().filter(|server| server.is_up()) {
        for (index, peer) in all.iter().enumerate() {
            if is_in_group(peer) != is_in_group(server) {
                server.insist::<()>(&format!("ACL SETUSER {} -@all", user(index)));
                server.insist::<()>(&format!("CLIENT KILL USER {}", user(index)));
            }
        }
    }
}

/// Ends every cut between those of `all` that are up.
pub fn heal(all: &[&Server]) {
    for server in all.iter().filter(|server| server.is_up()) {
        for index in 0..all.len() {
            server.insist::<()>(&format!("ACL SETUSER {} +@all", user(index)));
        }
        // A failover may have saved the cut in the file, from where a restart would bring it back.
        server.insist::<()>(match server.info("sentinel_masters") {
            Some(_) => "SENTINEL FLUSHCONFIG",
            None => "CONFIG REWRITE",
        });
    }
}
