//! What is known about the nodes: who answers, who is who, and who may vote.

use std::time::Duration;

use lock_core::recovery::EpochId;
use lock_core::store::{Admission, Fence, Outcome, Standing, Status};
use lock_core::time::Moment;
use lock_core::{Error, Result, millis};

use super::Mail;

/// A node that is this many requests behind the majority is sent no new ones.
const GREATEST_LAG: usize = 2048;
/// How often to ask for a status that is needed and has not come.
const CHECK_INTERVAL: Duration = millis(100);
/// For how long a node that has just failed is expected back. A runtime that ends takes its
/// connections with it, which looks like a failure of some of the nodes.
const RECONNECTING_TIME: Duration = millis(500);
/// Nodes that started together end their pauses within this time, since they know their age only to
/// the second.
const SAME_PAUSE: Duration = millis(1500);

pub struct Members {
    members: Vec<Member>,
    highest_fence: Fence,
    /// What to add to the client's clock to get that of the most advanced node, in microseconds.
    clock_offset: u64,
}

#[derive(Default)]
struct Member {
    label: String,
    status: Option<Status>,
    clock_offset: u64,
    /// When its pause ends.
    opens_at: Moment,
    /// Why it is down, until it is heard from again.
    fault: Option<Error>,
    expected_until: Moment,
    backlog: usize,
    /// The node listed earlier that is the same server.
    duplicate_of: Option<usize>,
    /// Since when it has been seen to lack only an admission.
    ripe_since: Option<Moment>,
    /// The admission that it is due, until it shows that it has got it.
    admission: Option<Admission>,
    check_not_before: Moment,
}

/// How far a client that has just connected is from being able to lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// Nodes whose pause is over are being admitted.
    Unclear,
    /// No majority votes for this long.
    Paused(Duration),
    Done,
}

pub fn same_server(first: &str, second: &str) -> Error {
    Error::Invalid(format!(
        "the nodes {first} and {second} are one and the same server; a quorum needs independent ones"
    ))
}

impl Members {
    pub fn new(labels: Vec<String>) -> Self {
        let member = |label| Member {
            label,
            ..Member::default()
        };
        Self {
            members: labels.into_iter().map(member).collect(),
            highest_fence: Fence::default(),
            clock_offset: 0,
        }
    }

    pub fn quorum(&self) -> usize {
        self.members.len() / 2 + 1
    }

    pub fn is_up(&self, node: usize) -> bool {
        self.members[node].is_up()
    }

    /// Whether `node` is up, or was a moment ago.
    pub fn is_expected(&self, node: usize, now: Moment) -> bool {
        self.is_up(node) || now < self.members[node].expected_until
    }

    pub fn is_recovering(&self, node: usize) -> bool {
        let is_closed = |s: Status| s.standing != Standing::Voter || !s.grace.is_zero();
        self.members[node].status.is_some_and(is_closed)
    }

    pub fn is_duplicate(&self, node: usize) -> bool {
        self.members[node].duplicate_of.is_some()
    }

    /// The backlog past which a node is left out. `None` if too few are up to leave out any.
    pub fn backlog_limit(&self) -> Option<usize> {
        let backlogs = self
            .members
            .iter()
            .filter(|member| member.is_up())
            .map(|member| member.backlog);
        let is_majoritys =
            |limit: &usize| backlogs.clone().filter(|b| b <= limit).count() >= self.quorum();
        backlogs
            .clone()
            .filter(is_majoritys)
            .min()
            .map(|backlog| backlog + GREATEST_LAG)
    }

    pub fn takes_requests(&self, node: usize, backlog_limit: Option<usize>) -> bool {
        let member = &self.members[node];
        backlog_limit.is_none_or(|limit| member.is_up() && member.backlog <= limit)
    }

    /// Whether to ask a node that is down for its status.
    pub fn is_due_for_check(&mut self, node: usize, now: Moment) -> bool {
        !self.is_up(node) && self.members[node].take_check(now)
    }

    pub fn sent(&mut self, node: usize) {
        self.members[node].backlog += 1;
    }

    pub fn answered(&mut self, node: usize, outcome: &Outcome, now: Moment) {
        let member = &mut self.members[node];
        member.backlog = member.backlog.saturating_sub(1);
        match outcome {
            Outcome::Granted(fence) => self.saw(*fence),
            Outcome::Failed(failure) if failure.error.is_unreachable() => {
                if member.is_up() {
                    member.expected_until = now + RECONNECTING_TIME;
                }
                self.failed(node, &failure.error)
            }
            _ => {}
        }
    }

