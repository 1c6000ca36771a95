//! Requests that have left the queue. However they are dropped, each still gets an answer.

use foldhash::{HashMap, HashMapExt};
use lock_core::store::{Admission, Event, Request};

use super::{Lane, Layout};
use crate::keys::RecordKey;
use crate::wire::{Call, Script};

/// Calls that have no answer yet. If it is dropped, their requests go back to the lane as in doubt.
pub struct Batch<'a> {
    lane: &'a Lane,
    pub calls: Vec<Call>,
    pub admission: Option<Admission>,
    pub script: Script,
}

impl<'a> Batch<'a> {
    pub fn new(
        lane: &'a Lane,
        requests: Vec<Request>,
        probes: Vec<RecordKey>,
        admission: Option<Admission>,
    ) -> Self {
        let mut calls: Vec<Call> = probes
            .into_iter()
            .map(|key| Call::new(key, Vec::new()))
            .collect();
        if lane.common.layout != Layout::Whole {
            let mut slots = HashMap::<_, Vec<Request>>::with_capacity(requests.len());
            for request in requests {
                let slot = slots.entry(lane.common.keys.slot(&request.name));
                slot.or_insert_with(|| Vec::with_capacity(1)).push(request);
            }
            let call = |(slot, requests)| Call::new(RecordKey::Slot(slot), requests);
            calls.extend(slots.into_iter().map(call));
        } else if !requests.is_empty() {
            calls.push(Call::new(RecordKey::Whole, requests));
        }
        Self {
            lane,
            calls,
            admission,
            script: Script::Cached,
        }
    }

    pub fn requests(&self) -> usize {
        self.calls.iter().map(|call| call.requests.len()).sum()
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if !self.calls.is_empty() {
            let requests = self.calls.drain(..).flat_map(|call| call.requests);
            self.lane.queue.lock().in_doubt.extend(requests);
        }
    }
}

/// Events that may not be reported yet. If it is dropped, their requests are in doubt too.
pub struct Pending<'a> {
    pub lane: &'a Lane,
    pub events: Vec<Event>,
}

impl Pending<'_> {
    pub fn into_events(mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        for event in self.events.drain(..) {
            match event {
                Event::Answer(request, _) => self.lane.queue.lock().in_doubt.push(request),
                // The next connection starts with a recheck.
                Event::Notice(..) | Event::Recheck | Event::Status(_) => {}
            }
        }
    }
}
