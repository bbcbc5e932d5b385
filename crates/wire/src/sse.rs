//! Server-sent events, read from and written to plain bytes.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

/// A comment that keeps proxies from closing a quiet stream.
pub const KEEP_ALIVE: Bytes = Bytes::from_static(b": keep-alive\n\n");

/// One event. `data` is empty in the priming events that only set an id or a retry time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub name: Option<String>,
    pub id: Option<String>,
    pub retry: Option<Duration>,
    pub data: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event is larger than the limit of {limit} bytes")]
pub struct TooLarge {
    pub limit: usize,
}

/// Splits a stream into events, wherever its chunks and lines happen to end.
#[derive(Debug)]
pub struct Decoder {
    limit: usize,
    unread: BytesMut,
    /// How much of `unread` is known to hold no line end.
    searched: usize,
    after_cr: bool,
    event: Event,
    data: Option<BytesMut>,
}

impl Decoder {
    /// `limit` caps the bytes of one event.
    pub fn new(limit: usize) -> Decoder {
        Decoder {
            limit,
            unread: BytesMut::new(),
            searched: 0,
            after_cr: false,
            event: Event::default(),
            data: None,
        }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.unread.extend_from_slice(chunk);
    }

    /// The next complete event. After an error the stream cannot be read further.
    pub fn next_event(&mut self) -> Result<Option<Event>, TooLarge> {
        const FIELD_NAME_ROOM: usize = 16;
        loop {
            let line = self.next_line();
            let waiting = line.as_ref().map_or(self.unread.len(), BytesMut::len);
            if self.data.as_ref().map_or(0, BytesMut::len) + waiting
                > self.limit.saturating_add(FIELD_NAME_ROOM)
            {
                return Err(TooLarge { limit: self.limit });
            }
            match line {
                None => return Ok(None),
                Some(line) if !line.is_empty() => self.read_field(line),
                Some(_) if self.data.is_none() && self.event == Event::default() => {}
                Some(_) => {
                    let data = self.data.take().unwrap_or_default().freeze();
                    return Ok(Some(Event { data, ..std::mem::take(&mut self.event) }));
                }
            }
        }
    }

    /// Call at a clean end of the stream, then read on: some servers leave out the last blank line.
    pub fn finish(&mut self) {
        self.push(b"\r\r");
    }

    fn next_line(&mut self) -> Option<BytesMut> {
        if !self.unread.is_empty() && std::mem::take(&mut self.after_cr) && self.unread[0] == b'\n' {
            self.unread.advance(1);
        }
        let Some(offset) = memchr::memchr2(b'\n', b'\r', &self.unread[self.searched..]) else {
            self.searched = self.unread.len();
            return None;
        };
        let line = self.unread.split_to(std::mem::take(&mut self.searched) + offset);
        self.after_cr = self.unread.get_u8() == b'\r';
        Some(line)
    }

    fn read_field(&mut self, mut value: BytesMut) {
        let name = value.split_to(memchr::memchr(b':', &value).unwrap_or(value.len()));
        value.advance(if value.starts_with(b": ") { 2 } else { value.len().min(1) });
        let text = || String::from_utf8_lossy(&value).into_owned();
        match name.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&name) {
            b"event" => self.event.name = Some(text()),
            b"id" if !value.contains(&0) => self.event.id = Some(text()),
            b"retry" => self.event.retry = text().trim().parse().ok().map(Duration::from_millis),
            b"data" => match &mut self.data {
                None => self.data = Some(value),
                Some(data) => {
                    data.extend_from_slice(b"\n");
                    data.extend_from_slice(&value);
                }
            },
            _ => {}
        }
    }
}

/// Writes one event. The format cannot carry a carriage return, so each arrives as a line feed.
pub fn encode(name: &str, id: Option<&str>, data: &[u8]) -> Bytes {
    let mut out = Vec::with_capacity(data.len() + 64);
    for (field, value) in [("event: ", Some(name)), ("id: ", id)] {
        if let Some(value) = value {
            out.extend_from_slice([field, value, "\n"].concat().as_bytes());
        }
    }
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', data).chain([data.len()]) {
        out.extend_from_slice(b"data: ");
        out.extend_from_slice(&data[start..end]);
        out.push(b'\n');
        start = end + 1;
    }
    out.push(b'\n');
    out.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(chunks: &[&[u8]]) -> Vec<(Option<String>, Bytes)> {
        let mut decoder = Decoder::new(100);
        let mut events = Vec::new();
        for chunk in chunks.iter().map(Some).chain([None]) {
            match chunk {
                Some(chunk) => decoder.push(chunk),
                None => decoder.finish(),
            }
            while let Some(event) = decoder.next_event().unwrap() {
                events.push((event.id, event.data));
            }
        }
        events
    }

    #[test]
    fn every_line_ending_works_wherever_the_chunks_split() {
        let stream = b"\xEF\xBB\xBFid: 1\ndata:\n\n: alive\n\ndata: {\r\ndata:}\r\n\r\nevent: message\rdata: a\r\rdata: last";
        let expected =
            [(Some("1".into()), "".into()), (None, "{\n}".into()), (None, "a".into()), (None, "last".into())];
        for cut in 0..stream.len() {
            assert_eq!(decode(&[&stream[..cut], &stream[cut..]]), expected, "cut at {cut}");
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        let data = b"{\n \"a\": 1\n}";
        assert_eq!(decode(&[&encode("message", Some("7"), data)]), [(Some("7".into()), data[..].into())]);
    }

    #[test]
    fn an_endless_line_or_event_hits_the_limit() {
        for piece in ["xxxxxxxxxx", "data: xxxxxxxxxx\n"] {
            let mut decoder = Decoder::new(100);
            decoder.push(piece.repeat(20).as_bytes());
            assert_eq!(decoder.next_event(), Err(TooLarge { limit: 100 }));
        }
    }
}
