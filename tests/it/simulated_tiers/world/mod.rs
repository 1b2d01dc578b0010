//! Plays a tier in virtual time, and writes the history that a real run of it would.
//!
//! This file has the clock, the steps and the samples. The product's own sequencer and live view
//! time the steps. `players` has the bots and their matches, and `pods` the platform and the server.

mod players;
mod pods;
mod rematches;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use drainproof::history::{
    Disconnect, Event, Record, RunEnd, Sample, SeatEnd, ShardId, StepId, StoppedBy, Time,
};
use drainproof::internal::{
    Condition, Disruption, Driver, LiveView, Next, Sequencer, Timing, parse_scenario,
};

use super::tier::{Dice, Fault, Hook, Tier};
use super::truth::{Account, Removal};
use players::{Match, Player};
use pods::Pod;

/// How often the steps look at the live view: about as often as workers send their records.
const POLL: f64 = 0.2;
const QUEUE_TIMEOUT: f64 = 30.0;
const SHARD: ShardId = ShardId(0);
/// Cloning a histogram costs far less than making one.
static EMPTY_SAMPLE: LazyLock<Sample> = LazyLock::new(Sample::default);

/// Something that is to happen. The numbers are those of a player, a match or a pod.
enum Due {
    Poll,
    Sample,
    Incident,
    Record(Box<Record>),

    Arrival,
    Dial(usize),
    Started {
        player: usize,
        game: usize,
    },
    SeatEnded {
        player: usize,
        end: SeatEnd,
        heard: f64,
    },
    Refused {
        player: usize,
        why: Disconnect,
    },

    Start(usize),
    Eliminate(usize),
    End(usize),
    BreakOver {
        pod: usize,
        game: usize,
    },
    SentAway(usize),
    Rejoin {
        game: usize,
        from: f64,
    },

    Run(usize),
    Ready(usize, bool),
    Route(usize, bool),
    Hook(usize),
    HookPoll(usize),
    Sigterm(usize),
    Signalled(usize),
    CloseLobby(usize),
    Limit(usize),
    Cut(usize),
    Exit(usize, i32),
    Gone(usize),
}

struct World<'a> {
    tier: &'a Tier,
    dice: Dice,
    now: f64,
    /// By time in microseconds, and then in the order of scheduling.
    agenda: BTreeMap<(u64, u64), Due>,
    scheduled: u64,
    history: Vec<Record>,
    live: LiveView,
    account: Account,

    players: Vec<Player>,
    matches: Vec<Match>,
    /// Players that have not gone home, and those of them that hold a seat.
    present: u64,
    seated: u64,
    arrivals_per_s: f64,
    winding_down: bool,
    /// The next sample. Only some tiers record latencies, which are slow to add up.
    sample: Sample,
    timed: bool,
    /// For how long in every 7 s the bots do not read their sockets.
    hiccup: f64,

    pods: Vec<Pod>,
    replicas: usize,
    revision: u32,
    is_new_version: bool,
    next_route: usize,
    step_began: f64,
}

fn time(seconds: f64) -> Time {
    Time((seconds * 1e6) as u64)
}

