//! Tickets that were on their way during the upgrade.

use std::assert_matches;

use distlock::prelude::*;
use distlock::{Error, Guard, Ticket};
use tokio::runtime::Runtime;

use crate::fleet::{Fleet, NEW, OLD};

/// Has release 0.1 make a ticket for `access`, and redeems it. `while_held` sees both states.
pub fn redeem_once(fleet: &Fleet, access: &str, while_held: impl Fn()) {
    let output = fleet.run(&format!("./old-ticket $N {access}")).succeeded();
    let (fence, ticket) = output.split_once(' ').unwrap();
    let (fence, ticket): (u64, Ticket) = (fence.parse().unwrap(), ticket.parse().unwrap());
    while_held();

    let runtime = Runtime::new().unwrap();
    let redeem = || -> distlock::Result<Guard> {
        runtime.block_on(async { distlock::connect(&fleet.url).await?.redeem(&ticket).await })
    };
    let is_spent = || {
        let again = redeem();
        assert_matches!(again, Err(Error::Lost { .. }));
    };
    let guard = redeem().unwrap();
    assert!(guard.fence() > fence);
    is_spent();
    runtime.block_on(guard.extend(secs(60))).unwrap();
    while_held();
    runtime.block_on(guard.unlock()).unwrap();
    is_spent();
}

fn both_stay_out(fleet: &Fleet, options: &str) {
    fleet.stays_out(OLD, options);
    fleet.stays_out(NEW, options);
}

#[test]
fn a_ticket_of_a_sole_holder_is_redeemed_once() {
    let fleet = Fleet::upgrading();
    for access in ["exclusive", "shared", "1"] {
        redeem_once(&fleet, access, || both_stay_out(&fleet, "$N"));
        fleet.fence(OLD);
    }
}

#[test]
fn a_ticket_among_readers_is_redeemed_once() {
    let fleet = Fleet::upgrading();
    let reader = fleet.hold_with(OLD, "--shared $N");
    let holders = || fleet.info()["holders"].as_array().unwrap().len();
    redeem_once(&fleet, "shared", || assert_eq!(holders(), 2));
    assert_eq!(holders(), 1);
    reader.finish().succeeded();
    fleet.fence(OLD);
}

#[test]
fn a_ticket_among_permits_is_redeemed_once() {
    let (fleet, options) = (Fleet::upgrading(), "--permits 2 $N");
    let holder = fleet.hold_with(OLD, options);
    redeem_once(&fleet, "2", || both_stay_out(&fleet, options));
    fleet.try_run(OLD, options).succeeded();
    holder.finish().succeeded();
}
