//! Turns a script's calls into requests for one store, and notes what comes back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lock_core::store::{
    About, Admission, Approach, Ballot, Context, Event, Fence, Finished, Name, Op, Outcome,
    Request, Reservation, Retain, Role, Source, Stake, Stance, Standing, Status, Store, Token,
};
use lock_core::time::{Clock, Moment};
use lock_core::{Access, Config, secs};
use lock_testkit::soon;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::script::{Call, GRACE, Script, TOKENS, Verb, Way};
use crate::transcript::Transcript;

const LISTENING_CLIENT: u64 = 1 << 60;
const DEAF_CLIENT: u64 = 2 << 60;
/// Above any server's clock, with room between two ballots for a node's own steps.
const FIRST_BALLOT: u64 = 1 << 52;
const BALLOT_STEP: u64 = 1000;

pub struct Player<'a> {
    script: &'a Script,
    store: Arc<dyn Store>,
    events: mpsc::UnboundedReceiver<Event>,
    _running: JoinSet<()>,
    sent: Vec<Request>,
    status: Option<Status>,
    /// The latest that the store has shown for each token.
    fences: BTreeMap<Token, Fence>,
    /// Where each token has asked to sit.
    first_seats: [u16; TOKENS],
    ranks: BTreeMap<Token, u64>,
    transcript: Transcript,
}

/// A store that is ready, what it reports, and the task that runs it.
pub async fn open(
    source: &dyn Source,
    clock: Clock,
    prefix: &str,
    role: Role,
) -> (Arc<dyn Store>, mpsc::UnboundedReceiver<Event>, JoinSet<()>) {
    let config = Config::default().prefix(prefix).recovery_grace(GRACE);
    let mut context = Context::new(config.timeout(secs(10)), clock).unwrap();
    context.client = LISTENING_CLIENT;
    let store = source.open(&context, role).unwrap();
    let ((report, events), mut running) = (mpsc::unbounded_channel(), JoinSet::new());
    let runner = store.clone();
    running.spawn(async move {
        let pass_on = |events: Vec<Event>| events.into_iter().for_each(|e| drop(report.send(e)));
        runner.run(&pass_on).await;
    });
    store.ready().await.unwrap();
    (store, events, running)
}

impl<'a> Player<'a> {
    pub async fn start(
        source: &dyn Source,
        clock: Clock,
        prefix: &str,
        script: &'a Script,
    ) -> Self {
        let (store, events, running) = open(source, clock, prefix, script.role).await;
        let mut player = Self {
            script,
            store,
            events,
            _running: running,
            sent: Vec::new(),
            status: None,
            fences: BTreeMap::new(),
            first_seats: [0; TOKENS],
            ranks: BTreeMap::new(),
            transcript: Transcript::default(),
        };
        if script.role == Role::Node {
            player.join_quorum().await;
        }
        player
    }

    async fn join_quorum(&mut self) {
        self.status_where(|_| true).await;
        self.admit(ballot(0));
        self.status_where(|status| status.standing == Standing::Voter)
            .await;
    }

    fn admit(&self, counter: Fence) {
        if let Some(Status { epoch, .. }) = self.status {
            self.store.admit(Admission {
                epoch,
                counter,
                longest_grace: GRACE,
            });
        }
    }

    /// The hold of the token with this `index`, once its holder has gone.
    fn finished(&self, index: usize, left: Duration) -> Box<Finished> {
        let mut stake = self.stake(index, false);
        stake.reservation = Reservation::of(left, None);
        let fence = self.fence(self.token(index));
        Box::new(Finished { fence, stake })
    }

    fn fence(&self, token: Token) -> Fence {
        self.fences.get(&token).copied().unwrap_or(Fence(1))
    }

    async fn status_where(&mut self, is_wanted: impl Fn(&Status) -> bool) -> Status {
        loop {
            match self.status.filter(&is_wanted) {
                Some(status) => return status,
                None => drop(self.next_event().await),
            }
        }
    }

    fn token(&self, index: usize) -> Token {
        let is_listening = self.script.parts[index].is_listening;
        Token {
            client: if is_listening {
                LISTENING_CLIENT
            } else {
                DEAF_CLIENT
            },
            serial: index as u64,
        }
    }

    fn stake(&self, index: usize, downgrade: bool) -> Stake {
        let access = match self.script.parts[index].access {
            Access::Exclusive if downgrade => Access::Shared,
            access => access,
        };
        let seats = match (access, self.script.role) {
            (Access::Permits { count, of }, Role::Node) => {
                let first = self.first_seats[index].min((of - count) as u16);
                Some((first..first + count as u16).collect())
            }
            _ => None,
        };
        let about = About {
            count: self.sent.len() as u32,
            thread: "".into(),
            label: None,
        };
        Stake {
            access,
            seats,
            about,
            reservation: None,
        }
    }

