//! A player's cookies, as a browser would keep them for one short visit.

use cookie::Cookie;
use cookie::time::OffsetDateTime;
use http::HeaderMap;
use http::header::SET_COOKIE;
use url::Url;

/// As many as a browser must keep for one site. Past that, the oldest go.
const KEPT: usize = 50;

#[derive(Default)]
pub struct Cookies(Vec<Kept>);

struct Kept {
    name: String,
    value: String,
    domain: String,
    subdomains: bool,
    path: String,
    secure: bool,
}

fn is_within(host: &str, domain: &str) -> bool {
    (host.strip_suffix(domain)).is_some_and(|front| front.is_empty() || front.ends_with('.'))
}

impl Cookies {
    pub fn keep(&mut self, url: &Url, headers: &HeaderMap) {
        let host = url.host_str().unwrap_or_default();
        let folder = url.path().rsplit_once('/').map_or("", |(folder, _)| folder);
        let lines = headers
            .get_all(SET_COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok());
        for cookie in lines.flat_map(Cookie::parse) {
            let path = cookie.path().filter(|path| path.starts_with('/'));
            let new = Kept {
                name: cookie.name().into(),
                value: cookie.value().into(),
                domain: cookie.domain().unwrap_or(host).to_lowercase(),
                subdomains: cookie.domain().is_some(),
                path: path.unwrap_or(folder).trim_end_matches('/').into(),
                secure: cookie.secure().unwrap_or(false),
            };
            if !is_within(host, &new.domain) {
                continue;
            }
            (self.0).retain(|old| {
                (&old.name, &old.domain, &old.path) != (&new.name, &new.domain, &new.path)
            });
            let expired = match cookie.max_age() {
                Some(age) => !age.is_positive(),
                None => {
                    (cookie.expires_datetime()).is_some_and(|at| at < OffsetDateTime::now_utc())
                }
            };
            self.0.extend((!expired).then_some(new));
            self.0.drain(..self.0.len().saturating_sub(KEPT));
        }
    }

    /// `name=value` for each cookie that goes with a request to `url`.
    pub fn pairs(&self, url: &Url) -> impl Iterator<Item = String> {
        let host = url.host_str().unwrap_or_default();
        let applies = move |cookie: &&Kept| {
            let below = url.path().strip_prefix(&cookie.path);
            (host == cookie.domain || cookie.subdomains && is_within(host, &cookie.domain))
                && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                && (url.scheme() == "https" || !cookie.secure)
        };
        (self.0.iter().filter(applies)).map(|cookie| format!("{}={}", cookie.name, cookie.value))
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
            ["own=1", "site=2", "safe=3"]
        );
        assert_eq!(sent("http://api.game.test/hubcap"), ["site=2"]);
        assert_eq!(sent("https://pod.game.test/hub"), ["site=2"]);
        assert!(sent("https://other.test/").is_empty());
        assert!(sent("https://endgame.test/").is_empty());
    }
}
