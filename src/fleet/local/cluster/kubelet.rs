//! One pod's life: start, probes, restarts, and the order and timing of its termination.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Cluster;
use crate::fleet::local::container::{Container, Failure};
use crate::fleet::model::{PodId, Stop};
use crate::fleet::process::Process;
use crate::fleet::procfs;
use crate::history::{PodEvent, StoppedBy, Time};
use crate::scenario::{Probe, Protocol};

pub const READY_PATH: &str = "/ready";
const LIVE_PATH: &str = "/healthz";
/// The least time between the starts of two pods. Fifty at once stall the players on two cores.
pub const START_GAP: Duration = Duration::from_millis(50);
/// The first restart is immediate. The wait then doubles from the first of these to the second.
const BACKOFF: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(300));
/// After running for this long, a container restarts with no wait again.
const BACKOFF_RESET: Duration = Duration::from_secs(600);
/// How often drainproof asks for readiness for its own use, apart from the probe.
pub const DIRECT_PERIOD: Duration = Duration::from_millis(100);

/// What a probe that succeeds has shown.
enum Answer {
    Ready,
    PortOpen,
}

pub struct Kubelet {
    pub cluster: Arc<Cluster>,
    pub id: PodId,
    pub container: Container,
    pub stop: watch::Receiver<Option<Stop>>,
    /// The pod stands for one that was running before the players came, so it starts at once.
    pub initial: bool,
    /// Whether this container has been seen on its UDP port. Looking costs a row for each player.
    pub udp_bound: AtomicBool,
}

impl Kubelet {
    pub async fn run(self) {
        let spec = &self.cluster.spec;
        let mut wait = if self.initial {
            Duration::ZERO
        } else {
            spec.startup_delay.0
        };
        let mut backoff = Duration::ZERO;
        loop {
            let due = async {
                sleep(wait).await;
                if !self.initial {
                    let _turn = self.cluster.next_to_start.lock().await;
                    sleep(START_GAP).await;
                }
            };
            tokio::select! {
                biased;
                _ = self.stop_order(|_| true) => break,
                () = due => {}
            }
            let began = Instant::now();
            self.run_container().await;
            wait = if began.elapsed() < BACKOFF_RESET {
                backoff
            } else {
                Duration::ZERO
            };
            backoff = (wait * 2).clamp(BACKOFF.0, BACKOFF.1);
            if !wait.is_zero() && self.stop.borrow().is_none() {
                self.record(PodEvent::Note(format!(
                    "CrashLoopBackOff: restarting in {wait:?}"
                )));
            }
        }
        self.cluster.gone(self.id);
        // The Service may still send players here, and they must not meet another program.
        sleep(spec.routing_lag.0 * 2).await;
    }

    fn record(&self, event: PodEvent) {
        self.cluster.record(self.id, event);
    }

    async fn stop_order(&self, filter: impl Fn(&Stop) -> bool) -> Stop {
        let mut stop = self.stop.clone();
        let order = stop
            .wait_for(|stop| stop.as_ref().is_some_and(&filter))
            .await;
        match order.ok().and_then(|stop| *stop) {
            Some(stop) => stop,
            None => pending().await,
        }
    }

    /// Starts the container, and returns when it has exited.
    async fn run_container(&self) {
        self.udp_bound.store(false, Ordering::Relaxed);
        let mut process = self.container.start().await;
        self.cluster.started(self.id, process.supervisor);
        let ended = process.ended();
        let until_killed = async {
            let stop = tokio::select! {
                stop = self.stop_order(|_| true) => stop,
                stop = self.probe_liveness() => stop,
            };
            tokio::select! {
                biased;
                _ = self.stop_order(|stop| stop.by == StoppedBy::Kill) => {}
                () = self.terminate(&mut process, stop) => {}
                never = self.ask_directly() => match never {},
            }
            process.kill();
            pending::<Infallible>().await
        };
        let exit = tokio::select! {
            biased;
            exit = ended => exit,
            never = until_killed => match never {},
            never = self.probe_readiness() => match never {},
        };
        self.cluster.exited(self.id, exit);
    }

    /// Runs the hook and sends SIGTERM. Returns when SIGKILL is due.
    async fn terminate(&self, process: &mut Process, stop: Stop) {
        let deadline = self.instant(stop.hook_deadline());
        if let Some(hook) = &self.cluster.spec.pre_stop {
            self.record(PodEvent::HookStarted);
            match hook.sleep() {
                Some(span) => self.record(PodEvent::HookSleeps { span }),
                None => self.set_hook_running(true),
            }
            // A hook that is still running at the deadline has not failed, and has no end to record.
            if let Ok(result) = timeout_at(deadline, self.container.run_hook(hook)).await {
                let error = result.err().map(|failure| failure.to_string());
                self.record(PodEvent::HookEnded { error });
            }
            self.set_hook_running(false);
        }
        self.record(PodEvent::Signalled);
        let wrapper = self.cluster.state.borrow().runtimes[&self.id].wrapper;
        if let Some(program) = wrapper {
            self.record(PodEvent::Wrapper(program.into()));
        }
        process.terminate().await;
        sleep_until(self.instant(stop.kill_time(self.cluster.now()))).await;
    }

