//! One match, from its reservation to its last close.
//!
//! This task never touches a socket that is in play. It publishes the match's phase, and each seat's task sends the
//! newest one, so a slow client misses states and holds up nobody.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{self, Instant, MissedTickBehavior};

use super::Ending;
use super::race::Race;
use super::seat::{self, FinishedSeat, MatchState, Phase};
use super::server::{Arrival, Booked, Booking};
use crate::protocol::{ServerFrame, close};
use crate::server::log::Entry;
use crate::server::socket::encode;

/// How long a client that has stopped reading is given to take its result.
const DELIVERY: Duration = Duration::from_secs(5);

/// The break between a result and its rematch.
const BREAK: Duration = Duration::from_millis(500);

struct Game {
    shared: Arc<MatchState>,
    length: Duration,
    race: Race,
    seats: JoinSet<Option<FinishedSeat>>,
}

/// Hosts a match, and each rematch that follows it.
pub(super) async fn host(mut booked: Booked) {
    while let Some(rematch) = play(booked).await {
        booked = rematch;
    }
}

async fn play((booking, mut arrivals): Booked) -> Option<Booked> {
    // Lengths vary, so that matches that start together do not go on ending and queueing together.
    let length = booking.mode.length().mul_f64(rand::random_range(0.7..1.0));
    let seats = booking.mode.seats;
    let shared = Arc::new(MatchState {
        throttles: (0..seats).map(|_| AtomicU8::new(0)).collect(),
        phase: watch::Sender::new(Phase::Waiting),
        booking,
    });
    let mut game = Game {
        shared: shared.clone(),
        length,
        race: Race::new(seats, length),
        seats: JoinSet::new(),
    };
    let server = &shared.booking.server;
    let played = async {
        let filled = time::timeout(server.ticket_ttl, game.fill(&mut arrivals)).await;
        match filled {
            Ok(Some(())) => game.run().await,
            _ => Ending::Aborted(close::ABANDONED, "a seat stayed empty"),
        }
    };
    let ending = tokio::select! {
        biased;
        ending = played => ending,
        ending = server.faults.interruption() => ending,
    };
    drop(arrivals);
    let staying = game.end(ending).await;
    rematch(&shared.booking, staying).await
}

/// After a break the same players race again, unless one leaves or the pod has begun to drain.
async fn rematch(last: &Booking, mut seats: Vec<FinishedSeat>) -> Option<Booked> {
    let server = &last.server;
    if seats.len() == usize::from(last.mode.seats) {
        let pause = async {
            time::sleep(BREAK).await;
            server.faults.before_rematch().await;
        };
        let all_stayed = tokio::select! {
            biased;
            _ = select_all(seats.iter_mut().map(|seat| Box::pin(seat.left()))) => false,
            () = pause => true,
        };
        if all_stayed && server.offers_rematch() {
            let players = seats.into_iter().map(FinishedSeat::play_again);
            return Some(server.book_rematch(last, players.collect()));
        }
    }
    join_all(
        seats
            .into_iter()
            .map(|seat| seat.close(close::FINISHED, "")),
    )
    .await;
    None
}

impl Game {
    async fn fill(&mut self, arrivals: &mut mpsc::UnboundedReceiver<Arrival>) -> Option<()> {
        let Booking { server, mode, .. } = &self.shared.booking;
        for joined in 0..mode.seats {
            let arrival = tokio::select! {
                biased;
                arrival = arrivals.recv() => arrival?,
                () = server.faults.forgets_reservation(), if joined == 0 => return None,
            };
            self.seats.spawn(seat::play(self.shared.clone(), arrival));
        }
        server.faults.before_start().await;
        Some(())
    }

    async fn run(&mut self) -> Ending {
        let shared = self.shared.clone();
        let Booking {
            server, id, mode, ..
        } = &shared.booking;
        Entry::MatchStarted { r#match: id }.log();
        shared.phase.send_replace(Phase::Racing { state: None });

        // States are a third of all frames at this default, against half at the input rate.
        let hz = server.state_hz.unwrap_or(mode.input_hz() / 2.0);
        let period = Duration::from_secs_f64(1.0 / hz);
        let start = Instant::now();
        let mut ticks = time::interval_at(start + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut finish = std::pin::pin!(time::sleep_until(start + self.length));
        let mut tick = 0;
        while !self.seats.is_empty() {
            tokio::select! {
                biased;
                () = &mut finish => {
                    self.advance(self.length);
                    return Ending::Finished;
                }
                _ = ticks.tick() => {
                    tick += 1;
                    self.advance(start.elapsed().min(self.length));
                    let positions = self.race.positions();
                    let state = Some(encode(&ServerFrame::State { tick, positions }).into());
                    shared.phase.send_replace(Phase::Racing { state });
                }
                // A player has left. The others race on.
                _ = self.seats.join_next() => {}
            }
        }
        Ending::Aborted(close::ABANDONED, "every player left")
    }

    fn advance(&mut self, elapsed: Duration) {
        let throttles = self.shared.throttles.iter();
        let throttles = throttles.map(|throttle| throttle.load(Ordering::Relaxed));
        self.race.advance(elapsed, throttles);
    }

    /// Gives the seats that were offered a rematch, and closes the rest.
    async fn end(mut self, ending: Ending) -> Vec<FinishedSeat> {
        let Booking {
            server, id, mode, ..
        } = &self.shared.booking;
        let rematch = ending == Ending::Finished && server.offers_rematch();
        let (result, code, reason) = match ending {
            Ending::Aborted(code, reason) => (None, code, reason),
            Ending::Finished | Ending::CutShort => {
                Entry::MatchEnding { r#match: id }.log();
                let result = ServerFrame::Result {
                    match_id: id.clone(),
                    winner: self.race.leader(),
                    positions: self.race.positions(),
                    rematch,
                };
                (Some(encode(&result).into()), close::FINISHED, "")
            }
        };
        self.shared
            .phase
            .send_replace(Phase::Over { result, rematch });

        let (mut closing, mut staying) = (JoinSet::new(), Vec::new());
        let mut served = 0;
        let _ = time::timeout(DELIVERY, async {
            while let Some(seat) = self.seats.join_next().await {
                if let Ok(Some(seat)) = seat {
                    served += u16::from(seat.has_result);
                    if rematch && seat.has_result {
                        staying.push(seat);
                    } else {
                        closing.spawn(seat.close(code, reason));
                    }
                }
            }
        })
        .await;
        let r#match = id;
        let aborted = |reason| Entry::MatchAborted { r#match, reason };
        match ending {
            Ending::Finished if served == mode.seats => Entry::MatchFinished { r#match },
            Ending::Finished => aborted("a seat did not get its result"),
            Ending::CutShort => aborted("cut short"),
            Ending::Aborted(_, reason) => aborted(reason),
        }
        .log();
        self.seats.shutdown().await;
        closing.join_all().await;
        staying
    }
}