fn span(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// The history of a run of `tier`, and its servers' own account.
pub fn play(tier: &Tier) -> (Vec<Record>, Account) {
    let text = tier.scenario() + "fleet: {local: {}}";
    let scenario = parse_scenario(&text, "tier.yaml", ".".as_ref(), &[]).unwrap();
    let plan = scenario.plan(jiff::Timestamp::UNIX_EPOCH);
    let mut dice = Dice::new(!tier.seed);
    let mut world = World {
        tier,
        now: 0.0,
        agenda: BTreeMap::new(),
        scheduled: 0,
        history: Vec::new(),
        live: LiveView::new(&plan),
        account: Account::default(),
        players: Vec::new(),
        matches: Vec::new(),
        present: 0,
        seated: 0,
        arrivals_per_s: 0.0,
        winding_down: false,
        sample: EMPTY_SAMPLE.clone(),
        timed: dice.chance(0.05),
        hiccup: f64::from(dice.chance(0.2)) * dice.between(0.02, 0.15),
        dice,
        pods: Vec::new(),
        replicas: tier.replicas,
        revision: 1,
        is_new_version: false,
        next_route: 0,
        step_began: 0.0,
    };
    world.record(Event::RunStarted(Box::new(plan)));
    world.found_pods();
    world.now = world.dice.between(0.3, 1.0);
    world.record(Event::WorkerStarted {
        name: "worker".into(),
        shards: vec![SHARD],
    });
    world.after(0.0, Due::Poll);
    world.after(1.0 - world.now, Due::Sample);
    let incident = tier.ramp + world.dice.between(0.5, tier.hold + tier.typical);
    world.after(incident, Due::Incident);
    let timing = Timing {
        length: span(tier.declared),
        overdue: span(world.overdue()),
        silence: span(tier.silence),
        queue_timeout: span(QUEUE_TIMEOUT),
    };
    let mut sequencer = Sequencer::start(&scenario, timing, time(world.now), &mut world);
    while !world.is_over() {
        let ((at, _), due) = world.agenda.pop_first().unwrap();
        world.now = world.now.max(at as f64 / 1e6);
        let polls = matches!(due, Due::Poll);
        world.handle(due);
        while polls && !world.winding_down {
            match sequencer.advance(time(world.now), &mut world) {
                Next::Now => {}
                Next::Later => break,
                Next::Never => {
                    world.winding_down = true;
                    world.record(Event::WindDown);
                }
            }
        }
    }
    world.now += 0.5;
    world.report(Event::ShardEnded);
    world.record(Event::RunEnded(RunEnd::Finished));
    world.close_account();
    (world.history, world.account)
}

impl World<'_> {
    fn after(&mut self, delay: f64, due: Due) {
        self.scheduled += 1;
        let at = ((self.now + delay) * 1e6).round() as u64;
        self.agenda.insert((at, self.scheduled), due);
    }

    fn store(&mut self, record: Record) {
        self.live.observe(&record);
        self.history.push(record);
    }

    /// Records an event of the swarm's.
    fn report(&mut self, event: Event) {
        let (at, shard) = (time(self.now), Some(SHARD));
        self.store(Record { at, shard, event });
    }

    fn has(&self, fault: Fault) -> bool {
        self.tier.fault == Some(fault)
    }

    /// How long after its start the bots give a match up.
    fn overdue(&self) -> f64 {
        self.tier.declared + (self.tier.declared / 4.0).max(5.0)
    }

    fn is_over(&self) -> bool {
        self.winding_down && self.seated == 0 && self.pods.iter().all(|pod| pod.live.is_empty())
    }

    fn handle(&mut self, due: Due) {
        match due {
            Due::Poll => {
                self.count_connections();
                self.after(POLL, Due::Poll);
            }
            Due::Sample => self.take_sample(),
            Due::Incident => self.incident(),
            Due::Record(record) => self.store(*record),
            Due::Arrival => self.arrive(),
            Due::Dial(player) => self.dial(player),
            Due::Started { player, game } => self.hear_start(player, game),
            Due::SeatEnded { player, end, heard } => self.hear_end(player, end, heard),
            Due::Refused { player, why } => self.hear_refusal(player, why),
            Due::Start(game) => self.start(game),
            Due::Eliminate(game) => self.eliminate(game),
            Due::End(game) => self.end(game),
            Due::BreakOver { pod, game } => self.end_break(pod, game),
            Due::SentAway(player) => self.hear_goodbye(player),
            Due::Rejoin { game, from } => self.rejoin(game, from),
            Due::Run(pod) => self.run(pod),
            Due::Ready(pod, ready) => self.set_ready(pod, ready),
            Due::Route(pod, routed) => self.pods[pod].routed = routed,
            Due::Gone(pod) => self.remove(pod),
            Due::Hook(pod)
            | Due::HookPoll(pod)
            | Due::Sigterm(pod)
            | Due::Signalled(pod)
            | Due::CloseLobby(pod)
            | Due::Limit(pod)
            | Due::Cut(pod)
            | Due::Exit(pod, _)
                if !self.pods[pod].running => {}
            Due::Hook(pod) => self.run_hook(pod),
            Due::HookPoll(pod) => self.poll_hook(pod),
            Due::Sigterm(pod) => self.send_sigterm(pod),
            Due::Signalled(pod) => self.handle_sigterm(pod),
            Due::CloseLobby(pod) => self.close_lobby(pod),
            Due::Limit(pod) => self.reach_limit(pod),
            Due::Cut(pod) => self.cut_connections(pod),
            Due::Exit(pod, code) => self.exit(pod, code),
        }
    }

    fn take_sample(&mut self) {
        self.tend_lobbies();
        let mut sample = std::mem::replace(&mut self.sample, EMPTY_SAMPLE.clone());
        let queued: usize = self.pods.iter().map(|pod| pod.lobby.len()).sum();
        sample.seated = self.seated;
        sample.players = self.seated + queued as u64;
        sample.player_us = self.present * 1_000_000;
        if self.timed && self.seated > 0 {
            let inputs = self.seated * 5;
            (sample.inputs_due, sample.inputs_sent) = (inputs, inputs);
            let rtt = span(self.dice.between(0.0002, 0.002));
            sample.rtt.record_many(rtt, inputs);
        }
        self.report(Event::Sample(Box::new(sample)));
        self.after(1.0, Due::Sample);
    }

    fn close_account(&mut self) {
        let mut lags = Vec::new();
        // How long each pod of the old and of the new version sat empty.
        let mut idled = [Vec::new(), Vec::new()];
        for (index, pod) in self.pods.iter().enumerate() {
            let Some(stop) = &pod.stop else { continue };
            let sigterm = stop.sigterm.unwrap_or(f64::MAX);
            let mut emptied = None;
            for game in self
                .matches
                .iter()
                .filter(|game| game.was_on(index, stop.at))
            {
                let step = &mut self.account.removals[stop.removal];
                if game.started.is_some_and(|at| at <= stop.at) {
                    step.after_stop = step.after_stop.max(game.ends - stop.at);
                }
                step.after_sigterm = step.after_sigterm.max(game.ends - sigterm);
                emptied = Some(game.ends.max(emptied.unwrap_or(0.0)));
            }
            if let Some(exit) = stop.exit.filter(|_| self.has(Fault::SleepsOnSigterm)) {
                idled[usize::from(pod.is_new_version)].push(exit - emptied.unwrap_or(stop.at));
            } else if self.has(Fault::RematchesUntilTimer) {
                lags.extend(stop.exit.zip(emptied).map(|(exit, emptied)| exit - emptied));
            } else if let Hook::Sleep { .. } = self.tier.hook {
                lags.extend(emptied.map(|emptied| sigterm - emptied));
            }
        }
        let sleeps = self.has(Fault::SleepsOnSigterm);
        let is_blind = self.tier.cluster && !self.tier.knows_pods();
        if sleeps && !is_blind {
            let leeway = if self.tier.cluster { 2.5 } else { 1.5 };
            let alike =
                |spans: &Vec<f64>| spans.iter().all(|a| spans.iter().all(|b| a - b <= leeway));
            self.account.timed_like_a_drain = idled.iter().all(alike);
            return;
        }
        if sleeps || self.has(Fault::IdleWorkload) {
            lags = Vec::from_iter((0..self.account.removals.len()).map(|n| self.idle_lag(n)));
        }
        let is_close = |lag: &f64| (-1.0..=2.5).contains(lag);
        self.account.timed_like_a_drain = !lags.is_empty() && lags.iter().all(is_close);
    }

    /// How long the last pod of a step outlived the last match that it could have held.
    fn idle_lag(&self, removal: usize) -> f64 {
        let stops = self.pods.iter().filter_map(|pod| pod.stop.as_ref());
        let stops = stops.filter(|stop| stop.removal == removal);
        let first = stops.clone().map(|stop| stop.at).fold(f64::MAX, f64::min);
        let last = stops.clone().map(|stop| stop.at).fold(0.0, f64::max);
        let exit = stops.filter_map(|stop| stop.exit).fold(0.0, f64::max);
        // Later matches may have been on new pods, and earlier ones cannot have been.
        let held = |game: &&Match| {
            game.formed <= first || (game.formed <= last + 2.0 && game.ends <= exit + 1.0)
        };
        exit - self
            .matches
            .iter()
            .filter(held)
            .map(|game| game.ends)
            .fold(0.0, f64::max)
    }
}

