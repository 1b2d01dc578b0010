//! The settings and time limits that every player of a run follows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::coalesce;
use crate::bot;
use crate::net::Tls;
use crate::scenario::{Scenario, Secrets};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    pub bot: bot::Spec,
    pub silence: Duration,
    pub queue_timeout: Duration,
    /// How long a busy shard may pause to batch its wake-ups.
    pub longest_pause: Duration,
    /// Whether the load counts new players a second, and not players held at once.
    pub arrivals: bool,
    pub secrets: Secrets,
    pub tls: Tls,
    /// Whether each player tries once, and traces all that it sends and receives.
    pub probe: bool,
}

impl Rules {
    pub fn new(scenario: &Scenario, bot: bot::Spec) -> Self {
        let three_inputs = Duration::try_from_secs_f64(3.0 / bot.input_hz).unwrap_or_default();
        Self {
            bot,
            silence: scenario.rules.silence.0.max(three_inputs),
            queue_timeout: scenario.rules.queue_timeout.0,
            longest_pause: coalesce::longest_pause(&scenario.expect.bounds),
            arrivals: scenario.load.arrivals > 0.0,
            secrets: scenario.secrets.clone(),
            tls: scenario.bot.loaded.tls.clone(),
            probe: false,
        }
    }

    /// How long after its start a match is overdue.
    pub fn overdue(&self) -> Duration {
        self.bot.length + (self.bot.length / 4).max(Duration::from_secs(5))
    }

    /// How long a match may take from forming to starting, even if the server keeps talking.
    pub fn start_timeout(&self) -> Duration {
        self.queue_timeout + self.silence
    }

    /// The longest that one attempt at one match can take.
    pub fn longest_attempt(&self) -> Duration {
        self.queue_timeout + self.silence + self.start_timeout() + self.overdue()
    }
}
