//! Chooses the URL at which each player begins, so that rooms fill.

use std::rc::Rc;

/// A URL. Each player who waits there for a match holds a clone, so clones count the lobby.
pub type Endpoint = Rc<str>;

#[derive(Default)]
pub struct Endpoints {
    urls: Vec<Endpoint>,
    next: usize,
}

impl Endpoints {
    pub fn set(&mut self, urls: &[String]) {
        let known = |url: &String| self.urls.iter().find(|old| ***old == **url).cloned();
        self.urls = urls
            .iter()
            .map(|url| known(url).unwrap_or_else(|| url.as_str().into()))
            .collect();
    }

    pub fn contains(&self, url: &str) -> bool {
        self.urls.iter().any(|known| **known == *url)
    }

    /// One with a room half full if there is one, and otherwise each in turn.
    pub fn choose(&mut self, seats: u32) -> Option<Endpoint> {
        let filling = |url: &&Endpoint| !(Rc::strong_count(url) - 1).is_multiple_of(seats as usize);
        if let Some(url) = self.urls.iter().find(filling) {
            return Some(url.clone());
        }
        self.next = (self.next + 1).checked_rem(self.urls.len())?;
        Some(self.urls[self.next].clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_room_fills_before_the_next_pod_gets_a_player_even_if_someone_left() {
        let mut endpoints = Endpoints::default();
        assert_eq!(endpoints.choose(3), None);
        endpoints.set(&["a".into(), "b".into()]);
        let mut waiting: Vec<_> = (0..5).map(|_| endpoints.choose(3).unwrap()).collect();
        assert_eq!(waiting.concat(), "bbbaa");
        waiting.clear();
        waiting.push(endpoints.choose(3).unwrap());
        endpoints.set(&["c".into(), "b".into()]);
        waiting.extend((0..3).map(|_| endpoints.choose(3).unwrap()));
        assert_eq!(waiting.concat(), "bbbc");
    }
}
