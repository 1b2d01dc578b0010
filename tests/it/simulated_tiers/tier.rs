//! A tier's set-up, drawn from a seed: its game, server, platform, load, steps and fault.
//!
//! Spans are seconds. The server of `random_runs` reads a `Tier` as JSON.

mod sessions;

use rand::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use serde::Serialize;

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn between(&mut self, from: f64, to: f64) -> f64 {
        from + (to - from) * self.0.random::<f64>()
    }

    pub fn chance(&mut self, share: f64) -> bool {
        self.between(0.0, 1.0) < share
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.0).unwrap()
    }

    /// A number between `from` and `to` for this share of the draws, and otherwise 0.
    fn sometimes(&mut self, share: f64, from: f64, to: f64) -> f64 {
        f64::from(self.chance(share)) * self.between(from, to)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Fault {
    /// At SIGTERM every match gets an ordinary result.
    ForceEnds,
    /// The same, `limit` after SIGTERM.
    ForceEndsLate,
    /// The server dies on SIGTERM.
    NoDrain,
    /// The same, behind a preStop sleep that is shorter than the declared length.
    NoDrainBehindSleep,
    /// It waits for its matches for `limit` at most.
    ExitsLate,
    /// It exits `limit` after SIGTERM, empty or not, and that is less than the declared length.
    SleepsOnSigterm,
    /// It dies on SIGTERM, and the proxy keeps its players' sockets open.
    SilentDeath,
    /// A shell gets the SIGTERM. Locally the shell dies; as a cluster's PID 1 it ignores it.
    Wrapper,
    /// The hook that was to wait for the matches fails, and the server dies on SIGTERM.
    HookFails,
    /// The grace is shorter than the declared length.
    ShortGrace,
    /// The grace covers the declared length, and some matches outlast both.
    LongOvertime,
    /// It stays healthy, so it is sent players until it is killed.
    IgnoresSigterm,
    /// It drains, and yet is sent players and takes them.
    LatePlacement,
    /// At SIGTERM it turns away the players of matches that are assigned and have not started.
    ForgetsReservations,
    /// While it drains, one seat of each match is closed with no result.
    DropsResults,
    /// The proxy drops a stopping pod's connections after `limit`.
    ProxyCut,
    /// A sidecar that carries the connections exits `limit` after the stop.
    SidecarCut,
    /// A serving pod with a live match dies.
    Crash,
    /// A serving pod with a live match stalls for longer than `match.silence`.
    Freeze,
    /// An exception closes the sockets of one match.
    Exception,
    /// A `kill` step, on a server whose matches do not resume.
    Killed,
    /// Matches resume only after a SIGTERM, and the cluster's `kill` sends one.
    KillGivesNotice,
    NewSeatsFew,
    NewEndsAtOnce,
    NewCrashes,
    NewBreaksDrain,
    /// The deploy command changes nothing. An autoscaler may remove a pod meanwhile.
    DeployChangesNothing,
    /// The players are on another workload's pods.
    IdleWorkload,
    /// It takes no new players while it drains, and goes on starting rounds for those who stay.
    KeepsRematching,
    /// The same, until it exits `limit` after SIGTERM, or at the end of a long sleep.
    RematchesUntilTimer,
    /// It leaves its players to resume, and no other pod knows of their matches.
    ForgetsMatches,
}

use Fault::*;

/// The faults that the local fleet can play, and that a short run is sure to meet.
const REAL_FAULTS: [Fault; 19] = [
    ForceEnds,
    ForceEndsLate,
    NoDrain,
    NoDrainBehindSleep,
    ExitsLate,
    SilentDeath,
    Wrapper,
    HookFails,
    ShortGrace,
    IgnoresSigterm,
    LatePlacement,
    DropsResults,
    ProxyCut,
    Crash,
    Freeze,
    NewSeatsFew,
    NewEndsAtOnce,
    NewCrashes,
    NewBreaksDrain,
];
const OTHER_FAULTS: [Fault; 9] = [
    SleepsOnSigterm,
    LongOvertime,
    ForgetsReservations,
    SidecarCut,
    Exception,
    Killed,
    KillGivesNotice,
    DeployChangesNothing,
    IdleWorkload,
];

/// This share of the matches lasts from `from` to `to`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Band {
    pub share: f64,
    pub from: f64,
    pub to: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Hook {
    None,
    /// A `plain` one is known for a sleep. The other kind is a script that only sleeps.
    Sleep {
        span: f64,
        plain: bool,
    },
    /// Tells the server to drain, and asks this often whether it is empty.
    Waits {
        period: f64,
    },
    Fails,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum OnSigterm {
    Drain,
    /// Drains for `limit`, and exits.
    Exit,
    /// Drains for `limit`, and gives every match its result.
    ForceEnd,
    Ignore,
    /// Closes its sockets, and the players resume on another pod.
    HandOver,
}

/// When a draining server exits, once it is empty.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Leaves {
    Promptly,
    /// It looks this often.
    Polling(f64),
    Lingering(f64),
    Never,
}

/// What a draining server's readiness path does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Readiness {
    Fails,
    StaysGreen,
    /// It fails, and only the kubelet can ask it.
    Unseen,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Step {
    Restart,
    /// A rollout of a new version.
    Deploy,
    /// The same by the user's own command.
    Exec,
    Scale(usize),
    Evict,
    Kill,
}

#[derive(Clone, Debug, Serialize)]
pub struct Tier {
    pub seed: u64,
    pub fault: Option<Fault>,

    pub seats: usize,
    pub typical: f64,
    pub lengths: Vec<Band>,
    /// `match.length`.
    pub declared: f64,
    /// Results go out on the pod's next tick.
    pub tick: f64,
    /// The share of the matches in which one seat gets its result early.
    pub eliminations: f64,
    /// The longest wait from a full lobby to the start.
    pub lobby_wait: f64,
    /// Whether players hear of their match before that wait.
    pub assigns: bool,
    /// A part-full lobby starts after this long, if it is not 0.
    pub short_start: f64,
    /// `match.shared`.
    pub shared: bool,
    /// Whether each pod numbers its matches from 1.
    pub reuses_ids: bool,
    /// Whether `match.seats` is a range, from 1.
    pub seat_range: bool,
    pub rematches: Option<sessions::Rematches>,
    /// Whether a bot that resumes learns where it is, as far as it did at the start.
    pub rejoins_by_name: bool,

    pub on_sigterm: OnSigterm,
    pub limit: f64,
    pub leaves: Leaves,
    pub readiness: Readiness,
    /// Whether a draining server takes players for as long as routing lags.
    pub admits_stragglers: bool,
    /// Whether it drops a match whose players have all gone.
    pub abandons: bool,
    /// Whether a shell starts it. Unless that is the fault, the shell passes SIGTERM on.
    pub wrapped: bool,
    /// The matches that a pod of the new version hosts at once, under `NewSeatsFew`.
    pub rooms: usize,

    /// Exits are dated to the second, and neither SIGTERM nor connections are seen.
    pub cluster: bool,
    pub hook: Hook,
    pub grace: f64,
    pub replicas: usize,
    pub surge: usize,
    pub unavailable: usize,
    pub startup: f64,
    pub routing_lag: f64,
    pub proxy: bool,
    /// Whether the bot captures the pod's name.
    pub names: bool,
    /// Whether the proxy keeps all the bots on one pod.
    pub affinity: bool,

    /// The matches that the load fills at once.
    pub matches: usize,
    pub arrivals: bool,
    pub ramp: f64,
    pub hold: f64,
    pub steps: Vec<Step>,
    pub silence: f64,
    pub routing_allowance: f64,
}

impl Tier {
    /// Any tier. Half are sound.
    pub fn simulated(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let fault = dice.pick(&[&REAL_FAULTS[..], &OTHER_FAULTS].concat());
        let fault = dice.chance(0.5).then_some(fault);
        let typical = dice.pick(&[5.0, 6.0, 8.0, 10.0, 10.0, 15.0, 30.0]);
        let mut tier = Self::ordinary(seed, typical, dice);
        tier.cluster = dice.chance(0.4);
        tier.matches = match dice.between(0.0, 1.0) {
            ..0.3 => dice.between(1.0, 6.0),
            ..0.97 => dice.between(6.0, 21.0),
            _ => dice.between(50.0, 150.0),
        } as usize;
        if dice.chance(0.05) {
            tier.steps = vec![dice.pick(&[Step::Deploy, Step::Exec])];
        }
        tier.finish(fault, dice)
    }

    /// A tier for real processes: short matches, a small load, and steps that can test it.
    pub fn real(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let fault = dice.pick(&REAL_FAULTS);
        let fault = dice.chance(0.5).then_some(fault);
        let typical = dice.between(3.0, 4.0);
        let mut tier = Self::ordinary(seed, typical, dice);
        tier.replicas = dice.pick(&[2, 2, 3]);
        tier.matches = tier.replicas * dice.pick(&[4, 5, 6]);
        tier.shared = tier.short_start > 0.0;
        (tier.silence, tier.routing_allowance) = (4.0, 2.5);
        (tier.startup, tier.routing_lag) = (0.0, tier.routing_lag.min(1.1));
        (tier.tick, tier.unavailable) = (tier.tick.min(0.1), 0);
        if tier.on_sigterm == OnSigterm::HandOver {
            tier.on_sigterm = OnSigterm::Drain;
        }
        tier.steps = tier.draw_steps(dice);
        tier.steps.retain(|step| *step != Step::Exec);
        if tier.affinity {
            // Any other step may stop only pods that have no players.
            tier.steps = vec![Step::Restart];
        }
        let mut tier = tier.finish(fault, dice);
        if tier.steps == [Step::Deploy] {
            tier.steps.push(Step::Restart);
        }
        if let Hook::Sleep { plain, .. } = &mut tier.hook {
            // The hook must also tell the proxy, which cannot see that a pod is stopping.
            *plain &= !tier.proxy;
        }
        tier
    }

    /// A sound tier, but for its grace.
    fn ordinary(seed: u64, typical: f64, dice: &mut Dice) -> Self {
        let band = |share, from, to| Band {
            share,
            from: typical * from,
            to: typical * to,
        };
        let spread = dice.sometimes(0.5, 0.1, 0.6);
        let forfeits = dice.sometimes(0.3, 0.02, 0.2);
        let overtime = dice.sometimes(0.2, 0.03, 0.15);
        let mut lengths = vec![
            band(1.0 - forfeits - overtime, 1.0 - spread, 1.0 + spread),
            band(forfeits, 0.05, 0.8),
            band(overtime, 1.2 + spread, 1.5 + spread),
        ];
        lengths.retain(|band| band.share > 0.0);
        let seats = dice.pick(&[2, 2, 3, 3, 4]);
        let proxy = dice.chance(0.45);
        let names = dice.chance(0.5);
        let replicas = dice.pick(&[1, 2, 2, 3, 3, 4, 6]);
        let short_start = dice.sometimes(0.08, 1.0, 3.0);
        let mut tier = Self {
            seed,
            fault: None,
            seats,
            typical,
            lengths,
            declared: 0.0,
            tick: dice.pick(&[0.0, 0.0, 0.0, 0.016, 0.05, 0.05, 0.1, 0.25, 1.0]),
            eliminations: dice.sometimes(if seats > 2 { 0.3 } else { 0.0 }, 0.2, 1.0),
            lobby_wait: dice.sometimes(0.25, 0.03, 0.2) * typical,
            assigns: dice.chance(0.3),
            short_start,
            shared: short_start > 0.0 && dice.chance(0.5),
            reuses_ids: (names || !proxy) && dice.chance(0.2),
            seat_range: false,
            rematches: None,
            rejoins_by_name: false,
            on_sigterm: OnSigterm::Drain,
            limit: 0.0,
            leaves: match dice.between(0.0, 1.0) {
                ..0.55 => Leaves::Promptly,
                ..0.8 => Leaves::Polling(dice.pick(&[0.1, 0.5, 1.0])),
                ..0.95 => Leaves::Lingering(dice.between(1.0, 4.0)),
                _ => Leaves::Never,
            },
            readiness: match dice.between(0.0, 1.0) {
                ..0.6 => Readiness::Fails,
                ..0.85 => Readiness::StaysGreen,
                _ => Readiness::Unseen,
            },
            admits_stragglers: dice.chance(0.4),
            abandons: dice.chance(0.5),
            wrapped: dice.chance(0.05),
            rooms: 0,
            cluster: false,
            hook: Hook::None,
            grace: 0.0,
            replicas,
            surge: dice.pick(&[1, 1, 2, replicas]),
            unavailable: usize::from(replicas > 2 && dice.chance(0.3)),
            startup: dice.sometimes(0.5, 0.5, 4.0),
            routing_lag: dice.pick(&[0.1, 0.5, 1.1, 1.1, 2.0]),
            proxy,
            names,
            affinity: proxy && dice.chance(0.2),
            matches: 0,
            arrivals: dice.chance(0.2),
            ramp: typical * dice.pick(&[0.0, 0.3, 0.5, 0.5, 1.0]),
            hold: typical * dice.between(0.1, 1.2),
            steps: Vec::new(),
            silence: dice.pick(&[3.0, 10.0, 10.0]),
            routing_allowance: 5.0,
        };
        tier.declared = tier.longest() * (1.0 + dice.sometimes(0.35, 0.1, 1.5));
        tier.draw_drain(dice);
        tier.steps = tier.draw_steps(dice);
        tier
    }

    /// One of the ways in which a sound tier keeps its matches.
    fn draw_drain(&mut self, dice: &mut Dice) {
        let plain = dice.chance(0.75);
        (self.hook, self.on_sigterm) = match dice.between(0.0, 1.0) {
            ..0.45 => (Hook::None, OnSigterm::Drain),
            ..0.65 => {
                let span = self.typical * dice.between(0.1, 0.5);
                (Hook::Sleep { span, plain }, OnSigterm::Drain)
            }
            ..0.85 => {
                let period = dice.pick(&[0.1, 0.5, 1.0]);
                let then = dice.pick(&[OnSigterm::Drain, OnSigterm::Exit]);
                (Hook::Waits { period }, then)
            }
            ..0.91 => {
                let span = self.longest_stay() + dice.between(0.5, 3.0);
                (Hook::Sleep { span, plain }, OnSigterm::Exit)
            }
            ..0.95 => (Hook::Fails, OnSigterm::Drain),
            _ => {
                (self.replicas, self.unavailable) = (self.replicas.max(2), 0);
                (Hook::None, OnSigterm::HandOver)
            }
        };
    }

    fn draw_steps(&self, dice: &mut Dice) -> Vec<Step> {
        let fewer = Step::Scale(dice.pick(&[self.replicas - 1, self.replicas / 2]));
        match dice.between(0.0, 1.0) {
            ..0.4 if self.on_sigterm == OnSigterm::HandOver => vec![Step::Kill],
            ..0.15 if self.replicas > 1 => vec![fewer],
            ..0.25 if self.replicas > 1 => vec![Step::Restart, fewer],
            ..0.35 => vec![Step::Evict],
            ..0.4 => vec![Step::Scale(self.replicas + 1), Step::Restart],
            ..0.5 => vec![dice.pick(&[Step::Deploy, Step::Exec]), Step::Restart],
            _ => vec![Step::Restart],
        }
    }

    /// Gives the tier a grace that is enough, and then its fault.
    fn finish(mut self, fault: Option<Fault>, dice: &mut Dice) -> Self {
        if let Some(fault) = fault.filter(|fault| fault.is_in_the_drain()) {
            // A hook that waits, a long sleep or a hand-over would mend it.
            let hides = matches!(self.hook, Hook::Waits { .. } | Hook::Fails);
            if hides || self.on_sigterm != OnSigterm::Drain {
                (self.hook, self.on_sigterm) = (Hook::None, OnSigterm::Drain);
            }
            if self.steps == [Step::Kill] && fault != Killed {
                self.steps = vec![Step::Restart];
            }
        }
        self.grace = self.longest_stay() * dice.between(1.3, 2.0) + 5.0;
        self.fault = fault;
        if let Some(fault) = fault {
            self.break_with(fault, dice);
        }
        if self.cluster {
            self.grace = self.grace.floor().max(1.0);
        }
        self
    }

    fn break_with(&mut self, fault: Fault, dice: &mut Dice) {
        let delay = (self.typical * dice.between(0.1, 0.6)).max(1.0);
        let mut deploy = vec![Step::Deploy];
        deploy.extend(dice.chance(0.6).then_some(Step::Restart));
        if matches!(fault, Crash | Freeze | Exception | NewCrashes)
            && self.on_sigterm == OnSigterm::HandOver
        {
            (self.on_sigterm, self.steps) = (OnSigterm::Drain, vec![Step::Restart]);
        }
        match fault {
            ForceEnds => self.on_sigterm = OnSigterm::ForceEnd,
            ForceEndsLate => (self.on_sigterm, self.limit) = (OnSigterm::ForceEnd, delay),
            NoDrain => (self.on_sigterm, self.hook) = (OnSigterm::Exit, Hook::None),
            NoDrainBehindSleep => {
                let (span, plain) = (self.declared * dice.between(0.2, 0.9), dice.chance(0.75));
                (self.on_sigterm, self.hook) = (OnSigterm::Exit, Hook::Sleep { span, plain });
            }
            ExitsLate => (self.on_sigterm, self.limit) = (OnSigterm::Exit, delay),
            SleepsOnSigterm => {
                (self.on_sigterm, self.hook, self.leaves) =
                    (OnSigterm::Exit, Hook::None, Leaves::Never);
                self.limit = self.declared * dice.between(0.2, 0.8);
            }
            SilentDeath => {
                self.on_sigterm = OnSigterm::Exit;
                self.put_behind_a_proxy();
            }
            Wrapper if self.cluster => (self.on_sigterm, self.wrapped) = (OnSigterm::Ignore, true),
            Wrapper => (self.on_sigterm, self.wrapped) = (OnSigterm::Exit, true),
            HookFails => (self.on_sigterm, self.hook) = (OnSigterm::Exit, Hook::Fails),
            ShortGrace => self.grace = (self.declared * dice.between(0.2, 0.8)).max(1.0),
            LongOvertime => {
                self.lengths.truncate(1);
                self.declared = self.longest();
                self.grace = self.declared.ceil() + 1.0;
                let (from, to) = (self.grace + 0.5, self.declared + 3.9);
                let share = dice.between(0.05, 0.2);
                self.lengths[0].share = 1.0 - share;
                self.lengths.push(Band { share, from, to });
            }
            IgnoresSigterm => {
                self.on_sigterm = OnSigterm::Ignore;
                self.put_behind_a_proxy();
            }
            LatePlacement => {
                self.readiness = Readiness::Fails;
                self.put_behind_a_proxy();
            }
            ForgetsReservations => (self.assigns, self.lobby_wait) = (true, self.typical * 0.3),
            ProxyCut => {
                self.limit = delay;
                self.put_behind_a_proxy();
            }
            SidecarCut => (self.limit, self.cluster) = (delay, true),

            Crash | Freeze | Exception | DropsResults => {}
            Killed => self.steps = vec![Step::Kill],
            KillGivesNotice => {
                (self.on_sigterm, self.hook) = (OnSigterm::HandOver, Hook::None);
                (self.replicas, self.cluster) = (self.replicas.max(2), true);
                self.steps = vec![Step::Kill];
            }
            NewSeatsFew => {
                self.matches = self.matches.max(self.replicas * 4);
                let share = dice.between(0.1, 0.4);
                let pods = if self.affinity { 1 } else { self.replicas };
                // Behind a sleep, its queue would start matches late, which is a second fault.
                (self.hook, self.on_sigterm) = (Hook::None, OnSigterm::Drain);
                self.rooms = (((self.matches / pods) as f64 * share) as usize).max(1);
                self.steps = deploy;
            }
            NewEndsAtOnce | NewCrashes => {
                self.limit = self.typical * dice.between(0.02, 0.2);
                self.steps = deploy;
            }
            NewBreaksDrain => self.steps = deploy,
            DeployChangesNothing => self.steps = vec![Step::Exec],
            IdleWorkload | KeepsRematching => {}
            RematchesUntilTimer => self.end_rematches_by_a_timer(dice),
            ForgetsMatches => self.on_sigterm = OnSigterm::HandOver,
        }
    }

    fn put_behind_a_proxy(&mut self) {
        self.proxy = true;
        self.reuses_ids &= self.names;
    }

    /// The longest that a match lasts by nature.
    pub fn longest(&self) -> f64 {
        self.lengths.iter().map(|band| band.to).fold(0.0, f64::max)
    }

    /// The longest that a stopping pod may hold a match of the declared length.
    fn longest_stay(&self) -> f64 {
        let short_start = self.short_start + f64::from(self.short_start > 0.0);
        let pause = self.rematches.map_or(0.0, |rules| rules.pause);
        self.routing_lag + pause + short_start + self.lobby_wait + self.declared + self.tick
    }

    /// Whether the bots can tell which pod a match is on.
    pub fn knows_pods(&self) -> bool {
        self.names || !self.proxy
    }

    /// Whether a stopping pod is sent players for as long as it runs.
    pub fn keeps_routing(&self) -> bool {
        self.on_sigterm == OnSigterm::Ignore || self.fault == Some(LatePlacement)
    }

    pub fn players(&self) -> usize {
        self.matches * self.seats + usize::from(self.short_start > 0.0)
    }

    /// The scenario's `load`, `match` and `steps`.
    pub fn scenario(&self) -> String {
        let load = match self.arrivals {
            true => format!("arrivals: {:.2}", self.players() as f64 / self.typical),
            false => format!("players: {}", self.players()),
        };
        // Players who wait in lobbies hold no seats, and the user knows that of the game.
        let waits = self.lobby_wait > 0.0 || self.short_start > 0.0 || self.arrivals;
        let seated = if waits || self.proxy { 50 } else { 90 };
        let steps = self.steps.iter().map(|step| match step {
            Step::Restart => "rollout".into(),
            Step::Deploy => "rollout: {env: {BUILD: new}}".into(),
            Step::Exec => "exec: deploy".into(),
            Step::Scale(to) => format!("scale: {to}"),
            Step::Evict => "evict".into(),
            Step::Kill => "kill".into(),
        });
        format!(
            "load: {{{load}, ramp: {:.3}s, seated: {seated}%}}\n\
             match: {{seats: {}, length: {:.3}s, silence: {}s, routing_allowance: {}s, shared: {}}}\n\
             steps: [hold: {:.3}s, {}]\n",
            self.ramp,
            if self.seat_range {
                format!("{{min: 1, max: {}}}", self.seats)
            } else {
                self.seats.to_string()
            },
            self.declared,
            self.silence,
            self.routing_allowance,
            self.shared,
            self.hold,
            steps.collect::<Vec<String>>().join(", "),
        )
    }
}

impl Fault {
    /// Whether it shows only when a pod that holds matches is stopped.
    fn is_in_the_drain(self) -> bool {
        !matches!(
            self,
            Crash
                | Freeze
                | Exception
                | NewSeatsFew
                | NewEndsAtOnce
                | NewCrashes
                | DeployChangesNothing
                | IdleWorkload
        )
    }
}
