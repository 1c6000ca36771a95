//! The list of the cases, and how they are run.

use std::sync::{Arc, Weak};

use lock_core::secs;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::{RemoteRig, Rig, Scene};

/// Expands to a module `$name` with a test for every conformance case, run on `$rig`.
///
/// `$rig` is a [`RemoteRig`](crate::RemoteRig). For a backend that only one process can reach, add
/// `in_process`: a [`Rig`] is then enough, and the cases that start other processes are left out.
///
/// The cases mostly wait, and share their servers while they overlap, so give the test harness
/// about 20 threads.
#[macro_export]
macro_rules! conformance {
    ($name:ident, $rig:ty) => {
        $crate::conformance!(@suite $name, $rig, process run_remote Light [
            a_frozen_process_finds_its_lock_lost,
            a_process_that_exits_frees_its_lock_within_a_lease,
            the_end_of_main_frees_every_lock,
            one_of_two_processes_redeems_a_ticket,
        ] processes run_remote Heavy [
            eight_processes_lose_no_update,
        ]);
    };
    ($name:ident, $rig:ty, in_process) => {
        $crate::conformance!(@suite $name, $rig,);
    };
    (@suite $name:ident, $rig:ty, $($more:tt)*) => {
        $crate::conformance!(@cases $name, $rig,
            cancellation run Light [
                cancelling_at_any_await_leaves_the_lock_free,
                a_grant_that_comes_after_the_cancellation_is_released,
                a_cancelled_unlock_still_frees_the_lock,
                a_panic_or_an_abort_frees_the_lock,
                a_cancelled_waiter_does_not_block_the_queue,
                close_releases_everything,
                cancelling_any_other_kind_leaves_the_lock_free,
                a_cancelled_redemption_leaves_the_ticket_or_frees_the_lock,
            ]
            classic run Light [
                of_five_that_try_once_one_wins,
                of_five_that_wait_three_seconds_two_win,
                of_five_that_spin_all_win,
                of_five_that_retry_with_jitter_all_win,
                a_spinner_gives_up_after_its_attempts,
            ]
            crowds run Heavy [
                contending_readers_and_writers_exclude_each_other,
                contending_permits_never_exceed_the_capacity,
                many_names_in_any_order_never_deadlock,
                tasks_that_want_the_same_names_pass_them_on_together,
                thousands_of_names_are_taken_in_one_call,
            ]
            fairness run Light [
                clients_enter_in_arrival_order,
                tasks_enter_in_arrival_order,
                a_busy_client_does_not_starve_another,
                dead_waiters_delay_the_queue_by_one_place_in_all,
                a_waiter_that_cannot_leave_delays_the_queue_by_one_place,
                a_waiter_that_misses_its_notice_still_enters,
                a_release_while_the_waiter_subscribes_lets_it_in,
                a_waiter_is_nearly_silent,
            ]
            faults run Light [
                a_cut_off_holder_is_told_before_anyone_enters,
                a_short_outage_costs_no_lock,
                a_lock_taken_after_an_outage_is_renewed,
                a_renewal_that_arrives_after_the_release_is_no_loss,
                repeated_requests_count_once,
                a_release_that_is_lost_is_sent_again,
                a_release_whose_reply_is_lost_is_no_loss,
                an_acquisition_in_doubt_is_cleaned_up,
                a_grant_that_is_older_than_its_lease_gives_no_stale_guard,
                an_outage_is_never_contention,
                a_wait_goes_on_through_an_outage,
            ]
            holding run Light [
                a_held_lock_is_busy_until_it_is_released,
                fences_rise,
                a_lease_is_renewed_while_held,
                a_fixed_lease_runs_out,
                a_stale_guard_leaves_its_successor_alone,
                extend_lengthens_and_never_shortens,
                a_fixed_lease_beyond_the_grace_is_rechecked_and_not_extended,
                the_next_task_gets_its_own_lease,
            ]
            inspection run Light [
                info_describes_the_holder_and_the_queue,
                list_takes_its_prefix_as_plain_text,
                force_unlock_tells_the_holder_and_lets_the_next_in,
                prefixes_keep_locks_apart,
            ]
            leaders run Light [
                successors_follow_a_resignation_and_a_crash,
                an_observer_goes_on_after_an_outage_and_ends_with_its_client,
            ]
            limits run Light [
                bad_input_is_refused_before_any_request,
                the_greatest_values_work,
                odd_names_never_collide,
            ]
            load run Heavy [
                contending_tasks_and_clients_exclude_each_other,
                ten_thousand_cycles_leave_nothing_behind,
                one_client_waits_on_thousands_of_names,
            ]
            many run Light [
                all_or_none_are_taken,
                one_fence_is_above_every_earlier_and_below_every_later,
                the_loss_of_one_name_is_the_loss_of_all,
                a_name_that_expires_during_the_wait_is_taken_again,
                each_of_many_names_reenters,
                too_many_names_or_none_are_refused,
            ]
            model run Light [random_operations_agree_with_the_model]
            periods run Light [
                a_job_runs_once_however_far_apart_its_replicas_start,
                each_period_has_one_run_and_runs_never_overlap,
                hold_at_least_outlasts_a_release_and_a_crash,
                hold_at_most_ends_a_hold_that_is_renewed,
            ]
            permits run Light [
                permits_add_up_to_the_capacity,
                of_many_tries_as_many_win_as_there_are_permits,
                a_large_request_is_not_overtaken,
                a_crash_loses_no_permit_and_a_repeat_makes_none,
                numbers_that_do_not_fit_are_both_named,
                permits_never_reenter,
                the_largest_semaphore_works,
            ]
            readers run Light [
                readers_share_and_exclude_writers,
                readers_and_writers_enter_in_arrival_order,
                a_writer_that_gives_up_lets_the_readers_behind_it_in,
                a_short_reader_does_not_end_a_long_one,
                a_crashed_reader_ends_alone,
                a_downgrade_lets_readers_in_and_keeps_writers_out,
                a_read_inside_a_write_outlasts_it,
                reads_reenter_past_a_waiting_writer_and_writes_are_refused,
                readers_of_one_client_come_and_go_one_by_one,
                force_unlock_breaks_one_reader_or_all,
            ]
            reentry run Light [
                a_scope_reenters_at_any_depth_without_the_server,
                a_scope_that_moves_between_threads_reenters_and_releases,
                joined_reentries_take_turns,
                spawned_tasks_and_other_clients_inherit_nothing,
                an_owner_counts_up_and_down_across_threads,
                concurrent_calls_of_one_owner_share_the_hold,
                reentry_lengthens_a_fixed_lease_and_never_shortens_it,
                waiting_for_oneself_says_so,
                with_lock_drops_its_body_on_loss,
                with_lock_keeps_its_value_when_the_release_fails,
            ]
            tickets run Light [
                a_ticket_passes_the_lock_by_the_queue,
                of_rival_redeemers_exactly_one_wins,
                a_ticket_expires_with_its_lease,
                a_redemption_costs_no_waiter_its_place,
                a_reader_and_permits_become_tickets_too,
                a_guard_that_was_reentered_gives_no_ticket,
            ]
            $($more)*
        );
    };
    (@cases $name:ident, $rig:ty, $($group:ident $run:ident $weight:ident [$($case:ident),* $(,)?])*) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            type Rig = $rig;
            static SUITE: $crate::Suite<Rig> = $crate::Suite::new();

            $(mod $group {$(
                #[test]
                fn $case() {
                    super::SUITE.$run($crate::Weight::$weight, $crate::cases::$group::$case);
                }
            )*})*
        }
    };
}

