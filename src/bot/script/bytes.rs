//! Hashes, signatures and packings of bytes, for scripts. None of them needs a player.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use mlua::{BString, Error, Lua, Result, Table};
use ring::{digest, hmac};

use crate::net::{Failure, gzip};

/// Adds the functions to the table that the prelude is given.
pub fn add_functions(lua: &Lua, host: &Table) -> Result<()> {
    let add = |name: &str, function: fn(&[u8]) -> Result<Option<Vec<u8>>>| {
        let function = move |_: &Lua, bytes: BString| Ok(function(&bytes)?.map(BString::from));
        host.raw_set(name, lua.create_function(function)?)
    };
    add("sha256", |bytes| {
        Ok(Some(digest::digest(&digest::SHA256, bytes).as_ref().into()))
    })?;
    add("base64_encode_url", |bytes| {
        Ok(Some(BASE64_URL_SAFE_NO_PAD.encode(bytes).into()))
    })?;
    add("hex_encode", |bytes| Ok(Some(to_hex(bytes))))?;
    add("hex_decode", |text| Ok(from_hex(text)))?;
    add("gzip_encode", |bytes| Ok(Some(gzip::encode(bytes))))?;
    add("gzip_decode", |packed| match gzip::decode(packed) {
        Err(ours @ Failure::Ours(_)) => Err(Error::runtime(ours)),
        unpacked => Ok(unpacked.ok()),
    })?;
    let sign = |_: &Lua, (key, message): (BString, BString)| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        Ok(BString::from(hmac::sign(&key, &message).as_ref()))
    };
    host.raw_set("hmac_sha256", lua.create_function(sign)?)?;
    // A token needs the time of day, for when it was issued and when it expires.
    let unix_time = |_: &Lua, ()| Ok(jiff::Timestamp::now().as_second());
    host.raw_set("unix_time", lua.create_function(unix_time)?)
}

fn to_hex(bytes: &[u8]) -> Vec<u8> {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    Vec::from_iter(
        bytes
            .iter()
            .flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]),
    )
}

/// Spaces are passed over, so that bytes can be pasted from `probe --hex`.
fn from_hex(text: &[u8]) -> Option<Vec<u8>> {
    let digits = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    let nibbles: Option<Vec<_>> = digits
        .map(|&digit| char::from(digit).to_digit(16))
        .collect();
    let nibbles = nibbles?;
    let (pairs, odd) = nibbles.as_chunks();
    let bytes = pairs.iter().map(|[high, low]| (high << 4 | low) as u8);
    odd.is_empty().then(|| bytes.collect())
}
