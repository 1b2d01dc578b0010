//! What a history keeps of its scenario.

use super::{Action, Disruption, Fleet, Local, Protocol, Scenario};
use crate::history::{Intent, Plan, StepKind};

impl Scenario {
    /// The plan of a real run that begins at `started`.
    pub fn plan(&self, started: jiff::Timestamp) -> Plan {
        Plan {
            name: self.name.clone(),
            scenario: self.text.clone(),
            started,
            version: env!("CARGO_PKG_VERSION").into(),
            simulated: false,
            seats: self.rules.seats,
            min_seats: Some(self.rules.min_seats).filter(|min| *min < self.rules.seats),
            shared: self.rules.shared,
            length: self.rules.length.0,
            min_length: self.rules.min_length.0,
            routing_allowance: self.rules.routing_allowance.0,
            input_hz: self.bot.input_hz,
            udp_address: self.has_udp_address(),
            seated_share: self.load.seated.0 / 100.0,
            allowed_losses: self.expect.lost_matches,
            expectations: self.expect.bounds.clone(),
            intents: self.steps.iter().map(|step| step.action.intent()).collect(),
            assume: self.assume.clone(),
        }
    }

    fn has_udp_address(&self) -> bool {
        let is_udp = |url: &String| url.to_ascii_lowercase().starts_with("udp://");
        let has_udp_entry = |local: &Local| {
            local.protocol == Protocol::Udp && local.services.iter().any(|it| it.entry)
        };
        self.bot.url.as_ref().is_some_and(is_udp) || self.local().is_some_and(has_udp_entry)
    }

    /// The local fleet, if that is what the scenario plays against.
    pub fn local(&self) -> Option<&Local> {
        match &self.fleet {
            Some(Fleet::Local(local)) => Some(local),
            _ => None,
        }
    }

    /// The load at the end of the ramp: players, or arrivals a second.
    pub fn first_load(&self) -> f64 {
        self.load.arrivals.max(self.load.players as f64)
    }

    /// The most players that there will be at once, if the server keeps up.
    pub fn most_players(&self) -> u64 {
        let changes = self.steps.iter().filter_map(|step| match step.action {
            Action::Load { to, .. } => Some(to),
            _ => None,
        });
        let most = changes.fold(self.first_load(), f64::max);
        if self.load.arrivals == 0.0 {
            return most.ceil() as u64;
        }
        // An arrival stays for a match and for its wait, which gets a quarter of that and 5 s.
        let stay_s = self.rules.length.0.as_secs_f64() * 1.25 + 5.0;
        (most * stay_s).ceil() as u64
    }
}

impl Action {
    fn intent(&self) -> Intent {
        match self {
            Self::Disrupt(
                Disruption::Rollout(_) | Disruption::Exec(_) | Disruption::AwaitRollout,
            ) => Intent::Deploy,
            Self::Disrupt(Disruption::Scale(to)) => Intent::Scale(*to),
            Self::Disrupt(Disruption::Kill(_)) => Intent::Kill,
            _ => Intent::Other,
        }
    }

    /// What this does to a workload that is asked to have `replicas`.
    pub fn kind(&self, replicas: u32) -> StepKind {
        match self {
            Self::Hold(_) => StepKind::Hold,
            Self::Load { .. } => StepKind::Load,
            Self::Run(_) => StepKind::Run,
            Self::Disrupt(
                Disruption::Rollout(_) | Disruption::Exec(_) | Disruption::AwaitRollout,
            ) => StepKind::Rollout,
            Self::Disrupt(step) if step.removes_pods(replicas) => StepKind::Removal,
            Self::Disrupt(_) => StepKind::ScaleOut,
        }
    }
}
