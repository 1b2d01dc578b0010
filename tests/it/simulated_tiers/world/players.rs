//! The bots, the lobbies in which they wait, and their matches.

use drainproof::history::{Disconnect, Event, MatchId, Place, PlayerId, SeatEnd};
use smol_str::format_smolstr;

use super::{Due, QUEUE_TIMEOUT, World, span, time};
use crate::simulated_tiers::tier::Fault;
use crate::simulated_tiers::truth::Forced;

#[derive(Default)]
pub struct Player {
    dialled: f64,
    /// When it reads the last thing that was sent to it.
    reads: f64,
    failures: u32,
    outage: Option<f64>,
    is_seated: bool,
    /// Whether the result that is on its way is to be followed by a rematch.
    pub stays: bool,
}

pub struct Match {
    id: MatchId,
    place: Place,
    pod: usize,
    /// The pods that it resumed from.
    former: Vec<usize>,
    /// The players that are still connected to it.
    pub players: Vec<usize>,
    pub formed: f64,
    pub started: Option<f64>,
    /// When it ended, or is to end.
    pub ends: f64,
    is_over: bool,
    is_harmed: bool,
}

impl Match {
    /// Whether it was on this pod at or after `at`.
    pub fn was_on(&self, pod: usize, at: f64) -> bool {
        (self.pod == pod || self.former.contains(&pod)) && self.ends > at
    }
}

/// How the players of a broken match find out.
#[derive(Clone, Copy, PartialEq)]
pub enum Break {
    Sockets,
    Silence,
}

