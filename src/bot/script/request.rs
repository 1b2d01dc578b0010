//! The HTTP side of a script: URLs, headers and credentials, for requests and for upgrades.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, COOKIE, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use mlua::{BString, Error, Lua, Result, Table, Value};
use url::Url;

use super::Context;
use super::exchange::Exchange;
use super::state::{State, Wait};
use super::transport;
use super::values::Options;
use crate::bot::codec::Records;
use crate::bot::{Action, SocketId};
use crate::net::{Dial, RequestOptions, check_tls_name};

const SHARED_OPTIONS: [&str; 5] = ["query", "headers", "bearer", "basic", "tls_name"];

pub fn connect(state: &mut State, target: &str, options: Option<Table>) -> Result<()> {
    let (url, (dial, records)) = match transport::resolve(&state.url, target) {
        Some(url) => (url.clone(), transport::dial(&url, options)?),
        None => upgrade(state, target, options)?,
    };
    state.wait = Wait::Connect {
        url: url.into(),
        records,
    };
    state.act(Action::Connect(
        SocketId(state.sockets.len() as u32),
        dial.into(),
    ))
}

fn upgrade(state: &State, target: &str, options: Option<Table>) -> Result<(Url, (Dial, Records))> {
    let options = Options::new(
        options,
        &[&SHARED_OPTIONS[..], &["protocols", "records", "deflate"]].concat(),
    )?;
    let (url, mut headers) = prepare(state, target, &options)?;
    add_cookies(&mut headers, state, &url)?;
    if let Some(protocols) = options.get::<Vec<String>>("protocols")? {
        headers.insert(
            SEC_WEBSOCKET_PROTOCOL,
            value("protocols", protocols.join(", "))?,
        );
    }
    let records = match options
        .get::<BString>("records")?
        .as_ref()
        .map(|text| &text[..])
    {
        None => Records::Whole,
        Some(b"varint") => Records::Varint,
        Some(&[end]) => Records::Terminated(end),
        Some(_) => {
            return Err(Error::runtime(
                "`records` is the byte that ends each, or \"varint\"",
            ));
        }
    };
    let dial = Dial {
        url: url.as_str().replacen("http", "ws", 1),
        headers,
        tls_name: tls_name(&options)?,
        framing: None,
        deflate: options.get("deflate")?,
    };
    Ok((url, (dial, records)))
}

pub fn http(
    state: &mut State,
    context: &Context,
    (method, target, options): (String, String, Option<Table>),
) -> Result<()> {
    let known = [
        &SHARED_OPTIONS[..],
        &["body", "form", "any_status", "timeout"],
    ]
    .concat();
    let options = Options::new(options, &known)?;
    let (url, mut headers) = prepare(state, &target, &options)?;
    let (body, content_type) = match (options.get::<Value>("body")?, pairs(&options, "form")?) {
        (Some(_), Some(_)) => return Err(Error::runtime("give `body` or `form`, not both")),
        (None, None) => (Vec::new(), None),
        (None, Some(form)) => {
            let mut body = url::form_urlencoded::Serializer::new(String::new());
            let body = body.extend_pairs(form).finish();
            (body.into(), Some("application/x-www-form-urlencoded"))
        }
        (Some(body), None) => {
            let shape = context.values.shape(&body)?;
            (shape.encode(None)?, shape.media_type())
        }
    };
    if let Some(content_type) = content_type {
        headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(content_type));
    }
    let method = Method::from_bytes(method.to_uppercase().as_bytes())
        .map_err(|_| Error::runtime("bot.http takes a method such as \"POST\", then a URL"))?;
    let timeout = options.get("timeout")?.map(Duration::try_from_secs_f64);
    let timeout = (timeout.transpose())
        .map_err(|_| Error::runtime("`timeout` is a number of seconds, 0 or more"))?;
    let exchange = Exchange {
        name: context.step_names.name(method.as_str(), &target)?,
        began: state.now,
        any_status: options.get("any_status")?.unwrap_or(false),
        method,
        url,
        headers,
        body: Bytes::from(body),
        options: RequestOptions {
            tls_name: tls_name(&options)?,
            timeout,
        },
        redirects: 0,
    };
    let mut request = exchange.request()?;
    add_cookies(request.headers_mut(), state, &exchange.url)?;
    state.wait = Wait::Response(exchange.into());
    state.act(Action::Request(request.into()))
}

/// Header names are in lower case. Of a repeated header, the last counts.
pub fn header_table(lua: &Lua, headers: &HeaderMap) -> Result<Table> {
    // Those of the upgrade itself say nothing, and every player would hold them for a whole match.
    let dull = ["connection", "upgrade", "sec-websocket-accept"];
    let pairs = headers
        .iter()
        .filter(|(name, _)| !dull.contains(&name.as_str()));
    lua.create_table_from(
        pairs.map(|(name, value)| (name.as_str(), BString::from(value.as_bytes()))),
    )
}