    pub fn failed(&mut self, node: usize, error: &Error) {
        self.members[node]
            .fault
            .get_or_insert_with(|| error.clone());
    }

    pub fn saw(&mut self, fence: Fence) {
        self.highest_fence = self.highest_fence.max(fence);
    }

    /// A fence above all that this client has seen. It follows the nodes' clocks, so it is most
    /// likely above those of other clients too.
    pub fn propose(&mut self, now: Moment) -> Fence {
        let clock = Fence(self.clock_offset.saturating_add(now.nanos() / 1000));
        self.highest_fence = Fence(self.highest_fence.0 + 1).max(clock).min(Fence::MAX);
        self.highest_fence
    }

    /// The time since the Unix epoch that a majority of the nodes has reached.
    pub fn majority_clock(&self, now: Moment) -> Duration {
        let heard = self.members.iter().filter(|member| member.status.is_some());
        let mut offsets: Vec<u64> = heard.map(|member| member.clock_offset).collect();
        offsets.sort_unstable();
        let offset = offsets.get(offsets.len().saturating_sub(self.quorum()));
        Duration::from_micros(offset.copied().unwrap_or(0)) + (now - Moment::START)
    }

    pub fn heard(&mut self, node: usize, status: Status, now: Moment, mail: &mut [Mail]) {
        let member = &mut self.members[node];
        let earlier = member.status.replace(status);
        member.fault = None;
        member.opens_at = now + status.grace;
        // The clock was read at some time on the way, so a slow answer must not set it back.
        let offset_at = |moment: Moment| status.clock.saturating_sub(moment.nanos() / 1000);
        member.clock_offset = member
            .clock_offset
            .min(offset_at(status.asked))
            .max(offset_at(now));
        let is_new = earlier.is_none_or(|e| (e.epoch, e.server) != (status.epoch, status.server));
        // A node may be told of a longer grace than it knew, and is then not ripe after all.
        let is_put_back = member.ripe_since.is_some() && !status.grace.is_zero();
        if is_new || is_put_back || status.standing == Standing::Voter {
            (member.ripe_since, member.admission) = (None, None);
        }
        if status.standing != Standing::Voter && status.grace.is_zero() {
            member.ripe_since.get_or_insert(now);
        }
        self.saw(status.counter);
        self.clock_offset = self
            .members
            .iter()
            .map(|member| member.clock_offset)
            .max()
            .unwrap_or(0);
        if is_new {
            self.find_duplicates();
        }
        if self
            .members
            .iter()
            .any(|m| m.status.is_some_and(|s| s.standing != Standing::Voter))
        {
            self.admit(now, mail);
        }
    }

    /// Two nodes are one if they are one process, or, where that may not be known, have one record.
    fn find_duplicates(&mut self) {
        let is_same = |(a, b): (Status, Status)| match a.server.zip(b.server) {
            Some((a, b)) => a == b,
            None => a.epoch == b.epoch && a.epoch != EpochId::default(),
        };
        for node in 0..self.members.len() {
            let status = self.members[node].status;
            let mut earlier = self.members[..node].iter();
            self.members[node].duplicate_of =
                earlier.position(|other| other.status.zip(status).is_some_and(is_same));
        }
    }

    /// Whether the nodes that are up are enough to admit one whose grace is over.
    pub fn can_admit(&self) -> bool {
        let up = self
            .members
            .iter()
            .filter(|member| member.is_up())
            .filter_map(|member| member.status);
        let uninformed = up
            .clone()
            .filter(|status| status.standing != Standing::Voter);
        self.is_enough(up) || uninformed.count() >= self.quorum() || self.is_admitting()
    }

    fn is_admitting(&self) -> bool {
        self.members.iter().any(|member| member.admission.is_some())
    }

