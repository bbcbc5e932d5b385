//! Splits a child's output into lines in bounded memory, and finds the id of a reply that cannot be parsed.

use bytes::{Buf, Bytes, BytesMut};

const READ_SIZE: usize = 16 << 10;
/// A line that passes the limit by this much is taken never to end.
const MOST_DISCARDED: usize = 256 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Line {
    Whole(Bytes),
    /// It passed the limit and is being thrown away. It is the reply to this request.
    TooLong(Option<u64>),
    /// Several lines that began like a message, and are none.
    Noise(Bytes),
}

pub(super) struct Lines {
    limit: usize,
    unread: BytesMut,
    /// How much of `unread` is known to hold no line end.
    searched: usize,
    discarding: Option<Discarding>,
}

#[derive(Default)]
struct Discarding {
    finder: ReplyFinder,
    reported: bool,
    bytes: usize,
}

impl Lines {
    pub(super) fn new(limit: usize) -> Lines {
        Lines { limit, unread: BytesMut::new(), searched: 0, discarding: None }
    }

    /// Where to read to.
    pub(super) fn buffer(&mut self) -> &mut BytesMut {
        if self.unread.capacity() - self.unread.len() < READ_SIZE / 4 {
            self.unread.reserve(READ_SIZE);
        }
        &mut self.unread
    }

    pub(super) fn next_line(&mut self) -> Option<Line> {
        loop {
            let end =
                memchr::memchr(b'\n', &self.unread[self.searched..]).map(|offset| self.searched + offset);
            let length = end.unwrap_or(self.unread.len());
            if self.discarding.is_none() && length <= self.limit {
                self.searched = length;
                return end.map(|end| Line::Whole(self.take(end)));
            }
            let mut discarding = self.discarding.take().unwrap_or_default();
            let piece = self.take(length);
            discarding.bytes += length;
            if !discarding.reported {
                discarding.finder.feed(&piece);
            }
            let id = discarding.finder.id();
            // Said as soon as the id is known, since the line may never end.
            let report = !discarding.reported && (id.is_some() || end.is_some());
            discarding.reported |= report;
            self.discarding = end.is_none().then_some(discarding);
            if report || end.is_none() {
                return report.then_some(Line::TooLong(id));
            }
        }
    }

    /// Whether there is no hope of a further line.
    pub(super) fn is_endless(&self) -> bool {
        self.discarding.as_ref().is_some_and(|line| line.bytes.saturating_sub(self.limit) > MOST_DISCARDED)
    }

    fn take(&mut self, length: usize) -> Bytes {
        let line = self.unread.split_to(length).freeze();
        self.unread.advance(self.unread.len().min(1));
        self.searched = 0;
        if length > 16 * READ_SIZE {
            // Lets go of the large buffer.
            self.unread = BytesMut::from(&self.unread[..]);
        }
        line
    }
}

/// Reads the outermost object of a message, in pieces and without checking it.
#[derive(Default)]
pub(super) struct ReplyFinder {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The current outer key or value, without quotes and cut short.
    word: Vec<u8>,
    key: Vec<u8>,
    id: Option<u64>,
    is_reply: bool,
    is_rpc: bool,
    is_call: bool,
}

impl ReplyFinder {
    pub(super) fn id_in(text: &[u8]) -> Option<u64> {
        if !text.trim_ascii_start().starts_with(b"{") {
            return None;
        }
        let mut finder = ReplyFinder::default();
        finder.feed(text);
        // With the whole text read, a JSON-RPC message that is no call must be meant as a reply.
        finder.is_reply |= finder.is_rpc;
        finder.id()
    }

    /// Whether the text so far stops between two tokens inside its outermost object.
    pub(super) fn can_go_on(&self) -> bool {
        self.depth > 0 && !self.in_string
    }

    pub(super) fn is_whole_message(&self) -> bool {
        self.depth == 0 && self.is_rpc
    }

    pub(super) fn id(&self) -> Option<u64> {
        self.id.filter(|_| self.is_reply && !self.is_call)
    }

    pub(super) fn feed(&mut self, piece: &[u8]) {
        const LONGEST_WORD: usize = 24;
        for &byte in piece {
            let plain = match byte {
                _ if std::mem::take(&mut self.escaped) => true,
                b'\\' if self.in_string => {
                    self.escaped = true;
                    true
                }
                b'"' => {
                    self.in_string = !self.in_string;
                    false
                }
                _ if self.in_string => true,
                b'{' | b'[' | b'}' | b']' | b':' | b',' => {
                    self.punctuate(byte);
                    false
                }
                _ => !byte.is_ascii_whitespace(),
            };
            if plain && self.depth == 1 && self.word.len() < LONGEST_WORD {
                self.word.push(byte);
            }
        }
    }

    fn punctuate(&mut self, mark: u8) {
        if self.depth == 1 {
            if mark == b':' {
                std::mem::swap(&mut self.key, &mut self.word);
                self.is_reply |= self.key == b"result" || self.key == b"error";
                self.is_rpc |= self.key == b"jsonrpc";
                self.is_call |= self.key == b"method";
            } else if std::mem::take(&mut self.key) == b"id" {
                self.id = str::from_utf8(&self.word).ok().and_then(|digits| digits.parse().ok());
            }
            self.word.clear();
        }
        match mark {
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_of_an_unreadable_reply_is_found_wherever_it_stands() {
        for (text, id) in [
            (r#"{"jsonrpc":"2.0","id":7,"result":{"n":NaN}}"#, Some(7)),
            (r#"{"result":{"id":1,"text":"\"id\":2, } \\"},"jsonrpc":"2.0", "id" : "7" }"#, Some(7)),
            (r#"{"jsonrpc":"2.0","id":7}"#, Some(7)),
            (r#"{"jsonrpc":"2.0","id":7,"params":{"n":NaN},"method":"ping"}"#, None),
            (r#"{"id":7,"msg":"a log line"}"#, None),
            (r#"{"result":{"id":7}}"#, None),
            (r#"got {"id":7,"result":"#, None),
        ] {
            assert_eq!(ReplyFinder::id_in(text.as_bytes()), id, "{text}");
        }
    }

    #[test]
    fn long_lines_are_dropped_in_bounded_memory_however_they_are_cut() {
        let filler = "x".repeat(500);
        let output = format!(
            "a\n{{\"id\":1,\"result\":\"{filler}\"}}\n{{\"result\":\"{filler}\",\"id\":2}}\n{filler}\nb\n"
        );
        for size in [1, 7, 64, 5000] {
            let (mut lines, mut seen) = (Lines::new(50), Vec::new());
            for piece in output.as_bytes().chunks(size) {
                lines.buffer().extend_from_slice(piece);
                seen.extend(std::iter::from_fn(|| lines.next_line()));
                assert!(lines.unread.len() <= 50);
            }
            let (a, b) = (Line::Whole("a".into()), Line::Whole("b".into()));
            assert_eq!(seen, [a, Line::TooLong(Some(1)), Line::TooLong(Some(2)), Line::TooLong(None), b]);
        }
    }
}
