//! Text that is put together for sending, without copying the large values in it.

use std::collections::VecDeque;

use bytes::Bytes;

/// Below this, a copy costs less than one more piece does.
const WORTH_SHARING: usize = 16 << 10;

/// The parts of one text, in their order. A small text has only one.
#[derive(Debug, Default)]
pub struct Pieces {
    front: VecDeque<Bytes>,
    tail: Vec<u8>,
}

/// Where an object or a message is written to.
pub(crate) trait Sink {
    /// The end of the text, for what is short.
    fn text(&mut self) -> &mut Vec<u8>;

    fn value(&mut self, value: &Bytes) {
        self.text().extend_from_slice(value);
    }
}

impl Sink for Vec<u8> {
    fn text(&mut self) -> &mut Vec<u8> {
        self
    }
}

impl Sink for Pieces {
    fn text(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    fn value(&mut self, value: &Bytes) {
        if value.len() < WORTH_SHARING {
            return self.tail.extend_from_slice(value);
        }
        self.front.extend([std::mem::take(&mut self.tail).into(), value.clone()]);
    }
}

impl Pieces {
    /// For a text of about `size` bytes.
    pub(crate) fn sized(size: usize) -> Pieces {
        Pieces {
            front: VecDeque::new(),
            tail: Vec::with_capacity(if size < WORTH_SHARING { size } else { 256 }),
        }
    }

    /// How many bytes are left.
    pub fn size(&self) -> usize {
        self.front.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    /// The text in one piece.
    pub fn joined(self) -> Bytes {
        let mut pieces: Vec<Bytes> = self.collect();
        if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() }
    }
}

impl From<Bytes> for Pieces {
    fn from(text: Bytes) -> Pieces {
        Pieces { front: [text].into(), tail: Vec::new() }
    }
}

impl Iterator for Pieces {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        self.front
            .pop_front()
            .or_else(|| (!self.tail.is_empty()).then(|| std::mem::take(&mut self.tail).into()))
    }
}
