//! Splitting input into lines of bounded length.

use std::io::{BufRead, Read};

use anyhow::{Context, bail};
use nova_client::{Error, ErrorKind};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const UTF16_BOMS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub struct Lines<R> {
    input: R,
    /// Only the newline is taken off. Otherwise a leading BOM and the CR of a CRLF are too.
    is_raw: bool,
    bytes_max: usize,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R, is_raw: bool, bytes_max: usize) -> Self {
        Self { input, is_raw, bytes_max, line: Vec::new(), number: 0 }
    }

    /// Of the line that was read last, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn next(&mut self) -> anyhow::Result<Option<&[u8]>> {
        self.number += 1;
        self.line.clear();
        let longest = (UTF8_BOM.len() + self.bytes_max + b"\r\n".len()) as u64;
        let mut input = self.input.by_ref().take(longest);
        input.read_until(b'\n', &mut self.line).context("cannot read the input")?;

        let mut line = &self.line[..];
        if self.number == 1 && !self.is_raw {
            if UTF16_BOMS.iter().any(|bom| line.starts_with(bom)) {
                bail!(
                    "the input starts with a UTF-16 byte order mark: convert it with \
                     `iconv -f UTF-16 -t UTF-8`, or pass --raw to store its bytes as they are"
                );
            }
            line = line.strip_prefix(UTF8_BOM).unwrap_or(line);
        }
        if line.is_empty() {
            return Ok(None);
        }
        if let Some(ended) = line.strip_suffix(b"\n") {
            line = ended.strip_suffix(b"\r").filter(|_| !self.is_raw).unwrap_or(ended);
        }
        if line.len() > self.bytes_max {
            let message = format!("it is longer than the limit of {} bytes", self.bytes_max);
            bail!(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(Some(line))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, repeat};

    use super::*;

    const LIMIT: usize = 8;

    fn split(input: &[u8], is_raw: bool) -> anyhow::Result<Vec<Vec<u8>>> {
        // One byte at a time, so that every line ending and BOM straddles a read.
        let mut lines = Lines::new(BufReader::with_capacity(1, input), is_raw, LIMIT);
        std::iter::from_fn(|| lines.next().map(|line| line.map(Vec::from)).transpose()).collect()
    }

    #[test]
    fn line_endings_and_a_leading_bom_are_not_data() {
        let cases: [(&[u8], &[&[u8]]); 8] = [
            (b"", &[]),
            (b"\xef\xbb\xbf", &[]),
            (b"\n", &[b""]),
            (b"a\n\nb", &[b"a", b"", b"b"]),
            (b"a\r\n\r\nb\r\r\n", &[b"a", b"", b"b\r"]),
            (b"a\rb\nc\r", &[b"a\rb", b"c\r"]),
            (b"\xef\xbb\xbfa\n\xef\xbb\xbfb\n", &[b"a", b"\xef\xbb\xbfb"]),
            (b"\x00\xff\n\xff\xfe\n", &[b"\x00\xff", b"\xff\xfe"]),
        ];
        for (input, expected) in cases {
            assert_eq!(split(input, false).unwrap(), expected, "{}", input.escape_ascii());
        }
    }

    #[test]
    fn raw_lines_lose_only_their_newline() {
        assert_eq!(split(b"\xef\xbb\xbfa\r\n", true).unwrap(), [b"\xef\xbb\xbfa\r"]);
        assert_eq!(split(b"\xff\xfea\0", true).unwrap(), [b"\xff\xfea\0"]);
    }

    #[test]
    fn the_limit_counts_only_what_is_stored() {
        assert_eq!(split(b"\xef\xbb\xbf12345678\r\n12345678", false).unwrap(), [b"12345678"; 2]);
        for input in [&b"123456789"[..], b"123456789\n", b"\xef\xbb\xbf12345678\r\r\n"] {
            assert!(split(input, false).is_err(), "{}", input.escape_ascii());
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut lines = Lines::new(BufReader::new(repeat(b'x')), false, LIMIT);
        assert!(lines.next().unwrap_err().to_string().contains("limit of 8 bytes"));
    }
}
