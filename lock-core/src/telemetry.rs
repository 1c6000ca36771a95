//! What a client tells `tracing` and `metrics`. No metric has a lock's name as a label.

use std::time::Duration;

use tracing::{Instrument, debug, debug_span, warn};

use crate::engine::Shared;
use crate::hold::Hold;
use crate::{Access, Error, Guard, Result};

const TARGET: &str = "distlock";

fn kind(access: Access) -> &'static str {
    match access {
        Access::Exclusive => "exclusive",
        Access::Shared => "shared",
        Access::Permits { .. } => "permits",
    }
}

/// Does `$action` to the metric `$name`, if that feature is on.
macro_rules! measure {
    ($metric:ident $name:literal, $access:expr, $($action:tt)+) => {
        #[cfg(feature = "metrics")]
        match $access {
            // Labels that are literals cost no allocation.
            Access::Exclusive => metrics::$metric!($name, "kind" => "exclusive"),
            Access::Shared => metrics::$metric!($name, "kind" => "shared"),
            Access::Permits { .. } => metrics::$metric!($name, "kind" => "permits"),
        }.$($action)+;
    };
}

/// Awaits the `call` for a lock in a `wait` span, and gives its guard a `hold` span.
pub async fn waiting(
    shared: &Shared,
    (name, access): (&str, Access),
    is_try: bool,
    call: impl Future<Output = Result<Guard>>,
) -> Result<Guard> {
    let kind = kind(access);
    if !cfg!(feature = "metrics") && !tracing::enabled!(target: TARGET, tracing::Level::DEBUG) {
        return call.await;
    }
    let span = debug_span!(target: TARGET, "wait", lock = name, kind);
    let started = shared.now();
    let mut result = call.instrument(span).await;
    let waited = shared.now() - started;
    match &mut result {
        Ok(guard) if guard.hold_count() > 1 => {}
        Ok(guard) => {
            let fence = guard.fence();
            guard.set_span(debug_span!(target: TARGET, "hold", lock = name, kind, fence));
            debug!(target: TARGET, lock = name, kind, fence, ?waited, "acquired");
            measure!(histogram "distlock_wait_seconds", access, record(waited));
        }
        Err(Error::Timeout { .. }) if is_try => debug!(target: TARGET, lock = name, kind, "busy"),
        Err(Error::Timeout { .. }) => {
            debug!(target: TARGET, lock = name, kind, ?waited, "timed out");
            measure!(counter "distlock_timeouts_total", access, increment(1));
        }
        Err(error) => debug!(target: TARGET, lock = name, kind, ?waited, %error, "not acquired"),
    }
    result
}

pub fn began(_hold: &Hold) {
    measure!(gauge "distlock_locks_held", _hold.access, increment(1));
}

/// A hold is over after `held`. With a `loss`, its guards did not let go of it.
pub fn ended(hold: &Hold, held: Duration, loss: Option<&'static str>) {
    let (lock, kind) = (&*hold.name, kind(hold.access));
    measure!(gauge "distlock_locks_held", hold.access, decrement(1));
    measure!(histogram "distlock_hold_seconds", hold.access, record(held));
    match loss {
        Some(cause) => {
            warn!(target: TARGET, lock, kind, fence = hold.fence(), ?held, cause, "lost");
            measure!(counter "distlock_losses_total", hold.access, increment(1));
        }
        None => debug!(target: TARGET, lock, kind, fence = hold.fence(), ?held, "released"),
    }
}
