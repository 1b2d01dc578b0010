//! A player's cookies, as a browser would keep them for one short visit.

use std::cmp::Reverse;

use cookie_store::CookieStore;
use http::HeaderMap;
use http::header::SET_COOKIE;
use url::Url;

/// As many as a browser must keep for one site. Past that, the oldest go.
const KEPT: usize = 50;

#[derive(Default)]
pub struct Cookies(CookieStore);

impl Cookies {
    pub fn keep(&mut self, url: &Url, headers: &HeaderMap) {
        for line in headers.get_all(SET_COOKIE) {
            // A browser passes over a cookie that is malformed, or is for another site.
            let _ = self.0.parse(&String::from_utf8_lossy(line.as_bytes()), url);
        }
        let excess = self.0.iter_any().count().saturating_sub(KEPT);
        for old in Vec::from_iter(self.0.iter_any().take(excess).cloned()) {
            self.0
                .remove(&String::from(&old.domain), &old.path, old.name());
        }
    }

    /// `name=value` for each cookie that goes with a request to `url`, the longest path first.
    pub fn pairs(&self, url: &Url) -> impl Iterator<Item = String> {
        let mut cookies = self.0.matches(url);
        cookies.sort_by_key(|cookie| Reverse(cookie.path.len()));
        cookies
            .into_iter()
            .map(|cookie| cookie.stripped().to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_goes_only_where_it_belongs() {
        let mut cookies = Cookies::default();
        let lines = [
            "own=1",
            "site=old; Domain=.Game.test; Path=/",
            "site=2; Domain=game.test; Path=/",
            "safe=3; Secure; Path=/",
            "foreign=4; Domain=other.test; Path=/",
            "gone=5; Path=/",
            "gone=; Path=/; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
        ];
        let headers = lines.map(|line| (SET_COOKIE, line.parse().unwrap()));
        let url = "https://api.game.test/hub/negotiate".parse().unwrap();
        cookies.keep(&url, &headers.into_iter().collect());
        let sent = |url: &str| cookies.pairs(&url.parse().unwrap()).collect::<Vec<_>>();
        assert_eq!(
            sent("https://api.game.test/hub"),
            ["own=1", "safe=3", "site=2"]
        );
        assert_eq!(sent("http://api.game.test/hubcap"), ["site=2"]);
        assert_eq!(sent("https://pod.game.test/hub"), ["site=2"]);
        assert!(sent("https://other.test/").is_empty());
        assert!(sent("https://endgame.test/").is_empty());
    }

    #[test]
    fn loopback_is_secure_values_go_back_unchanged_and_only_the_newest_are_kept() {
        let mut cookies = Cookies::default();
        let pair = |n| format!("c{n}=\"s%3A+/\"");
        let line = |n| (SET_COOKIE, format!("{}; Secure", pair(n)).parse().unwrap());
        let url = "http://127.0.0.1:7000/login".parse().unwrap();
        cookies.keep(&url, &(0..=KEPT).map(line).collect());
        assert!(cookies.pairs(&url).eq((1..=KEPT).map(pair)));
    }
}
