//! Tiers whose players stay for a rematch, or resume.

use serde::Serialize;

use super::Fault::*;
use super::{Dice, Hook, OnSigterm, Tier};

/// A room plays again after each result, for as long as its server is not draining.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rematches {
    /// The break between two rounds.
    pub pause: f64,
    /// Whether the server decides at the result, and not when the break is over.
    pub commits: bool,
    /// Whether it closes the sockets of a room that is not to play again.
    pub closes: bool,
    /// Whether a room keeps its id.
    pub keeps_id: bool,
}

impl Tier {
    /// Half are sound.
    pub fn with_sessions(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let typical = dice.pick(&[3.0, 5.0, 8.0, 10.0, 15.0, 30.0]);
        let mut tier = Self::ordinary(seed, typical, dice);
        tier.cluster = dice.chance(0.4);
        tier.matches = dice.between(1.0, 21.0) as usize;
        tier.seat_range = tier.short_start > 0.0 && !tier.shared;
        let fault = if dice.chance(0.3) {
            (tier.hook, tier.on_sigterm) = (Hook::None, OnSigterm::HandOver);
            (tier.replicas, tier.unavailable) = (tier.replicas.max(2), 0);
            tier.rejoins_by_name = dice.chance(0.7);
            ForgetsMatches
        } else {
            tier.offer_rematches(dice);
            dice.pick(&[
                KeepsRematching,
                RematchesUntilTimer,
                RematchesUntilTimer,
                NoDrain,
            ])
        };
        tier.steps = tier.draw_steps(dice);
        let fault = dice.chance(0.5).then_some(fault);
        tier.finish(fault, dice)
    }

    fn offer_rematches(&mut self, dice: &mut Dice) {
        let pause = dice.pick(&[0.0, 0.5, 1.0, 3.0]);
        self.rematches = Some(Rematches {
            pause,
            commits: dice.chance(0.5),
            closes: dice.chance(0.75),
            keeps_id: dice.chance(0.5) && !self.reuses_ids,
        });
        // The break is the only wait, and everyone plays each round to its end.
        (self.lobby_wait, self.assigns) = (0.0, false);
        (self.eliminations, self.arrivals) = (0.0, false);
        match (self.hook, self.on_sigterm) {
            // No sleep outlasts a room that plays on.
            (Hook::Sleep { .. }, OnSigterm::Exit) | (_, OnSigterm::HandOver) => {
                (self.hook, self.on_sigterm) = (Hook::None, OnSigterm::Drain);
            }
            (Hook::Sleep { span, .. }, _) => self.routing_allowance += span.ceil(),
            _ => {}
        }
    }

    pub(super) fn end_rematches_by_a_timer(&mut self, dice: &mut Dice) {
        self.on_sigterm = OnSigterm::Exit;
        // Long enough for any one match, so that the rematches are its only fault.
        let span = self.longest_stay() * dice.between(1.0, 1.3);
        if dice.chance(0.3) {
            self.hook = Hook::Sleep { span, plain: true };
        } else {
            self.limit = span;
        }
    }
}
