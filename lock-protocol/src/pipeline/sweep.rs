//! Deletes expired keys on a server that evicts, where they have no TTL to do that.

use std::time::Duration;

use lock_core::{Result, secs};

use super::Pipeline;
use super::view::View;
use crate::connection::{Command, Connection, Reply, ask_all};
use crate::keys::{RecordKey, Slot};
use crate::v1;
use crate::wire::SWEEP_SCRIPT;

/// How often a client with no locks of its own offers to sweep.
const IDLE_INTERVAL: Duration = secs(1);
/// About how many keys one sweep deletes at most.
const MOST_KEYS: usize = 1000;
/// On Cluster each slot has an index of its own. One sweep takes this many of them.
const MOST_SLOTS: usize = 1024;
/// How many commands a sweep has in flight. Calls wait behind them, and each takes kilobytes in fred.
const COMMANDS_AT_ONCE: usize = 64;

impl Pipeline {
    /// Format 1 has a record for each slot, and a sweep gives those their TTL.
    pub(super) fn needs_sweeping(&self, view: &View) -> bool {
        let has_index = view
            .stored
            .as_ref()
            .is_some_and(|s| s.record.needs_sweeping);
        !self.is_read_only()
            && (has_index || (view.has_predecessor && self.common.cluster.is_some()))
    }

    /// Sweeps whenever a look has given this client the turn.
    pub(super) async fn sweep(&self, connection: &dyn Connection) -> ! {
        let mut turns = self.sweep_turn.subscribe();
        loop {
            if tokio::time::timeout(IDLE_INTERVAL, turns.changed())
                .await
                .is_ok()
            {
                let turn = *turns.borrow_and_update();
                // What is left stays in the index, and a broken connection shows in the next call.
                let _ = self.sweep_once(connection, turn).await;
            } else {
                let view = self.view.lock();
                if self.needs_sweeping(&view) && self.now() - view.looked_at >= IDLE_INTERVAL / 2 {
                    self.verify_soon();
                }
            }
        }
    }

    /// The records whose keys the sweep with this number is for.
    fn share_of(&self, view: &View, turn: usize) -> Vec<RecordKey> {
        if self.common.cluster.is_none() {
            return vec![RecordKey::Whole];
        }
        let slots = || view.owned.iter().cloned().flatten();
        let first = turn % slots().count().div_ceil(MOST_SLOTS).max(1) * MOST_SLOTS;
        let share = slots().skip(first).take(MOST_SLOTS);
        share.map(|slot| RecordKey::Slot(Slot(slot))).collect()
    }

    async fn sweep_once(&self, connection: &dyn Connection, turn: usize) -> Result<()> {
        let keys = &self.common.keys;
        let (records, now, has_predecessor) = {
            let view = self.view.lock();
            (
                self.share_of(&view, turn),
                view.clock.earliest(self.now()),
                view.has_predecessor,
            )
        };
        let most = (MOST_KEYS / records.len().max(1)).max(16).to_string();
        let list = |record: &RecordKey| {
            let mut command = Command::new("ZRANGEBYSCORE");
            command.push(|out| keys.index(*record, out));
            let command = command.arg("-inf").arg(now.as_millis().to_string());
            command.arg("LIMIT").arg("0").arg(&most)
        };
        let expired = ask_in_parts(connection, records.iter().map(list).collect()).await?;

        let mut commands = Vec::new();
        for (record, expired) in records.into_iter().zip(&expired) {
            if let (RecordKey::Slot(slot), true) = (record, has_predecessor) {
                commands.push(v1::expire_record(keys, slot));
            }
            let expired: Vec<&[u8]> = expired.items().iter().filter_map(Reply::bytes).collect();
            if !expired.is_empty() {
                let mut command = Command::new("EVAL")
                    .arg(&*SWEEP_SCRIPT)
                    .arg((1 + expired.len()).to_string());
                command.push(|out| keys.index(record, out));
                command = expired.into_iter().fold(command, Command::arg);
                command.push(|out| keys.queue("", record, out));
                commands.push(command);
            }
        }
        ask_in_parts(connection, commands).await.map(drop)
    }
}

async fn ask_in_parts(connection: &dyn Connection, commands: Vec<Command>) -> Result<Vec<Reply>> {
    let (mut commands, mut replies) = (commands.into_iter(), Vec::new());
    while commands.len() > 0 {
        let part = commands.by_ref().take(COMMANDS_AT_ONCE).collect();
        replies.extend(ask_all(connection, part).await?);
    }
    Ok(replies)
}
