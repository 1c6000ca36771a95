//! The connection on which a pipeline hears of hand-overs.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lock_core::store::{Event, Notice, Report};
use lock_core::time::backoff;
use lock_core::{Error, Result, secs};

use super::Pipeline;
use crate::connection::{Subscription, within};
use crate::wire::decode_notice;

/// How long to do without, after the server has refused a subscription.
const REFUSED_PAUSE: Duration = secs(30);

impl Pipeline {
    pub(super) async fn subscribe(&self) -> Result<Box<dyn Subscription>> {
        let context = &self.common.context;
        if self.is_read_only() {
            return Err(Error::Refused(
                "a client that only looks needs no messages".into(),
            ));
        }
        let channel = format!("{}{:016x}", self.sender.channel_prefix, context.client);
        let subscription = self.common.connector.subscribe(&self.address, &channel);
        within(context.config.connect_timeout / 2, subscription).await
    }

    /// Passes notices on, and subscribes again whenever it has to.
    pub(super) async fn listen(
        &self,
        mut subscription: Result<Box<dyn Subscription>>,
        report: Report<'_>,
    ) -> ! {
        let mut failures = 0;
        loop {
            self.is_listening.store(subscription.is_ok(), Relaxed);
            let pause = match subscription {
                Ok(subscription) => {
                    self.relay(subscription, report).await;
                    self.is_listening.store(false, Relaxed);
                    // This is the first sign of a restart that an idle holder gets.
                    self.verify_soon();
                    failures = 4;
                    backoff(failures)
                }
                Err(error) if error.is_unreachable() => backoff(failures),
                Err(_) => REFUSED_PAUSE,
            };
            failures += 1;
            tokio::time::sleep(pause).await;
            subscription = self.subscribe().await;
            if subscription.is_ok() {
                report(vec![Event::Recheck]);
            }
        }
    }

    async fn relay(&self, mut subscription: Box<dyn Subscription>, report: Report<'_>) {
        loop {
            tokio::select! {
                biased;
                message = subscription.next() => {
                    let Some(message) = message else { return };
                    if let Some(event) = decode_notice(&message, &self.common.keys) {
                        report(vec![self.vetted(event)]);
                    }
                }
                () = self.wants_ping.notified() => {
                    if within(self.common.context.config.timeout, subscription.ping()).await.is_err() {
                        return;
                    }
                }
            }
        }
    }

    /// A grant that would not count as an answer does not count as a notice: the waiter asks.
    fn vetted(&self, mut event: Event) -> Event {
        if let Event::Notice(name, _, notice @ Notice::Granted { .. }) = &mut event {
            let is_primary = match &self.common.discovery {
                Some(discovery) => discovery.has_just_named(&self.address),
                None => self.is_address_fresh(),
            };
            if !is_primary
                || !self.is_open_for(name)
                || self.common.context.config.confirm_replicas > 0
            {
                *notice = Notice::Wake;
            }
        }
        event
    }
}
