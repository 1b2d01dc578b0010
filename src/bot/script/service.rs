//! Chooses the pod for each of a script's dials, as a Service would at that moment.
//!
//! Only the local fleet gives players several URLs. Elsewhere there is one, and nothing changes.

use super::state::{Route, State};
use crate::history::Time;

#[derive(Default)]
pub struct Service {
    /// Each with when it joined, in that order.
    urls: Vec<(String, Time)>,
    turn: usize,
}

impl Service {
    pub fn set(&mut self, now: Time, urls: &[String]) {
        self.urls.retain(|(url, _)| urls.contains(url));
        for url in urls {
            if self.urls.iter().all(|(known, _)| known != url) {
                self.urls.push((url.clone(), now));
            }
        }
    }

    /// Brings `state.url` up to date for an upgrade, or for the script to read.
    pub fn route(&mut self, state: &mut State, seats: u32) {
        let (choices, turn) = match state.route {
            Route::AfterRequest => return,
            Route::Same if self.urls.iter().any(|(url, _)| *url == state.url) => return,
            // A match's worth of players go the same way, so that their room fills.
            Route::Same => (&self.urls[..], (state.player.0 / u64::from(seats)) as usize),
            // One who has waited for a new pod gets it, and not the next that is to stop.
            Route::Any(lost) => {
                self.turn += 1;
                let new = self.urls.iter().position(|(_, joined)| *joined > lost);
                (&self.urls[new.unwrap_or(0)..], self.turn)
            }
        };
        if let Some(position) = turn.checked_rem(choices.len()) {
            (state.url, state.route) = (choices[position].0.as_str().into(), Route::Same);
        }
    }

    /// The same for a request, which belongs to no request before it.
    pub fn route_request(&mut self, state: &mut State, seats: u32) {
        if state.route == Route::AfterRequest {
            state.route = Route::Same;
        }
        self.route(state, seats);
    }
}
