//! Chooses where each player begins, so that rooms fill.

use std::rc::Rc;

/// A URL. Each player who waits there for a match holds a clone, so clones count the lobby.
pub type Entrance = Rc<str>;

#[derive(Default)]
pub struct Door {
    entrances: Vec<Entrance>,
    turn: usize,
}

impl Door {
    pub fn set(&mut self, urls: &[String]) {
        let known = |url: &String| self.entrances.iter().find(|old| ***old == **url).cloned();
        self.entrances = (urls.iter())
            .map(|url| known(url).unwrap_or_else(|| url.as_str().into()))
            .collect();
    }

    /// One with a room half full if there is one, and otherwise each in turn.
    pub fn enter(&mut self, seats: u32) -> Option<Entrance> {
        let filling = |url: &&Entrance| !(Rc::strong_count(url) - 1).is_multiple_of(seats as usize);
        if let Some(url) = self.entrances.iter().find(filling) {
            return Some(url.clone());
        }
        self.turn = (self.turn + 1).checked_rem(self.entrances.len())?;
        Some(self.entrances[self.turn].clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_room_fills_before_the_next_pod_gets_a_player_even_if_someone_left() {
        let mut door = Door::default();
        assert_eq!(door.enter(3), None);
        door.set(&["a".into(), "b".into()]);
        let mut waiting: Vec<_> = (0..5).map(|_| door.enter(3).unwrap()).collect();
        assert_eq!(waiting.concat(), "bbbaa");
        waiting.clear();
        waiting.push(door.enter(3).unwrap());
        door.set(&["c".into(), "b".into()]);
        waiting.extend((0..3).map(|_| door.enter(3).unwrap()));
        assert_eq!(waiting.concat(), "bbbc");
    }
}