/// The `http` or `https` URL that `target` means. A path is added to the end of the base's.
fn resolve(base: &str, target: &str) -> Result<Url> {
    let parse = |text: &str| {
        let url = Url::parse(text).ok().and_then(|mut url| {
            let scheme = match url.scheme() {
                "ws" | "http" => "http",
                "wss" | "https" => "https",
                _ => return None,
            };
            url.set_scheme(scheme).ok()?;
            url.set_fragment(None);
            Some(url)
        });
        url.ok_or_else(|| {
            // A query often holds a token.
            let shown = text.split('?').next().unwrap_or_default();
            Error::runtime(format!(
                "{shown:?} is neither a ws, wss, http or https URL (or tcp, tls or udp, for bot.connect) nor a path that begins with /"
            ))
        })
    };
    if !target.starts_with('/') {
        return parse(target);
    }
    // A TCP or UDP server may take requests on the port of the same number.
    let mut url = match base.split_once("://") {
        Some(("tcp" | "udp", rest)) => parse(&format!("http://{rest}"))?,
        Some(("tls", rest)) => parse(&format!("https://{rest}"))?,
        _ => parse(base)?,
    };
    let (path, query) = target.split_once('?').unzip();
    url.set_path(&[url.path().trim_end_matches('/'), path.unwrap_or(target)].concat());
    let queries: Vec<_> = url.query().into_iter().chain(query).collect();
    if !queries.is_empty() {
        url.set_query(Some(&queries.join("&")));
    }
    Ok(url)
}

fn prepare(state: &State, target: &str, options: &Options) -> Result<(Url, HeaderMap)> {
    let mut url = resolve(&state.url, target)?;
    if let Some(query) = pairs(options, "query")?.filter(|query| !query.is_empty()) {
        url.query_pairs_mut().extend_pairs(query);
    }
    let mut headers = HeaderMap::new();
    let mut cookies = Vec::new();
    for (name, text) in pairs(options, "headers")?.unwrap_or_default() {
        match HeaderName::try_from(&name) {
            Ok(header) if header == COOKIE => cookies.push(text),
            Ok(header) => drop(headers.append(header, value(&name, text)?)),
            Err(_) => return Err(Error::runtime(format!("{name:?} is not a header's name"))),
        }
    }
    if !cookies.is_empty() {
        headers.insert(COOKIE, value("Cookie", cookies.join("; "))?);
    }
    if let Some(token) = options.get::<String>("bearer")? {
        headers.insert(AUTHORIZATION, value("bearer", format!("Bearer {token}"))?);
    }
    if let Some([user, password]) = options.get::<[String; 2]>("basic")? {
        let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
        headers.insert(AUTHORIZATION, value("basic", format!("Basic {pair}"))?);
    }
    Ok((url, headers))
}

/// Adds the player's cookies for `url` to those that the script gave.
pub fn add_cookies(headers: &mut HeaderMap, state: &State, url: &Url) -> Result<()> {
    let given = headers
        .get(COOKIE)
        .map(|line| String::from_utf8_lossy(line.as_bytes()).into_owned());
    let cookies = Vec::from_iter(given.into_iter().chain(state.cookies.pairs(url)));
    if !cookies.is_empty() {
        headers.insert(COOKIE, value("Cookie", cookies.join("; "))?);
    }
    Ok(())
}

fn tls_name(options: &Options) -> Result<Option<String>> {
    let name: Option<String> = options.get("tls_name")?;
    name.as_deref()
        .map(check_tls_name)
        .transpose()
        .map_err(Error::runtime)?;
    Ok(name)
}

fn pairs(options: &Options, name: &str) -> Result<Option<BTreeMap<String, String>>> {
    let text = |(key, value): (String, Value)| match value {
        Value::String(_) | Value::Integer(_) | Value::Number(_) | Value::Boolean(_) => {
            Ok((key, value.to_string()?))
        }
        _ => Err(Error::runtime(format!(
            "{name}.{key} is a {}, not text",
            value.type_name()
        ))),
    };
    let table = options.get::<Table>(name)?;
    table
        .map(|table| table.pairs().map(|pair| text(pair?)).collect())
        .transpose()
}

fn value(name: &str, text: String) -> Result<HeaderValue> {
    HeaderValue::try_from(text).map_err(|_| {
        Error::runtime(format!(
            "{name} holds a line break or another control character"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_extends_the_scenarios_url() {
        let url = |base, target| resolve(base, target).map(String::from);
        assert_eq!(url("ws://a:1", "/play").unwrap(), "http://a:1/play");
        assert_eq!(
            url("wss://a/eu/?k=1", "/p?x=2").unwrap(),
            "https://a/eu/p?k=1&x=2"
        );
        assert_eq!(url("wss://a", "//b/p").unwrap(), "https://a//b/p");
        assert_eq!(url("wss://a", "WS://b:2/p").unwrap(), "http://b:2/p");
        let error = url("ws://a", "b:7777/p?token=1").unwrap_err().to_string();
        assert!(error.contains("\"b:7777/p\" is neither"), "{error}");
    }
}
