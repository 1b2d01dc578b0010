//! Chooses the pod for each of a script's dials, as a Service would at that moment.
//!
//! Only the local fleet gives players several URLs. Elsewhere there is one, and nothing changes.

use super::state::State;

/// Where a player's next dial may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// To the same pod, while that is in service.
    Same,
    /// To the same pod whatever it is doing, if it is the upgrade that follows a request.
    AfterRequest,
    /// To any pod: the player has lost its socket, and a Service would not remember it.
    Any,
}

#[derive(Default)]
pub struct Service {
    urls: Vec<String>,
    turn: usize,
}

impl Service {
    pub fn set(&mut self, urls: &[String]) {
        urls.clone_into(&mut self.urls);
    }

    /// Brings `state.url` up to date for an upgrade, or for the script to read.
    pub fn route(&mut self, state: &mut State, seats: u32) {
        let position = match state.route {
            Route::AfterRequest => return,
            Route::Same if self.urls.iter().any(|url| *url == state.url) => return,
            // A match's worth of players go the same way, so that their room fills.
            Route::Same => (state.player.0 / u64::from(seats)) as usize,
            Route::Any => {
                self.turn += 1;
                self.turn
            }
        };
        if let Some(position) = position.checked_rem(self.urls.len()) {
            (state.url, state.route) = (self.urls[position].as_str().into(), Route::Same);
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