    /// Admits the nodes that may vote again. Only what the others have said since a node became
    /// ripe counts, for by then every fence that it knew and forgot has reached them.
    fn admit(&mut self, now: Moment, mail: &mut [Mail]) {
        let size = self.members.len();
        // Then fences rest on the clocks, as they do when a single server loses its data.
        let ripe = self
            .members
            .iter()
            .filter(|m| m.ripe_since.is_some() && m.duplicate_of.is_none());
        let majority_has_forgotten = ripe.count() >= self.quorum();

        let graces = self
            .statuses_since(Moment::START)
            .map(|status| status.longest_grace);
        let longest_grace = graces.max().unwrap_or_default();
        for node in 0..size {
            let member = &self.members[node];
            let is_ready =
                |since| majority_has_forgotten || self.is_enough(self.statuses_since(since));
            let may_vote = member.ripe_since.is_some_and(is_ready);
            if let Some(status) = member
                .status
                .filter(|_| may_vote && member.admission.is_none())
            {
                let admission = Admission {
                    epoch: status.epoch,
                    counter: self.highest_fence,
                    longest_grace,
                };
                self.members[node].admission = Some(admission);
                self.members[node].check_not_before = now;
            }
        }

        let undecided = self
            .members
            .iter()
            .filter(|member| member.admission.is_none());
        let needed_since = undecided.filter_map(|member| member.ripe_since).max();
        for (member, mail) in self.members.iter_mut().zip(mail) {
            let is_stale =
                needed_since.is_some_and(|since| member.status.is_none_or(|s| s.asked < since));
            if (member.admission.is_some() || is_stale) && member.take_check(now) {
                (mail.admission, mail.check) = (member.admission, member.admission.is_none());
            }
        }
    }

    fn statuses_since(&self, since: Moment) -> impl Iterator<Item = Status> + Clone {
        let members = self
            .members
            .iter()
            .filter(|member| member.duplicate_of.is_none());
        members
            .filter_map(|member| member.status)
            .filter(move |status| status.asked >= since)
    }

    /// Whether the highest fence among `statuses` is as high as the nodes can tell.
    fn is_enough(&self, statuses: impl Iterator<Item = Status> + Clone) -> bool {
        let size = self.members.len();
        let informed = statuses
            .clone()
            .filter(|s| s.standing == Standing::Voter)
            .count();
        // Every majority has one of the informed, or else nobody is left to ask.
        informed > size - self.quorum() || statuses.count() == size
    }

    pub fn opening(&self, now: Moment) -> Result<Opening> {
        for member in &self.members {
            if let Some(first) = member.duplicate_of {
                return Err(same_server(&self.members[first].label, &member.label));
            }
        }
        let up = self.members.iter().filter(|member| member.is_up());
        let mut pauses: Vec<Duration> = up.clone().map(|member| member.opens_at - now).collect();
        pauses.sort_unstable();
        let Some(&majoritys) = pauses.get(self.quorum() - 1) else {
            return Ok(Opening::Unclear);
        };
        let is_waiting = |member: &Member| {
            let is_recovering = |status: Status| status.standing != Standing::Voter;
            member.opens_at <= now && member.status.is_some_and(is_recovering)
        };
        let voters = up.clone().filter(|m| m.opens_at <= now && !is_waiting(m));
        Ok(if !majoritys.is_zero() {
            // Waiting for the others too keeps a first lock from resting on a bare majority.
            let together = pauses
                .into_iter()
                .filter(|left| *left <= majoritys + SAME_PAUSE);
            Opening::Paused(together.max().unwrap_or(majoritys))
        } else if voters.count() < self.quorum() || (self.can_admit() && up.clone().any(is_waiting))
        {
            Opening::Unclear
        } else {
            Opening::Done
        })
    }

    /// The error for a round that fell short, with each missing node and its cause.
    pub fn no_majority(&self, cause: impl Fn(usize) -> Option<Error>) -> Error {
        let (mut causes, mut refusals) = (Vec::new(), 0);
        for (node, member) in self.members.iter().enumerate() {
            let duplicate = member
                .duplicate_of
                .map(|first| same_server(&self.members[first].label, &member.label));
            let text = match duplicate.or(member.fault.clone()).or_else(|| cause(node)) {
                Some(Error::Unreachable(text)) => text,
                Some(other) => {
                    refusals += 1;
                    if let Error::Refused(text) = other {
                        text
                    } else {
                        other.to_string()
                    }
                }
                None if member.ripe_since.is_some() => {
                    "it has lost its data, and must hear from more of the others before it votes"
                        .into()
                }
                None => continue,
            };
            let is_named = text.starts_with(&member.label);
            causes.push(if is_named {
                text
            } else {
                format!("{}: {text}", member.label)
            });
        }
        let size = self.members.len();
        let text = format!("no majority of the {size} nodes: {}", causes.join("; "));
        if refusals > size - self.quorum() {
            Error::Refused(text)
        } else {
            Error::Unreachable(text)
        }
    }
}

impl Member {
    fn is_up(&self) -> bool {
        self.status.is_some() && self.fault.is_none() && self.duplicate_of.is_none()
    }

    fn take_check(&mut self, now: Moment) -> bool {
        let is_due = self.check_not_before <= now;
        if is_due {
            self.check_not_before = now + CHECK_INTERVAL;
        }
        is_due
    }
}
