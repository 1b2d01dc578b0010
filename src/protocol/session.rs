//! A match that a platform has allocated, as it travels from the allocator through the platform to the server.

use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

use super::Mode;

/// On Agones this is the annotation [`Session::ANNOTATION`], and a value of the list [`Session::LIST`] where a server
/// holds many matches. On Thundernetes it is the session cookie, with the players in `initialPlayers` instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    #[serde(rename = "match")]
    pub match_id: SmolStr,
    pub mode: Mode,
    /// By seat.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub players: Vec<SmolStr>,
    /// A secret that only this match's players are told.
    pub key: SmolStr,
}

impl Session {
    pub const ANNOTATION: &str = "drainproof/session";
    pub const LIST: &str = "sessions";

    /// By seat. A ticket names its player, so it opens no seat unless the platform named that player too.
    pub fn tickets(&self) -> Vec<SmolStr> {
        let seats = self.players.iter().enumerate();
        let ticket = |(seat, player)| format_smolstr!("{}.{seat}.{player}", self.key);
        seats.map(ticket).collect()
    }
}
