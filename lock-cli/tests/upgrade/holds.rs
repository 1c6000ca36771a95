//! Holds, groups and periods, on one server.

use lock_testkit::servers::wait_until;

use crate::fleet::{Fleet, NEW, OLD};
use crate::support::{Process, state_of};

#[test]
fn old_and_new_exclude_each_other() {
    let fleet = Fleet::upgrading();
    fleet.excludes(OLD, NEW);
    fleet.excludes(NEW, OLD);
}

#[test]
fn new_readers_join_old_ones_and_keep_writers_out() {
    let fleet = Fleet::upgrading();
    // One reader is stored as a hold, and more as a group.
    for count in [1, 2] {
        let old: Vec<_> = (0..count)
            .map(|_| fleet.hold_with(OLD, "--shared $N"))
            .collect();
        let new = fleet.hold_with(NEW, "--wait 0 --shared $N");
        fleet.try_run(OLD, "--shared $N").succeeded();
        assert_eq!(fleet.info()["holders"].as_array().unwrap().len(), count + 1);
        for reader in old.into_iter().chain([new]) {
            fleet.stays_out(OLD, "$N");
            fleet.stays_out(NEW, "$N");
            reader.finish().succeeded();
        }
        fleet.fence(OLD);
    }
}

#[test]
fn new_permits_join_old_ones_within_the_limit() {
    let fleet = Fleet::upgrading();
    fleet.share_permits(1);
    fleet.share_permits(2);
}

#[test]
fn a_new_member_of_an_old_group_outlasts_its_lease() {
    let fleet = Fleet::upgrading();
    let old = fleet.hold_with(OLD, "--shared $N");
    fleet
        .run("distlock run --wait 0 --shared --lease 6s $N -- sleep 7")
        .succeeded();
    old.finish().succeeded();
}

#[test]
fn info_and_list_show_old_holders() {
    let fleet = Fleet::upgrading();
    for (name, options, count, access) in [
        ("one", "", 1, "exclusive"),
        ("readers", "--shared", 2, "shared"),
        ("permits", "--permits 3", 2, "1 of 3"),
    ] {
        let options = format!("--label nightly {options} {name}");
        let mut holders: Vec<_> = (0..count).map(|_| fleet.hold_with(OLD, &options)).collect();
        let tables = [format!("info {name}"), "list".into()]
            .map(|look| fleet.run(&format!("distlock {look}")).succeeded());
        for holder in &mut holders {
            let (pid, fence) = (format!("pid {} ", holder.pid()), holder.rest_of_line());
            let cells = [name, &pid, access, &fence, "nightly"];
            for table in &tables {
                let is_its_row = |row: &str| cells.iter().all(|cell| row.contains(cell));
                assert!(table.lines().any(is_its_row), "no {cells:?} in\n{table}");
            }
        }
        for holder in holders {
            holder.finish().succeeded();
        }
    }
    fleet.run("distlock list").ended(0, "no locks");
}

#[test]
fn unlock_breaks_old_holds_and_tells_their_holders() {
    let fleet = Fleet::upgrading();
    // These renew too seldom to find out by themselves.
    let hold = |options| fleet.hold_with(OLD, &format!("--lease 1h --recovery-grace 0 {options}"));
    let unlock = |options: &str, victim: Process| {
        let report = fleet
            .run(&format!("distlock unlock --force $N {options}"))
            .succeeded();
        assert!(
            report.contains(&format!("pid {} ", victim.pid())),
            "{report}"
        );
        wait_until("the holder has stopped its command", || {
            fleet.run(&state_of(victim.pid())).stdout.is_empty()
        });
        victim.finish().ended(74, "was lost");
    };
    unlock("", hold("$N"));
    fleet.fence(NEW);

    let [mut first, second] = ["--shared $N"; 2].map(hold);
    unlock(&format!("--fence {}", first.rest_of_line()), first);
    fleet.stays_out(NEW, "$N");
    unlock("", second);
    fleet.fence(OLD);
}

#[test]
fn each_honours_a_period_of_the_other() {
    let fleet = Fleet::upgrading();
    for (first, second, name) in [(OLD, NEW, "a"), (NEW, OLD, "b")] {
        let options = format!("--once-per 30d {name}");
        let is_skipped = || {
            let outcome = fleet.run(&format!("{second} run {options} -- echo ran"));
            assert_eq!(outcome.ended(0, "skipped").stdout, "");
        };
        let holder = fleet.hold_with(first, &options);
        is_skipped();
        holder.finish().succeeded();
        is_skipped();
    }
}