    fn op(&mut self, index: usize, verb: Verb) -> Op {
        let (token, is_node) = (self.token(index), self.script.role == Role::Node);
        match verb {
            Verb::Acquire {
                lease,
                queues,
                stance,
                first_seat,
            } => {
                self.first_seats[index] = first_seat;
                let fence = ballot(self.sent.len() + 1);
                let rank = *self.ranks.entry(token).or_insert(fence.0);
                let approach = match self.script.parts[index].way {
                    Way::Redeem(other) if other != index => Approach::Redeem(self.token(other)),
                    Way::Beside(other) if other != index => Approach::Beside(self.token(other)),
                    _ if queues => Approach::Queue,
                    _ => Approach::Try,
                };
                // Only a waiter gives way or stands aside.
                let stance = if approach == Approach::Queue {
                    stance
                } else {
                    Stance::Keep
                };
                Op::Acquire {
                    lease,
                    approach,
                    stake: self.stake(index, false),
                    ballot: is_node.then_some(Ballot {
                        fence,
                        rank,
                        stance,
                    }),
                }
            }
            Verb::Renew {
                lease,
                refill,
                downgrade,
                reserve,
            } => Op::Renew {
                lease,
                fence: self.fence(token),
                stake: Stake {
                    reservation: Reservation::of(reserve.unwrap_or_default(), None),
                    ..self.stake(index, downgrade)
                },
                refill: refill && is_node,
            },
            Verb::Release => Op::Release(None),
            Verb::LeaveTicket => Op::Release(Some(Retain::Ticket(token.heir()))),
            Verb::LeaveReservation(left) => {
                Op::Release(Some(Retain::Reservation(self.finished(index, left))))
            }
            Verb::Restore(left) => Op::Restore(self.finished(index, left)),
            Verb::Break => Op::Break,
        }
    }

    pub async fn send(&mut self, calls: &[Call]) {
        let first = self.sent.len();
        // In the Lua, some ballots that are refused still raise the counter. That is harmless, and
        // this evens it out.
        self.admit(Fence(ballot(first).0 + BALLOT_STEP / 2));
        if self.script.role == Role::Node {
            // An admission takes effect after the requests that travel with it.
            self.inspect().await;
        }
        for call in calls {
            let request = match *call {
                Call::New(index, verb) => {
                    let op = self.op(index, verb);
                    let mut request = request(self.script.parts[index].name, self.token(index), op);
                    request.sent = Moment::from_nanos(self.sent.len() as u64);
                    request
                }
                _ if self.sent.is_empty() => continue,
                Call::Repeat => self.sent[self.sent.len() - 1].clone(),
                Call::Late(index) => index.get(&self.sent).clone(),
            };
            self.sent.push(request);
        }
        self.exchange(self.sent[first..].to_vec()).await;
    }

    pub async fn inspect(&mut self) {
        let look = |name| request(name, self.token(0), Op::Inspect);
        self.exchange(vec![look("a"), look("b")]).await;
    }

    /// Notices keep their order, so all have come once a last one has.
    pub async fn finish(mut self) -> Transcript {
        let token = Token {
            client: LISTENING_CLIENT,
            serial: TOKENS as u64,
        };
        let (lease, stake) = (secs(60), self.stake(0, false));
        let ballot = None;
        let approach = Approach::Try;
        // One of the first two takes the lock, whether or not the store is recovering.
        let ops = [
            Op::Acquire {
                lease,
                approach,
                stake: stake.clone(),
                ballot,
            },
            Op::Renew {
                lease,
                fence: Fence(1),
                stake,
                refill: false,
            },
            Op::Break,
        ];
        self.store
            .send(&mut ops.map(|op| request("end", token, op)).to_vec());
        while !matches!(self.next_event().await, Event::Notice(name, ..) if &*name == "end") {}
        self.transcript
    }

    async fn exchange(&mut self, mut requests: Vec<Request>) {
        (0..)
            .zip(&mut requests)
            .for_each(|(tag, request)| request.tag = tag);
        let (count, mut answers) = (requests.len(), BTreeMap::new());
        self.store.send(&mut requests);
        while answers.len() < count {
            if let Event::Answer(request, outcome) = self.next_event().await {
                answers.insert(request.tag, (request, outcome));
            }
        }
        for (request, outcome) in answers.into_values() {
            if let Outcome::Seen(seen) = &outcome {
                let fences = seen
                    .holders
                    .iter()
                    .filter_map(|(token, stored)| Some((*token, stored.fence()?)));
                self.fences.extend(fences);
            }
            self.transcript.answers.push((request, outcome));
        }
    }

    async fn next_event(&mut self) -> Event {
        let event = soon("the store reports", self.events.recv()).await.unwrap();
        match &event {
            Event::Status(status) => self.status = Some(*status),
            Event::Notice(name, token, notice) if &**name != "end" => {
                self.transcript
                    .notices
                    .push((name.clone(), *token, *notice));
            }
            _ => {}
        }
        event
    }
}

fn ballot(number: usize) -> Fence {
    Fence(FIRST_BALLOT + BALLOT_STEP * number as u64)
}

fn request(name: &str, token: Token, op: Op) -> Request {
    Request {
        name: Name::new(name).unwrap(),
        token,
        sent: Moment::START,
        tag: 0,
        op,
    }
}
