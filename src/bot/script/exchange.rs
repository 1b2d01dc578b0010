//! One HTTP step of a script: its request, and the redirects that it follows as a browser would.

use bytes::Bytes;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, USER_AGENT,
};
use http::{HeaderMap, Method, Request, Response};
use mlua::{Error, Result};
use url::Url;

use crate::history::{Disconnect, FigureName, Time};
use crate::net::RequestOptions;

const MOST_REDIRECTS: u8 = 10;

pub struct Exchange {
    pub name: FigureName,
    pub began: Time,
    pub any_status: bool,
    pub method: Method,
    pub url: Url,
    /// Without the player's cookies, which depend on the URL.
    pub headers: HeaderMap,
    pub body: Bytes,
    pub options: RequestOptions,
    pub redirects: u8,
}

impl Exchange {
    pub fn request(&self) -> Result<Request<Bytes>> {
        let request = Request::builder()
            .method(&self.method)
            .uri(self.url.as_str());
        let request = request
            .extension(self.options.clone())
            .body(self.body.clone());
        let mut request = request.map_err(Error::runtime)?;
        *request.headers_mut() = self.headers.clone();
        Ok(request)
    }

    /// If `response` is a redirect to follow, becomes the request that it asks for and says so.
    pub fn follow(&mut self, response: &Response<Bytes>) -> std::result::Result<bool, Disconnect> {
        let status = response.status().as_u16();
        let is_redirect = matches!(status, 301..=303 | 307 | 308) && !self.any_status;
        let Some(location) = response.headers().get(LOCATION).filter(|_| is_redirect) else {
            return Ok(false);
        };
        if self.redirects == MOST_REDIRECTS {
            return Err(Disconnect::Protocol(format!(
                "more than {MOST_REDIRECTS} redirects"
            )));
        }
        let url = self.url.join(&String::from_utf8_lossy(location.as_bytes()));
        let is_usable = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.as_str().parse::<http::Uri>().is_ok()
        };
        let mut url = (url.ok().filter(is_usable))
            .ok_or_else(|| Disconnect::Protocol("a redirect to what is no HTTP URL".into()))?;
        url.set_fragment(None);
        if url.origin() != self.url.origin() {
            // Any other header may be a credential, and is not for a server that the script did not name.
            let harmless = [
                ACCEPT,
                ACCEPT_ENCODING,
                CONTENT_ENCODING,
                CONTENT_TYPE,
                USER_AGENT,
            ];
            let kept = harmless.map(|name| self.headers.remove(&name).map(|value| (name, value)));
            self.headers = kept.into_iter().flatten().collect();
            self.options.tls_name = None;
        }
        if (status == 303 && self.method != Method::HEAD)
            || (status < 303 && self.method == Method::POST)
        {
            (self.method, self.body) = (Method::GET, Bytes::new());
            for name in [CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE] {
                self.headers.remove(name);
            }
        }
        (self.url, self.redirects) = (url, self.redirects + 1);
        Ok(true)
    }
}
