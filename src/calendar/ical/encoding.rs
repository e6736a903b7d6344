//! From a file's bytes to text.

use crate::calendar::{error::Problem, limits::MAX_TEXT};

/// Reads UTF-8, or UTF-16 with its byte order mark. Anything else is taken for Latin-1, which
/// leaves the times intact whatever it does to titles.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > MAX_TEXT {
        return Err(Problem::TooLong(bytes.len()));
    }
    let utf_16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit)))
    };
    Ok(match bytes {
        [0xff, 0xfe, rest @ ..] => utf_16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf_16(rest, u16::from_be_bytes),
        _ => {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
            String::from_utf8(with_whole_characters(bytes))
                .unwrap_or_else(|_| bytes.iter().copied().map(char::from).collect())
        }
    })
}

/// Lines are folded after so many bytes, which can split a character. This moves its tail back.
fn with_whole_characters(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for at in 0..bytes.len() {
        let fold = match bytes[at..] {
            [b'\r', b'\n', b' ' | b'\t', ..] => 3,
            [b'\n', b' ' | b'\t', ..] => 2,
            _ => continue,
        };
        let tail = bytes[at + fold..].iter().take(3).take_while(|&&it| it & 0xc0 == 0x80).count();
        bytes[at..at + fold + tail].rotate_left(fold);
    }
    bytes
}
