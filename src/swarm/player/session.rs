//! What outlasts one socket or one match: a player who resumes, and one who stays to play again.

use std::future::poll_fn;
use std::rc::Weak;
use std::time::Duration;

use tokio::time::timeout;

use super::Player;
use crate::bot::{End, SocketId};
use crate::history::{Disconnect, Event, Place, PodName, Time};
use crate::swarm::connections::Dialled;

/// A server that ends a socket with its match does so within this long of the result.
const CLOSES_WITHIN: Duration = Duration::from_secs(1);

/// A match's socket that has ended, and what the bot has done about it.
pub struct Dropped {
    at: Time,
    why: Disconnect,
    redialled: bool,
    /// The newest socket that it has opened since.
    reopened: Option<SocketId>,
}

impl Dropped {
    pub fn new(at: Time, why: Disconnect) -> Box<Self> {
        Box::new(Self {
            at,
            why,
            redialled: false,
            reopened: None,
        })
    }

    pub fn on_dialled(&mut self, dialled: &Dialled) {
        self.redialled = true;
        if let Dialled::Opened(open, _) = dialled {
            self.reopened = Some(open.id);
        }
    }
}

/// Whether this is how a session may end between two matches, with nobody refused.
pub fn is_parting(end: &End) -> bool {
    use Disconnect::{Close, Ended, Fin, Reset};
    matches!(
        end,
        End::Done | End::Failed(Close { .. } | Fin | Reset | Ended(_))
    )
}

impl Player<'_> {
    /// The match goes on over `socket`.
    pub(super) fn rejoin(&mut self, socket: SocketId, pod: Option<PodName>) {
        let moved = self.attempt.game.replace(socket) != Some(socket);
        let open = self.connections.get(socket);
        let (from, why) = match (self.attempt.dropped.take(), &open) {
            (Some(dropped), _) => (dropped.at, dropped.why),
            // The server handed the match over, and left it to the player to close the old socket.
            (None, Some(open)) if moved => {
                let reason = "the player moved to another socket".into();
                (open.dialled, Disconnect::Close { code: 1000, reason })
            }
            (None, _) => return,
        };
        let address = open.map(|open| open.connection.address.clone());
        let (place, shard) = (Place { pod, address }, self.shard);
        self.seat
            .rejoined(from, why, place, &shard.rules, &mut shard.meter());
    }

    /// Settles a resume that is under way as the attempt ends. A seat that never got back was lost
    /// with its socket, and not by whatever ended its retries.
    pub(super) fn end_resume(&mut self, end: End) -> End {
        let Some(dropped) = self.attempt.dropped.as_deref() else {
            return end;
        };
        match end {
            // The result came in the snapshot.
            End::Result { aborted: false } if let Some(socket) = dropped.reopened => {
                self.rejoin(socket, None);
            }
            End::Result { aborted: false } | End::Ours(_) => {}
            _ if dropped.redialled || end == End::TimedOut => {
                let (shard, why) = (self.shard, dropped.why.clone());
                self.seat
                    .resume_failed(dropped.at, why.clone(), &shard.rules, &mut shard.meter());
                return End::Failed(why);
            }
            _ => {}
        }
        end
    }

    /// Records the result, and begins another attempt with the same bot if the player is wanted.
    pub(super) fn next_match(&mut self, now: Time) {
        let (shard, player) = (self.shard, self.seat.player());
        let result = self.end_resume(End::Result { aborted: false });
        let again = shard.wants(self.slot) && !shard.rules.arrivals && !shard.rules.probe;
        let kept = self.attempt.game.filter(|_| self.is_game_open());
        if kept.is_some() {
            shard.meter().record(match again {
                true => Event::Stayed { player },
                false if shard.rules.arrivals => Event::LeftOpen { player },
                // The server may have counted this player into the next round already.
                false => Event::Withdrew { player },
            });
        }
        self.end_attempt(result);
        self.attempt.again = Some(again);
        if !again {
            return self.seat.go_home(now);
        }
        self.seat.begin_again(now);
        (self.attempt.stayed, self.attempt.kept) = (true, kept);
        let endpoint = self.endpoint.as_ref().and_then(Weak::upgrade);
        self.enter_lobby(endpoint.unwrap_or_default());
    }

    /// The socket that was kept has had no new match, and the server ended it for `why` or else we did.
    pub(super) fn end_stay(&mut self, why: Option<Disconnect>) {
        if self.attempt.kept.take().is_some() {
            let why = why.map(|why| self.seat.cleaned(why, &self.shard.rules));
            let player = self.seat.player();
            self.shard.meter().record(Event::StayEnded { player, why });
        }
    }

    /// Waits a moment after a result, to learn whether the server would have let the player stay.
    /// Only a player who is going home does, since the server may count it into another match.
    pub(super) async fn see_if_left_open(&mut self, game: SocketId) {
        let Some(open) = self.connections.get(game) else {
            return;
        };
        let closed = async { while poll_fn(|cx| open.connection.poll_next(cx)).await.is_ok() {} };
        if timeout(CLOSES_WITHIN, closed).await.is_err() {
            let player = self.seat.player();
            self.shard.now();
            self.shard.meter().record(Event::LeftOpen { player });
            self.shard.meter().record(Event::Withdrew { player });
        }
    }
}
