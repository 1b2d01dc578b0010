//! gzip, for HTTP bodies and for scripts.

use std::io::Read;

use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};

use super::{Failure, LONGEST_MESSAGE, TOO_LONG};

pub fn encode(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = GzEncoder::new(bytes, Compression::fast());
    encoder
        .read_to_end(&mut packed)
        .expect("reading memory cannot fail");
    packed
}

/// It stops at the longest message, however far a few bytes would expand.
pub fn decode(packed: &[u8]) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let mut decoder = MultiGzDecoder::new(packed).take(LONGEST_MESSAGE as u64 + 1);
    match decoder.read_to_end(&mut bytes) {
        Ok(length) if length > LONGEST_MESSAGE => Err(TOO_LONG),
        Ok(_) => Ok(bytes),
        Err(error) => Err(Failure::protocol(format!("gzip: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_cut_off_or_expands_without_end_is_refused() {
        let packed = encode(&[7; 1 << 20]);
        assert_eq!(decode(&packed).unwrap().len(), 1 << 20);
        assert!(matches!(
            decode(&packed[..packed.len() - 1]),
            Err(Failure::Theirs(_))
        ));
        assert_eq!(decode(&packed.repeat(17)), Err(TOO_LONG));
    }
}