impl World<'_> {
    pub(super) fn arrive(&mut self) {
        if self.winding_down {
            return;
        }
        self.players.push(Player::default());
        self.present += 1;
        self.dial(self.players.len() - 1);
        if self.tier.arrivals {
            let share = (self.now / self.tier.ramp.max(0.1)).clamp(0.3, 1.0);
            self.after(1.0 / (self.arrivals_per_s * share), Due::Arrival);
        }
    }

    pub(super) fn dial(&mut self, player: usize) {
        if self.winding_down {
            self.present -= 1;
            return;
        }
        self.players[player].dialled = self.now;
        let unreachable = match self.tier.proxy {
            true => Disconnect::Rejected(502),
            false => Disconnect::DialFailed("connection refused".into()),
        };
        let Some(pod) = self.route().filter(|&pod| self.pods[pod].running) else {
            return self.refuse(player, unreachable);
        };
        if self.pods[pod].thaws > self.now {
            let why = Disconnect::TimedOut("dialling".into());
            self.after(self.tier.silence, Due::Refused { player, why });
        } else if self.pods[pod].is_closed {
            self.refuse(player, Disconnect::Rejected(503));
        } else {
            self.pods[pod].lobby.push(player);
            self.fill_rooms(pod);
        }
    }

    fn route(&mut self) -> Option<usize> {
        let (tier, count) = (self.tier, self.pods.len());
        let from = self.next_route + usize::from(!tier.affinity);
        let mut routed = (from..from + count).map(|index| index % count);
        // A load balancer knows nothing of rooms. That works only with players enough to fill them.
        let fills_rooms = !tier.proxy || tier.matches < 4 * tier.replicas;
        let half_full = |&index: &usize| {
            let pod = &self.pods[index];
            pod.routed && !pod.lobby.len().is_multiple_of(tier.seats)
        };
        if let Some(pod) = (0..count)
            .find(half_full)
            .filter(|_| fills_rooms && !tier.affinity)
        {
            return Some(pod);
        }
        self.next_route = routed.find(|&index| self.pods[index].routed)?;
        Some(self.next_route)
    }

    /// How long from now until a player reads what is sent now.
    pub(super) fn latency(&mut self, player: usize) -> f64 {
        let slowest = if self.tier.cluster { 0.015 } else { 0.003 };
        let mut at = self.now + self.dice.between(0.0001, slowest);
        at += (self.hiccup - at % 7.0).max(0.0);
        let player = &mut self.players[player];
        player.reads = at.max(player.reads + 0.00001);
        player.reads - self.now
    }

    fn refuse(&mut self, player: usize, why: Disconnect) {
        let delay = self.latency(player);
        self.after(delay, Due::Refused { player, why });
    }

    pub(super) fn empty_lobby(&mut self, pod: usize, why: Disconnect) {
        for player in std::mem::take(&mut self.pods[pod].lobby) {
            self.refuse(player, why.clone());
        }
    }

    /// Starts the short-handed rooms that have waited, and times out the players who have.
    pub(super) fn tend_lobbies(&mut self) {
        for pod in 0..self.pods.len() {
            while let Some(&player) = self.pods[pod].lobby.first() {
                let waited = self.now - self.players[player].dialled;
                if self.tier.short_start > 0.0
                    && waited > self.tier.short_start
                    && self.has_room(pod)
                {
                    self.form(pod);
                } else if waited > QUEUE_TIMEOUT {
                    self.pods[pod].lobby.remove(0);
                    self.refuse(player, Disconnect::TimedOut("waiting for a match".into()));
                } else {
                    break;
                }
            }
        }
    }

    fn has_room(&self, pod: usize) -> bool {
        let pod = &self.pods[pod];
        let is_small = pod.is_new_version && self.has(Fault::NewSeatsFew);
        pod.running && !(is_small && pod.live.len() >= self.tier.rooms)
    }

    fn fill_rooms(&mut self, pod: usize) {
        while self.pods[pod].lobby.len() >= self.tier.seats && self.has_room(pod) {
            self.form(pod);
        }
    }

    pub(super) fn form(&mut self, index: usize) {
        let lobby = &mut self.pods[index].lobby;
        let players = lobby.drain(..lobby.len().min(self.tier.seats)).collect();
        self.form_of(index, players, None);
    }

    /// A rematch may have the id of an `earlier` match.
    pub(super) fn form_of(&mut self, index: usize, players: Vec<usize>, earlier: Option<usize>) {
        let (tier, game, pod) = (self.tier, self.matches.len(), &mut self.pods[index]);
        pod.hosted += 1;
        pod.live.push(game);
        let id = MatchId(format_smolstr!(
            "{}",
            if tier.reuses_ids { pod.hosted } else { game }
        ));
        let id = earlier.map_or(id, |earlier| self.matches[earlier].id.clone());
        let place = self.place_of(index);
        if let Some(stop) = &self.pods[index].stop {
            let last = self.players[players[players.len() - 1]].dialled;
            self.account.struck |=
                tier.knows_pods() && last > stop.at + tier.routing_allowance + 0.1;
        }
        for &player in players.iter().filter(|_| tier.assigns) {
            self.sit(player);
            self.report(Event::Assigned {
                player: PlayerId(player as u64),
                id: id.clone(),
                place: place.clone(),
            });
        }
        self.matches.push(Match {
            id,
            place,
            pod: index,
            former: Vec::new(),
            players,
            formed: self.now,
            started: None,
            ends: self.now,
            is_over: false,
            is_harmed: false,
        });
        let wait = tier.lobby_wait * self.dice.between(0.3, 1.0);
        self.after(wait, Due::Start(game));
    }

    fn place_of(&self, pod: usize) -> Place {
        let (tier, pod) = (self.tier, &self.pods[pod]);
        let address = if tier.proxy { "proxy:80" } else { &pod.address };
        Place {
            pod: tier.names.then(|| pod.name.clone()),
            address: Some(address.into()),
        }
    }

    /// Parts a match that has started from its players, who lose it.
    pub(super) fn take_players(&mut self, game: usize) -> Vec<usize> {
        self.harm(game);
        std::mem::take(&mut self.matches[game].players)
    }

    fn sit(&mut self, player: usize) {
        let player = &mut self.players[player];
        if !std::mem::replace(&mut player.is_seated, true) {
            self.seated += 1;
            if self.timed {
                (self.sample.time_to_match).record(span(self.now - player.dialled));
            }
        }
    }

    fn natural_length(&mut self) -> f64 {
        let mut share = self.dice.between(0.0, 1.0);
        let band = self.tier.lengths.iter().find(|band| {
            share -= band.share;
            share <= 0.0
        });
        let band = band.unwrap_or(&self.tier.lengths[0]);
        self.dice.between(band.from, band.to)
    }

    pub(super) fn start(&mut self, game: usize) {
        if self.matches[game].is_over {
            return;
        }
        let (tier, pod) = (self.tier, self.matches[game].pod);
        let mut length = self.natural_length();
        if self.pods[pod].is_new_version && self.has(Fault::NewEndsAtOnce) {
            length = tier.limit;
        }
        if tier.tick > 0.0 {
            length += (self.pods[pod].born - self.now - length).rem_euclid(tier.tick);
        }
        let players = self.matches[game].players.clone();
        if players.len() > 2 && self.dice.chance(tier.eliminations) {
            let share = self.dice.between(0.15, 0.9);
            self.after(length * share, Due::Eliminate(game));
        }
        for player in players {
            let delay = self.latency(player);
            self.after(delay, Due::Started { player, game });
        }
        (self.matches[game].started, self.matches[game].ends) = (Some(self.now), self.now + length);
        self.after(length, Due::End(game));
    }

    pub(super) fn eliminate(&mut self, game: usize) {
        if let Some(player) = self.matches[game].players.pop() {
            self.end_seat(player, SeatEnd::Result);
        }
    }

    fn end_seat(&mut self, player: usize, end: SeatEnd) {
        let delay = self.latency(player);
        let heard = match end {
            SeatEnd::Result => self.now + delay,
            _ => self.now - self.dice.between(0.0, 0.2),
        };
        self.after(delay, Due::SeatEnded { player, end, heard });
    }

    /// The natural end of a match.
    pub(super) fn end(&mut self, game: usize) {
        let played = &mut self.matches[game];
        if played.is_over {
            return;
        }
        if played.ends > self.now + 0.001 {
            let left = played.ends - self.now;
            return self.after(left, Due::End(game));
        }
        self.account.struck |= played
            .started
            .is_some_and(|at| self.now - at > self.tier.grace);
        if self.pods[played.pod].is_draining && self.has(Fault::DropsResults) {
            let player = self.matches[game].players.pop().unwrap();
            self.end_seat(player, SeatEnd::Disconnected(Disconnect::Fin));
            self.harm(game);
        }
        self.give_results(game);
    }

    fn give_results(&mut self, game: usize) {
        let players = std::mem::take(&mut self.matches[game].players);
        for &player in &players {
            self.end_seat(player, SeatEnd::Result);
        }
        self.keep(self.matches[game].pod, game, players);
        self.close(game);
    }

    /// Gives a match an ordinary result before its time.
    pub(super) fn force(&mut self, game: usize) {
        let forced = &self.matches[game];
        let Some(started) = forced.started else {
            return self.call_off(game);
        };
        self.account.forced.push(Forced {
            pod: forced.pod,
            played: self.now - started,
            natural: forced.ends - started,
        });
        self.harm(game);
        self.give_results(game);
    }

    /// Turns away the players of a match that has not started.
    pub(super) fn call_off(&mut self, game: usize) {
        self.disconnect(game, Break::Sockets);
        self.close(game);
    }

    fn harm(&mut self, game: usize) {
        let was_harmed = std::mem::replace(&mut self.matches[game].is_harmed, true);
        self.account.harmed += usize::from(!was_harmed);
    }

    /// Parts a match from its players. Until they know of it, they only lose their place in a queue.
    pub(super) fn disconnect(&mut self, game: usize, how: Break) {
        let started = self.matches[game].started;
        let why = self
            .dice
            .pick(&[&Disconnect::Fin, &Disconnect::Reset])
            .clone();
        for player in std::mem::take(&mut self.matches[game].players) {
            if started.is_none() && !self.tier.assigns {
                self.refuse(player, why.clone());
                continue;
            }
            self.harm(game);
            if how == Break::Sockets {
                self.end_seat(player, SeatEnd::Disconnected(why.clone()));
                continue;
            }
            let heard = self.now - self.dice.between(0.0, 0.2);
            let heard = heard.max(started.unwrap_or(self.matches[game].formed));
            let silent = heard + self.tier.silence;
            let overdue = started.map_or(f64::MAX, |at| at + self.overdue());
            let end = if silent <= overdue {
                SeatEnd::Silent
            } else {
                SeatEnd::Overdue
            };
            let delay = silent.min(overdue) - self.now;
            self.after(delay, Due::SeatEnded { player, end, heard });
        }
    }

    /// The server forgets a match.
    pub(super) fn close(&mut self, game: usize) {
        let pod = self.matches[game].pod;
        (self.matches[game].is_over, self.matches[game].ends) = (true, self.now);
        self.pods[pod].live.retain(|live| *live != game);
        self.fill_rooms(pod);
        self.leave_if_empty(pod);
    }

    /// Moves a match to another pod, where its players come back to it.
    pub(super) fn hand_over(&mut self, game: usize, heir: usize) {
        let gap = self.dice.between(0.05, 1.0);
        let moved = &mut self.matches[game];
        let former = std::mem::replace(&mut moved.pod, heir);
        moved.former.push(former);
        self.pods[former].live.retain(|live| *live != game);
        self.pods[heir].live.push(game);
        if moved.started.is_some() {
            moved.ends = moved.ends.max(self.now + gap + 0.05);
            let from = self.now;
            self.after(gap, Due::Rejoin { game, from });
        }
    }

    pub(super) fn rejoin(&mut self, game: usize, from: f64) {
        for player in self.matches[game].players.clone() {
            let (player, why, from) = (PlayerId(player as u64), Disconnect::Fin, time(from));
            let known = self.tier.rejoins_by_name;
            let place = if known {
                self.place_of(self.matches[game].pod)
            } else {
                Default::default()
            };
            self.report(Event::Reconnected {
                player,
                why,
                from,
                place,
            });
            self.report(Event::Outage { player, from });
        }
    }

    pub(super) fn hear_start(&mut self, index: usize, game: usize) {
        self.sit(index);
        let player = PlayerId(index as u64);
        self.report(Event::Started {
            player,
            id: self.matches[game].id.clone(),
            place: self.matches[game].place.clone(),
            dialled: time(self.players[index].dialled),
        });
        if let Some(from) = self.players[index].outage.take().map(time) {
            self.report(Event::Outage { player, from });
        }
    }

    pub(super) fn hear_end(&mut self, player: usize, end: SeatEnd, heard: f64) {
        let got_result = end == SeatEnd::Result;
        self.players[player].is_seated = false;
        self.seated -= 1;
        let stays = std::mem::take(&mut self.players[player].stays);
        if stays {
            let player = PlayerId(player as u64);
            self.report(Event::Stayed { player });
        }
        self.report(Event::SeatEnded {
            player: PlayerId(player as u64),
            end,
            heard: time(heard),
            frames: Vec::new(),
        });
        if !got_result {
            self.back_off(player);
        } else if self.tier.arrivals {
            self.present -= 1;
        } else if !stays {
            self.players[player].failures = 0;
            let delay = self.dice.between(0.001, 0.02);
            self.after(delay, Due::Dial(player));
        }
    }

    pub(super) fn hear_refusal(&mut self, index: usize, why: Disconnect) {
        let player = PlayerId(index as u64);
        self.report(Event::Refused { player, why });
        self.back_off(index);
    }

    fn back_off(&mut self, index: usize) {
        let player = &mut self.players[index];
        player.outage.get_or_insert(self.now);
        let wait = 0.25 * f64::from(1 << player.failures) * self.dice.between(0.5, 1.0);
        player.failures = (player.failures + 1).min(4);
        self.after(wait, Due::Dial(index));
    }
}
