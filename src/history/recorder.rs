//! The handle through which the coordinator's parts add to a history.

use std::sync::Arc;

use super::{Clock, Event, PodEvent, PodName, Record, Time};

/// Hands each event straight to a sink, so that there is no queue to overflow.
#[derive(Clone)]
pub struct Recorder {
    clock: Clock,
    sink: Arc<dyn Fn(Record) + Send + Sync>,
}

impl Recorder {
    pub fn new(clock: Clock, sink: impl Fn(Record) + Send + Sync + 'static) -> Self {
        let sink = Arc::new(sink);
        Self { clock, sink }
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Records something that the coordinator sees now.
    pub fn event(&self, event: Event) {
        self.event_at(self.clock.now(), event);
    }

    pub fn event_at(&self, at: Time, event: Event) {
        let shard = None;
        self.record(Record { at, shard, event });
    }

    pub fn pod(&self, pod: &PodName, change: PodEvent) {
        let pod = pod.clone();
        self.event(Event::Pod { pod, change });
    }

    pub fn record(&self, record: Record) {
        (self.sink)(record);
    }
}
