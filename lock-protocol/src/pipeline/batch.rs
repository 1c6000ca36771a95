//! Requests that have left the queue. However they are dropped, each still gets an answer.

use foldhash::{HashMap, HashMapExt};
use lock_core::store::{Admission, Request};

use super::Pipeline;
use super::commit::CALLS_IN_FLIGHT;
use crate::keys::RecordKey;
use crate::wire::Call;

/// A queue up to this long leaves in one call, and a longer one in several.
const USUAL_BATCH: usize = 86;
/// A request takes up to three arguments, and some services allow only 3,999.
const LARGEST_BATCH: usize = 1000;

/// Calls that have no answer yet. If it is dropped, their requests go back to the pipeline as in doubt.
pub struct Batch<'a> {
    pipeline: &'a Pipeline,
    pub calls: Vec<Call>,
    pub is_check: bool,
    pub admission: Option<Admission>,
    /// Whether its first call brings the script along.
    pub loads_script: bool,
}

impl Pipeline {
    pub(super) fn take_batch(&self) -> Option<Batch<'_>> {
        let mut queue = self.queue.lock();
        let waiting = queue.requests.len();
        if waiting == 0 && !queue.wants_check {
            queue.requests.shrink_to(LARGEST_BATCH);
            return None;
        }
        let size = (waiting / CALLS_IN_FLIGHT).clamp(USUAL_BATCH, LARGEST_BATCH);
        let requests = queue.requests.drain(..size.min(waiting)).collect();
        let is_check = std::mem::take(&mut queue.wants_check);
        let loads_script = waiting > 0 && std::mem::take(&mut queue.needs_script);
        let admission = queue.admission.take();
        drop(queue);
        Some(Batch {
            pipeline: self,
            calls: self.calls_for(requests),
            is_check,
            admission,
            loads_script,
        })
    }

    /// One call, or on Cluster one for each slot.
    fn calls_for(&self, requests: Vec<Request>) -> Vec<Call> {
        if requests.is_empty() {
            return Vec::new();
        } else if self.common.cluster.is_none() {
            return vec![Call::new(RecordKey::Whole, requests)];
        }
        let mut slots = HashMap::<_, Vec<Request>>::with_capacity(requests.len());
        for request in requests {
            let slot = slots.entry(self.common.keys.slot(&request.name));
            slot.or_insert_with(|| Vec::with_capacity(1)).push(request);
        }
        let call = |(slot, requests)| Call::new(RecordKey::Slot(slot), requests);
        slots.into_iter().map(call).collect()
    }
}

impl Batch<'_> {
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.calls.iter().flat_map(|call| &call.requests)
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if !self.calls.is_empty() {
            let requests = self.calls.drain(..).flat_map(|call| call.requests);
            self.pipeline.queue.lock().in_doubt.extend(requests);
        }
    }
}
