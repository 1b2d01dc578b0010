//! Watches that resume after any failure, and record for how long the fleet was unseen.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures_util::StreamExt;
use kube::runtime::watcher::{self, Event as Seen, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::fleet::root_cause;
use crate::history::{Event, Recorder, Time};

/// Each watch is renewed this often, which bounds how long a dead connection goes unnoticed.
const WATCH_S: u32 = 10;
/// The least that an API server asks a throttled client to wait.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);
/// A watch that has resumed says nothing until an object changes. This long with no error is the
/// only sign that it works.
const QUIET: Duration = Duration::from_secs(5);

struct Outage {
    since: Time,
    why: String,
}

#[derive(Clone)]
pub struct Watches {
    recorder: Recorder,
    /// By the name of what fails.
    outages: watch::Sender<BTreeMap<String, Outage>>,
}

impl Watches {
    pub fn new(recorder: Recorder) -> Self {
        let outages = watch::Sender::default();
        Self { recorder, outages }
    }

    /// Tells `handle` of each change to the objects, for ever.
    pub async fn follow<K>(
        &self,
        api: Api<K>,
        config: watcher::Config,
        mut handle: impl FnMut(Seen<K>),
    ) where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let url = api.resource_url().to_owned();
        let name = format!("{url} {:?}", config.field_selector);
        let mut watch = watcher(api, config.timeout(WATCH_S)).boxed();
        let clock = self.recorder.clock();
        let (mut failing_since, mut is_listing) = (None, false);
        loop {
            let asked = clock.now();
            let working_at = match timeout(QUIET, watch.next()).await {
                Ok(None) => return,
                Ok(Some(Ok(seen))) => {
                    is_listing = matches!(seen, Seen::Init | Seen::InitApply(_));
                    handle(seen);
                    clock.now()
                }
                Ok(Some(Err(error))) => {
                    // One failure is routine: a load balancer's reset, or an expired version.
                    if let Some(since) = failing_since {
                        let why = format!("cannot watch {url}: {}", root_cause(&error));
                        self.fails(&name, since, why);
                        sleep(FAILURE_PAUSE).await;
                    }
                    failing_since.get_or_insert(clock.now());
                    continue;
                }
                Err(_) => asked,
            };
            if !is_listing && failing_since.take().is_some() {
                self.works(&name, working_at);
            }
        }
    }

    pub fn fails(&self, name: &str, since: Time, why: String) {
        self.outages.send_modify(|outages| {
            if outages.is_empty() {
                tracing::warn!("{why}; the run goes on, with the fleet unseen");
            }
            outages.insert(name.to_owned(), Outage { since, why });
        });
    }

    pub fn works(&self, name: &str, at: Time) {
        self.outages.send_modify(|outages| {
            let Some(Outage { since: from, .. }) = outages.remove(name) else {
                return;
            };
            self.recorder.event_at(at, Event::FleetUnseen { from });
            if outages.is_empty() {
                tracing::info!("the fleet is in sight again");
            }
        });
    }

    /// Why the fleet is unseen, if it is.
    pub fn failure(&self) -> Option<String> {
        Some(self.outages.borrow().values().next()?.why.clone())
    }

    /// Records an outage that lasts to the end of the run.
    pub fn finish(&self) {
        if let Some(from) = self.outages.borrow().values().map(|it| it.since).min() {
            self.recorder.event(Event::FleetUnseen { from });
        }
    }
}
