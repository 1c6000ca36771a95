//! Opens a pipeline's connections.

use lock_core::store::{Event, Outcome, Report};
use lock_core::{Error, Result};

use super::Pipeline;
use super::verify::Doubts;
use crate::connection::{Command, Connection, Reply, Subscription, ask, at, server_error};

impl Pipeline {
    /// Returns the connection for commands, and the subscription or why there is none.
    pub(super) async fn open(
        &self,
        report: Report<'_>,
    ) -> Result<(Box<dyn Connection>, Result<Box<dyn Subscription>>)> {
        let subscribe = async { Ok(self.subscribe().await) };
        let (connection, subscription) = tokio::try_join!(self.greet(report), subscribe)?;

        // Only the end of a runtime leaves requests behind like this.
        let left = std::mem::take(&mut self.queue.lock().in_doubt);
        let error = at(
            &self.address,
            Error::Unreachable("the connection was dropped".into()),
        );
        let in_doubt = Outcome::in_doubt(error);
        let failures = left
            .into_iter()
            .map(|request| Event::Answer(request, in_doubt.clone()));
        report(failures.chain([Event::Recheck]).collect());
        self.note_first_contact(Ok(()));
        Ok((connection, subscription))
    }

    /// Whether the client has yet to use any server. One that it has used can only be out of order.
    pub(super) fn is_first_contact(&self) -> bool {
        self.quiet_until.is_none() && self.view.lock().stored.is_none()
    }

    async fn greet(&self, report: Report<'_>) -> Result<Box<dyn Connection>> {
        let dialled = self.now();
        let connection = self.common.connector.connect(&self.address).await?;
        self.dialled(dialled);
        if self.common.context.config.confirm_replicas > 0
            && let Reply::Error(message) =
                ask(&*connection, Command::new("WAIT").arg("0").arg("1")).await?
            && !message.contains("replica instances")
        {
            return Err(server_error(&format!(
                "{message}; `confirm_replicas` needs WAIT"
            )));
        }
        self.verify(&*connection, &Doubts::default(), report)
            .await?;
        Ok(connection)
    }
}