    fn set_hook_running(&self, running: bool) {
        self.cluster.change_pod(self.id, |_, runtime| {
            runtime.peers.hook_is_running = running
        });
    }

    fn instant(&self, time: Time) -> Instant {
        self.cluster.recorder.clock().instant(time).into()
    }

    /// Watches for the server to show that it has begun to drain, which a probe is too slow to see.
    async fn ask_directly(&self) -> Infallible {
        let probe = &self.cluster.spec.readiness;
        let (mut last, mut pause) = (None, DIRECT_PERIOD);
        loop {
            let ready = match self.ask(probe, READY_PATH).await {
                // A server that drains keeps its port open too.
                Ok(Answer::PortOpen) => None,
                Ok(Answer::Ready) => Some(true),
                Err(Failure::TimedOut(_)) => None,
                Err(_) => Some(false),
            };
            if let Some(ready) = ready.filter(|&ready| last.replace(ready) != Some(ready)) {
                self.record(PodEvent::Asked { ready });
            }
            sleep(pause).await;
            pause = (pause + DIRECT_PERIOD).min(DIRECT_PERIOD * 5);
        }
    }

    /// One probe, begun when `due`. A probe that overruns its period delays the next.
    async fn probe(&self, probe: &Probe, path: &str, due: &mut Instant) -> Result<(), Failure> {
        sleep_until(*due).await;
        *due = Instant::now() + probe.period.0;
        self.ask(probe, path).await.map(drop)
    }

    /// A TCP or UDP server need not speak HTTP, so by default an open port is enough.
    async fn ask(&self, probe: &Probe, path: &str) -> Result<Answer, Failure> {
        let connecting = Probe {
            tcp: true,
            ..probe.clone()
        };
        let probe = match self.cluster.spec.protocol {
            Protocol::Tcp if probe.asks_nothing() => &connecting,
            Protocol::Udp if probe.asks_nothing() => {
                match self.container.ask(&connecting, path).await {
                    Ok(()) => probe,
                    Err(_) if self.is_udp_bound().await => return Ok(Answer::PortOpen),
                    Err(why) => return Err(why),
                }
            }
            _ => probe,
        };
        self.container.ask(probe, path).await?;
        Ok(if probe.tcp {
            Answer::PortOpen
        } else {
            Answer::Ready
        })
    }

    async fn is_udp_bound(&self) -> bool {
        let port = self.container.port.address.port();
        let bound = self.udp_bound.load(Ordering::Relaxed)
            || spawn_blocking(move || procfs::is_udp_bound(port))
                .await
                .unwrap_or(false);
        self.udp_bound.store(bound, Ordering::Relaxed);
        bound
    }

    /// Goes on while the pod terminates, as a kubelet's does.
    async fn probe_readiness(&self) -> Infallible {
        let probe = &self.cluster.spec.readiness;
        let (mut successes, mut failures) = (0, 0);
        let mut ready = false;
        let mut due = Instant::now() + probe.initial_delay.0;
        loop {
            let starting = self.initial && self.cluster.is_starting();
            if starting && !ready {
                due = Instant::now() + DIRECT_PERIOD / 2;
            }
            match self.probe(probe, READY_PATH, &mut due).await {
                Ok(()) => {
                    (successes, failures) = (successes + 1, 0);
                    ready |= successes >= probe.successes;
                    if ready {
                        self.cluster.probed(self.id, None);
                    }
                }
                Err(why) => {
                    (successes, failures) = (0, failures + 1);
                    ready &= failures < probe.failures;
                    if !ready {
                        self.cluster.probed(self.id, Some(why.to_string()));
                    }
                }
            }
        }
    }

    /// Returns when the container is to be restarted.
    async fn probe_liveness(&self) -> Stop {
        let Some(probe) = &self.cluster.spec.liveness else {
            return pending().await;
        };
        // The first pods stand for ones that were already running, so a slow start fails no probe.
        while self.initial && self.cluster.is_starting() {
            sleep(DIRECT_PERIOD).await;
        }
        let mut due = Instant::now() + probe.initial_delay.0;
        let mut failures = 0;
        loop {
            let Err(why) = self.probe(probe, LIVE_PATH, &mut due).await else {
                failures = 0;
                continue;
            };
            failures += 1;
            if failures >= probe.failures {
                self.record(PodEvent::Note(format!("liveness probe failed: {why}")));
                let grace = self.cluster.spec.grace.0;
                let stop = Stop::new(StoppedBy::Liveness, self.cluster.now(), grace);
                self.record(stop.event());
                return stop;
            }
        }
    }
}
