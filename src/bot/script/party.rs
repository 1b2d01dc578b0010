//! Parties: the first of each `match.seats` players is a host, and invites the others to its room.
//!
//! The swarm deals players to shards a match's worth at a time, so a party never spans two.

use std::collections::HashMap;
use std::time::Duration;

use mlua::{Error, Result, Value};
use smol_str::SmolStr;

use super::state::State;
use crate::history::PlayerId;

/// How often a waiting guest looks for its invitation.
pub const LOOK_EVERY: Duration = Duration::from_millis(50);

struct Invitation {
    code: Value,
    /// Where the host dials.
    url: SmolStr,
    /// The guests who have had a match since it was made. The room is not theirs to join again.
    seated: Vec<PlayerId>,
}

pub struct Parties {
    size: u64,
    by_host: HashMap<PlayerId, Invitation>,
}

impl Parties {
    pub fn new(size: u32) -> Self {
        Self {
            size: size.into(),
            by_host: HashMap::new(),
        }
    }

    pub fn host_of(&self, player: PlayerId) -> PlayerId {
        PlayerId(player.0 - player.0 % self.size)
    }

    pub fn invite(&mut self, host: &State, code: Value) -> Result<()> {
        if self.host_of(host.player) != host.player {
            return Err(Error::runtime(
                "only a host can invite: call bot.invite(code) if bot.is_host",
            ));
        }
        if code.is_nil() {
            return Err(Error::runtime(
                "bot.invite(code) needs what the guests are to be given, not nil",
            ));
        }
        let invitation = Invitation {
            code,
            url: host.url.clone(),
            seated: Vec::new(),
        };
        self.by_host.insert(host.player, invitation);
        Ok(())
    }

    /// The code for a guest, if it has one to use. From here it dials where its host does.
    pub fn accept(&self, guest: &mut State) -> Option<Value> {
        let invitation = self.by_host.get(&self.host_of(guest.player));
        let invitation = invitation.filter(|it| !it.seated.contains(&guest.player))?;
        guest.url.clone_from(&invitation.url);
        Some(invitation.code.clone())
    }

    pub fn seated(&mut self, player: PlayerId) {
        if let Some(invitation) = self.by_host.get_mut(&self.host_of(player))
            && !invitation.seated.contains(&player)
        {
            invitation.seated.push(player);
        }
    }

    /// An invitation lasts no longer than its host's script.
    pub fn withdraw(&mut self, player: PlayerId) {
        self.by_host.remove(&player);
    }
}
