//! One topology's run: its servers, its clients, the faults of both, and the verdict.

use std::sync::Arc;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_core::{millis, secs};
use lock_testkit::history::{Event, Fact, History};
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::client::{Library, PATIENCE, Part};
use crate::crew::Member;
use crate::gauge::Gauge;
use crate::message::{Milestone, Order, machine_time};
use crate::options::{Options, Topology};
use crate::outcome::Outcome;
use crate::site::Site;

const CLIENTS: u32 = 4;
/// The first clients, one on each driver, are never killed, so that growth shows in them.
const VETERANS: usize = 2;
const PROGRESS_INTERVAL: Duration = secs(10);
/// Well over the longest lease.
const CLEAN_UP: Duration = secs(30);

struct Arena {
    topology: Topology,
    site: Site,
    origin: Duration,
    events: Arc<Mutex<Vec<Event>>>,
}

pub fn run(topology: Topology, options: &Options) -> Outcome {
    let mut random = Rng::with_seed(options.seed).fork();
    let arena = Arena {
        topology,
        site: Site::start(topology),
        origin: machine_time(),
        events: Arc::default(),
    };
    let mut crew: Vec<Member> = (0..CLIENTS)
        .map(|number| arena.hire(number, &mut random))
        .collect();
    for member in &crew {
        let is_connected = member.reaches(Milestone::Connected, PATIENCE);
        assert!(is_connected, "a client never connected");
    }
    let (storm, for_servers) = (Storm(Instant::now() + options.storm), random.fork());
    let keys = scope(|scope| {
        let keys = scope.spawn(|| arena.strike_servers(storm, for_servers));
        scope.spawn(|| arena.show_progress(storm));
        arena.strike_clients(&mut crew, storm, random);
        keys.join().expect("a fault broke off")
    });
    let (operations, faults) = arena.counts();
    let mut gauges = vec![("keys".into(), keys, 20)];
    for member in &crew[..VETERANS] {
        let (usage, library) = (member.usage.lock(), member.part.library);
        gauges.push((format!("KiB on {library:?}"), usage.kibibytes.clone(), 512));
        gauges.push((format!("tasks on {library:?}"), usage.tasks.clone(), 10));
    }
    arena.calm_down(crew);

    let history: History = arena.events.lock().drain(..).collect();
    if let Some(folder) = &options.histories {
        let lines: String = history
            .events()
            .iter()
            .map(|event| format!("{event}\n"))
            .collect();
        std::fs::write(folder.join(topology.name()), lines).expect("the history should be written");
    }
    Outcome {
        topology,
        storm: options.storm,
        operations,
        faults,
        gauges,
        violations: history.check(),
    }
}

/// When the faults end.
#[derive(Clone, Copy)]
struct Storm(Instant);

impl Storm {
    fn at_most(self, time: Duration) -> Duration {
        time.min(self.0.saturating_duration_since(Instant::now()))
    }

    /// Sleeps, and returns whether the storm is still on.
    fn outlasts(self, time: Duration) -> bool {
        sleep(self.at_most(time));
        Instant::now() < self.0
    }

    /// Either a blip, or long enough for leases to end and for failovers to start.
    fn fault_length(self, random: &mut Rng) -> Duration {
        let longest = random.choice([300, 2000, 7000]).unwrap();
        self.at_most(millis(random.u64(..longest)))
    }
}

impl Arena {
    fn note(&self, fact: Fact) {
        let (at, client) = (machine_time() - self.origin, 0);
        self.events.lock().push(Event { at, client, fact });
    }

    fn hire(&self, number: u32, random: &mut Rng) -> Member {
        let part = Part {
            number,
            url: self.site.url(),
            library: match self.topology {
                Topology::Control => Library::Recipe(self.site.servers()[0].port()),
                _ => [Library::RedisRs, Library::Fred][number as usize % 2],
            },
            is_veteran: (number as usize) < VETERANS,
            seed: random.u64(..),
            origin: self.origin,
        };
        Member::start(part, self.events.clone())
    }

    /// Returns how many keys there were before each fault.
    fn strike_servers(&self, storm: Storm, mut random: Rng) -> Gauge {
        let (mut faults, mut keys, mut rest) = (self.site.faults(), Gauge::default(), secs(2));
        loop {
            for &fault in &faults {
                if !storm.outlasts(rest) {
                    return keys;
                }
                keys.add(self.site.keys().len());
                let length = storm.fault_length(&mut random);
                let announce = |what| self.note(Fact::Fault(what));
                self.site.suffer(fault, length, &mut random, &announce);
                rest = millis(random.u64(500..8000));
            }
            random.shuffle(&mut faults);
        }
    }

    fn strike_clients(&self, crew: &mut [Member], storm: Storm, mut random: Rng) {
        let mut numbers = CLIENTS..;
        while storm.outlasts(millis(random.u64(..2000))) {
            let (index, length) = (random.usize(..crew.len()), storm.fault_length(&mut random));
            let (number, victim) = (crew[index].part.number, &mut crew[index]);
            let announce = |what: &str| self.note(Fact::Fault(format!("client {number}: {what}")));
            match random.u8(..5) {
                0 if index >= VETERANS => {
                    announce("killed");
                    victim.signal(Signal::KILL);
                    crew[index] = self.hire(numbers.next().unwrap(), &mut random);
                }
                0 | 1 => {
                    announce(&format!("frozen for {length:?}"));
                    victim.signal(Signal::STOP);
                    sleep(length);
                    victim.signal(Signal::CONT);
                }
                _ => {
                    let order = self.link_fault(&mut random);
                    announce(&format!("{order:?} for {length:?}"));
                    victim.tell(order);
                    sleep(length);
                    victim.tell(Order::Heal);
                }
            }
        }
    }

    fn link_fault(&self, random: &mut Rng) -> Order {
        let orders = [
            Order::Cut,
            Order::CutFromPort(random.choice(self.site.servers()).unwrap().port()),
            Order::CutNotices,
            Order::HoldRequests,
            Order::HoldReplies,
            Order::Delay(millis(random.u64(..400))),
            Order::Repeat,
            Order::SilenceConnections,
        ];
        random.choice(orders).unwrap()
    }

    /// How many holds and how many faults there have been.
    fn counts(&self) -> (usize, usize) {
        let events = self.events.lock();
        let count =
            |is_match: fn(&Fact) -> bool| events.iter().filter(|e| is_match(&e.fact)).count();
        (
            count(|fact| matches!(fact, Fact::Acquired { .. })),
            count(|fact| matches!(fact, Fact::Fault(_))),
        )
    }

    fn show_progress(&self, storm: Storm) {
        loop {
            let (name, left) = (
                self.topology.name(),
                storm.at_most(Duration::MAX).as_secs_f64(),
            );
            let (operations, faults) = self.counts();
            eprintln!("{name:8} {left:5.0} s to go: {operations} operations, {faults} faults");
            if !storm.outlasts(PROGRESS_INTERVAL) {
                return;
            }
        }
    }

    fn calm_down(&self, mut crew: Vec<Member>) {
        crew.iter_mut()
            .for_each(|member| member.tell(Order::Finish));
        for member in &crew {
            if !member.reaches(Milestone::Finished, 2 * PATIENCE) {
                self.note(Fact::LeftBehind(format!(
                    "a job of client {}",
                    member.part.number
                )));
            }
        }
        let clean_up = Storm(Instant::now() + CLEAN_UP);
        while !self.site.keys().is_empty() && clean_up.outlasts(millis(200)) {}
        for key in self.site.keys() {
            self.note(Fact::LeftBehind(key));
        }
    }
}