impl<'a> Driver<'a> for World<'_> {
    fn record(&mut self, event: Event) {
        let (at, shard) = (time(self.now), None);
        self.store(Record { at, shard, event });
    }

    fn holds(&self, condition: Condition) -> bool {
        condition.holds(&self.live, time(self.now), 0)
    }

    fn set_load(&mut self, to: f64, over: Duration) {
        let (players, arrivals_per_s) = match self.tier.arrivals {
            true => (0, to),
            false => (to as u64, 0.0),
        };
        self.record(Event::LoadAsked {
            players,
            arrivals_per_s,
        });
        self.arrivals_per_s = arrivals_per_s;
        for index in 0..players {
            let delay = over.as_secs_f64() * index as f64 / to;
            self.after(delay + 0.0003 * index as f64, Due::Arrival);
        }
        if self.tier.arrivals {
            self.after(0.0, Due::Arrival);
        }
    }

    fn replicas(&self, _: StepId) -> u32 {
        self.replicas as u32
    }

    fn timeout(&self, _: StepId, _: &Disruption) -> Duration {
        span(self.tier.grace * self.replicas as f64 + 120.0)
    }

    fn begin(&mut self, _: StepId, disruption: &'a Disruption) {
        self.step_began = self.now;
        if !matches!(disruption, Disruption::Scale(to) if *to as usize > self.replicas) {
            self.account.removals.push(Removal::default());
        }
        match disruption {
            Disruption::Exec(_) if self.has(Fault::DeployChangesNothing) => {
                self.replicas -= usize::from(self.replicas > 1 && self.dice.chance(0.7));
            }
            Disruption::Exec(_) => (self.revision, self.is_new_version) = (self.revision + 1, true),
            Disruption::Rollout(change) => {
                self.revision += 1;
                self.is_new_version |= !change.env.is_empty();
            }
            Disruption::Scale(to) => self.replicas = *to as usize,
            Disruption::Evict(_) => self.stop_oldest(StoppedBy::Eviction),
            Disruption::Kill(_) => self.stop_oldest(StoppedBy::Kill),
            other => unreachable!("no tier has the step {other:?}"),
        }
        self.reconcile();
    }

    fn is_done(&mut self, _: StepId) -> bool {
        self.now > self.step_began && self.is_settled()
    }

    fn waiting_for(&self, _: StepId) -> String {
        "some pods were not ready".into()
    }
}
