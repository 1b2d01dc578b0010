//! What a script may say of a TCP or a UDP connection.

use mlua::{BString, Error, Result, Table};
use url::Url;

use super::values::Options;
use crate::bot::codec::Records;
use crate::net::{Delimiter, Dial, Framing, Length, check_tls_name};

/// The URL that `target` means, if that is of TCP or UDP. Those have no paths, so any is the base.
pub fn resolve(base: &str, target: &str) -> Option<Url> {
    let url = Url::parse(if target.starts_with('/') {
        base
    } else {
        target
    })
    .ok()?;
    matches!(url.scheme(), "tcp" | "tls" | "udp").then_some(url)
}

pub fn dial(url: &Url, options: Option<Table>) -> Result<(Dial, Records)> {
    let scheme = url.scheme();
    let (host, port) = url.host_str().zip(url.port()).ok_or_else(|| {
        Error::runtime(format!(
            "this URL needs a host and a port, as in {scheme}://127.0.0.1:7777"
        ))
    })?;
    let mut dial = Dial {
        url: format!("{scheme}://{host}:{port}"),
        ..Dial::default()
    };
    if scheme == "udp" {
        if options.is_some_and(|options| !options.is_empty()) {
            return Err(Error::runtime(
                "UDP takes no options: each datagram is a message",
            ));
        }
        return Ok((dial, Records::Udp));
    }
    let options = Options::new(options, &["length", "records", "tls_name"])?;
    dial.tls_name = options.get("tls_name")?;
    let checked = dial.tls_name.as_deref().map(check_tls_name);
    checked.transpose().map_err(Error::runtime)?;
    let framing = framing(options.get("length")?, options.get("records")?)?;
    dial.framing = Some(framing);
    let length = match framing {
        Framing::Length(length) => Some(length),
        Framing::Delimiter(_) => None,
    };
    Ok((dial, Records::Tcp(length)))
}

fn framing(length: Option<String>, records: Option<BString>) -> Result<Framing> {
    let names = || Length::NAMES.map(|(name, _)| name).join(", ");
    let framing = match (length, records) {
        (Some(given), None) => {
            let named = Length::NAMES.into_iter().find(|(name, _)| *name == given);
            let unknown = || format!("`length` is one of {}", names());
            named
                .map(|(_, length)| Framing::Length(length))
                .ok_or_else(unknown)
        }
        (None, Some(records)) if records == "varint" => Ok(Framing::Length(Length::Varint)),
        (None, Some(end)) => Delimiter::new(&end).map(Framing::Delimiter).ok_or_else(|| {
            format!(
                "`records` is the 1 to {} bytes that end each message",
                Delimiter::LONGEST
            )
        }),
        _ => Err(format!(
            "TCP needs one way to tell messages apart: `length` ({}), or `records` for a delimiter, \
             as in {{ records = \"\\n\" }}",
            names()
        )),
    };
    framing.map_err(Error::runtime)
}
