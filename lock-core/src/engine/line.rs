//! Everything that one client has going on for one name.

use std::sync::Arc;

use super::desk::Desk;
use super::queue::Queue;
use super::tenure::{Loss, Reply, Tenure};
use super::tenures::Tenures;
use super::timers::{Alarm, Timer};
use super::waiter::{Waiter, WaiterId};
use crate::hold::Hold;
use crate::store::{Name, Notice, Outcome, Request, Token};
use crate::time::Moment;

/// The client's holds on a name, and the tasks that wait for it.
#[derive(Default)]
pub struct Line {
    pub tenures: Tenures,
    /// A name that is only held takes no memory for these.
    queues: Option<Box<Queues>>,
}

struct Queues {
    ordinary: Queue,
    /// A call that does not go through the server's queue waits behind nobody here either.
    bypasses: Vec<Queue>,
    timer: Timer,
}

impl Queues {
    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        std::iter::once(&mut self.ordinary).chain(&mut self.bypasses)
    }
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.tenures.is_empty() && self.queues.is_none()
    }

    pub fn is_contended(&self, desk: &Desk) -> bool {
        let is_awaited = self.queues.as_ref().is_some_and(|q| !q.ordinary.is_empty());
        is_awaited || self.tenures.access(desk).is_some()
    }

    fn queues(&mut self) -> (impl Iterator<Item = &mut Queue>, &mut Tenures) {
        let queues = self.queues.iter_mut().flat_map(|queues| queues.iter_mut());
        (queues, &mut self.tenures)
    }

    pub fn arrive(&mut self, name: &Name, waiter: Waiter, desk: &mut Desk) {
        if let Some(result) = self.tenures.reenter(&waiter, desk) {
            return waiter.finish(result, desk);
        }
        let queues = self.queues.get_or_insert_with(|| {
            Box::new(Queues {
                ordinary: Queue::new(name.clone()),
                bypasses: Vec::new(),
                timer: Timer::default(),
            })
        });
        if waiter.terms.bypass.is_some() {
            let mut own = Queue::new(name.clone());
            own.arrive(waiter, &mut self.tenures, desk);
            queues.bypasses.push(own);
        } else {
            queues.ordinary.arrive(waiter, &mut self.tenures, desk);
        }
    }

    pub fn cancel(&mut self, id: WaiterId, desk: &mut Desk) {
        self.queues().0.for_each(|queue| queue.cancel(id, desk));
    }

    pub fn wake(&mut self, id: WaiterId, desk: &mut Desk) {
        let (queues, tenures) = self.queues();
        queues.for_each(|queue| queue.wake(id, tenures, desk));
    }

    /// The last guard of `hold` is gone.
    pub fn release(
        &mut self,
        hold: &Arc<Hold>,
        reply: Option<Reply>,
        is_wanted: bool,
        desk: &mut Desk,
    ) {
        let queue = match &mut self.queues {
            Some(queues) => &mut queues.ordinary,
            None => &mut Queue::new(hold.name.clone()),
        };
        queue.release(hold, reply, is_wanted, &mut self.tenures, desk);
    }

    /// Returns whether the answer was for one of this line's holds or places.
    pub fn answered(&mut self, request: &Request, outcome: &Outcome, desk: &mut Desk) -> bool {
        let (mut queues, tenures) = self.queues();
        let answer = |tenure: &mut Tenure, desk: &mut Desk| tenure.answered(request, outcome, desk);
        match tenures.with(request.token, desk, answer) {
            Some(true) => tenures.lose(request.token, Loss::Taken, desk),
            Some(false) => {}
            None => return queues.any(|queue| queue.answered(request, outcome, tenures, desk)),
        }
        true
    }

    /// Returns whether the notice was for one of this line's holds or places.
    pub fn notified(&mut self, token: Token, notice: Notice, desk: &mut Desk) -> bool {
        let (mut queues, tenures) = self.queues();
        if tenures.get(token).is_none() {
            return queues.any(|queue| queue.notified(token, notice, tenures, desk));
        }
        match notice {
            Notice::Granted { .. } => {}
            Notice::Wake => _ = tenures.with(token, desk, |tenure, desk| tenure.confirm_now(desk)),
            Notice::Revoked => tenures.lose(token, Loss::Taken, desk),
        }
        true
    }

    pub fn recheck(&mut self, desk: &mut Desk) {
        for token in self.tenures.tokens() {
            self.notified(token, Notice::Wake, desk);
        }
        self.queues().0.for_each(|queue| queue.recheck(desk));
    }

    pub fn close(&mut self, desk: &mut Desk) {
        let (queues, tenures) = self.queues();
        queues.for_each(|queue| queue.close(tenures, desk));
        for token in tenures.tokens() {
            tenures.lose(token, Loss::Closed, desk);
        }
    }

    /// Does whatever the last change or the time calls for, and sets the timer.
    pub fn advance(&mut self, desk: &mut Desk) {
        let Some(queues) = &mut self.queues else {
            return;
        };
        let dues = queues.iter_mut();
        let due = dues
            .map(|queue| queue.tend_places(&self.tenures, desk))
            .min();
        queues.bypasses.retain(|queue| !queue.is_empty());
        let alarm = || Alarm::Line(queues.ordinary.name.clone());
        desk.set(&mut queues.timer, due.unwrap_or(Moment::NEVER), alarm);
        if queues.ordinary.is_empty() && queues.bypasses.is_empty() {
            self.queues = None;
        }
    }
}