/// On one server. With more, the cases would wait for the processors, and miss their deadlines.
const LIGHT_CASES_AT_ONCE: u32 = 20;

/// How much of the processors a case needs.
#[derive(Debug, Clone, Copy)]
pub enum Weight {
    /// It mostly waits.
    Light,
    /// It keeps them busy. Two of these at once would make the others miss their renewals.
    Heavy,
}

/// The rig of the cases that are running. It goes with the last of them, since a `static` that
/// owned containers would leave them behind.
#[derive(Debug)]
pub struct Suite<R>(Mutex<Weak<R>>);

impl<R: Rig> Suite<R> {
    /// A suite that is not running.
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self(Mutex::new(Weak::new()))
    }

    /// Runs one case on a runtime of its own.
    pub fn run(&self, weight: Weight, case: impl AsyncFnOnce(Scene<R>)) {
        static HEAVY: Semaphore = Semaphore::const_new(1);
        static LIGHT: Semaphore = Semaphore::const_new(LIGHT_CASES_AT_ONCE as usize);
        let rig = {
            let mut running = self.0.lock();
            running.upgrade().unwrap_or_else(|| {
                let rig = Arc::new(R::start());
                *running = Arc::downgrade(&rig);
                rig
            })
        };
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime
            .worker_threads(2)
            .enable_all()
            .build()
            .expect("a runtime");
        runtime.block_on(async {
            let _turn = match weight {
                Weight::Light => LIGHT.acquire_many(R::COST.min(LIGHT_CASES_AT_ONCE)).await,
                Weight::Heavy => HEAVY.acquire().await,
            };
            let case = tokio::time::timeout(secs(120), case(Scene::new(rig.clone())));
            case.await.expect("the case should end");
        });
    }
}

impl<R: RemoteRig> Suite<R> {
    /// Such a case starts its own test again as a child process, which plays a part instead.
    pub fn run_remote(&self, weight: Weight, case: impl AsyncFnOnce(Scene<R>)) {
        if !crate::child::play_if_asked::<R>() {
            self.run(weight, case);
        }
    }
}
