//! The two passes over JSON text: one that checks it, and one that finds the parts of checked text.

use std::ops::Range;

/// Why some text is not acceptable JSON.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JsonError {
    #[error("expected {expected} at byte {offset}")]
    Syntax { expected: &'static str, offset: usize },
    #[error("the text is not UTF-8")]
    NotUtf8,
    #[error("arrays and objects nest deeper than the limit of {limit} levels")]
    TooDeep { limit: usize },
}

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Checks that `text` is exactly one value, and gives that value's place in it.
pub(super) fn validate(text: &[u8], max_depth: usize) -> Result<Range<usize>, JsonError> {
    simdutf8::basic::from_utf8(text).map_err(|_| JsonError::NotUtf8)?;
    let at = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    let mut checker = Checker { text, at };
    checker.peek();
    let start = checker.at;
    checker.value(max_depth)?;
    let end = checker.at;
    match checker.peek() {
        None => Ok(start..end),
        Some(_) => Err(checker.expected("the end of the text")),
    }
}

struct Checker<'a> {
    text: &'a [u8],
    at: usize,
}

impl Checker<'_> {
    /// A loop rather than recursion, so that no configured depth can overflow the stack.
    fn value(&mut self, max_depth: usize) -> Result<(), JsonError> {
        let mut closers = Vec::with_capacity(16);
        loop {
            if let Some(opener @ (b'{' | b'[')) = self.peek() {
                if closers.len() == max_depth {
                    return Err(JsonError::TooDeep { limit: max_depth });
                }
                self.at += 1;
                let closer = if opener == b'{' { b'}' } else { b']' };
                if !self.eat(closer) {
                    closers.push(closer);
                    self.key_inside(closer)?;
                    continue;
                }
            } else {
                self.scalar()?;
            }
            loop {
                let Some(&closer) = closers.last() else { return Ok(()) };
                if self.eat(b',') {
                    self.key_inside(closer)?;
                    break;
                }
                if !self.eat(closer) {
                    return Err(self.expected(if closer == b'}' { "`,` or `}`" } else { "`,` or `]`" }));
                }
                closers.pop();
            }
        }
    }

    fn key_inside(&mut self, closer: u8) -> Result<(), JsonError> {
        if closer == b']' {
            return Ok(());
        }
        if self.peek() != Some(b'"') {
            return Err(self.expected("a key in double quotes"));
        }
        self.string()?;
        if self.eat(b':') { Ok(()) } else { Err(self.expected("`:`")) }
    }

    fn scalar(&mut self) -> Result<(), JsonError> {
        let word: &[u8] = match self.peek() {
            Some(b'"') => return self.string(),
            Some(b'-' | b'0'..=b'9') => return self.number(),
            Some(b't') => b"true",
            Some(b'f') => b"false",
            _ => b"null",
        };
        if !self.text[self.at..].starts_with(word) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(())
    }

    fn string(&mut self) -> Result<(), JsonError> {
        self.at += 1;
        loop {
            self.at += plain_run(&self.text[self.at..]);
            self.at += match self.text[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                [b'\\', ..] => return Err(self.expected("a valid escape")),
                [] => return Err(self.expected("a closing quote")),
                _ => return Err(self.expected("an escape in place of a control character")),
            };
        }
        self.at += 1;
        Ok(())
    }

    fn number(&mut self) -> Result<(), JsonError> {
        self.take(b"-");
        if !self.take(b"0") {
            self.digits()?;
        }
        if self.take(b".") {
            self.digits()?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), JsonError> {
        let count = self.text[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }

    /// Takes the very next byte if it is one of `choices`.
    fn take(&mut self, choices: &[u8]) -> bool {
        let found = self.text.get(self.at).is_some_and(|byte| choices.contains(byte));
        self.at += usize::from(found);
        found
    }

    /// Takes `byte` if it comes next after whitespace.
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn peek(&mut self) -> Option<u8> {
        while self.text.get(self.at).copied().is_some_and(is_space) {
            self.at += 1;
        }
        self.text.get(self.at).copied()
    }

    fn expected(&self, expected: &'static str) -> JsonError {
        JsonError::Syntax { expected, offset: self.at }
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

/// How many bytes come before the first quote, backslash or control character.
pub(super) fn plain_run(text: &[u8]) -> usize {
    const BLOCK: usize = 32;
    let special = |byte: u8| (byte == b'"') | (byte == b'\\') | (byte < 0x20);
    if let Some(near) = special_nearby(text) {
        return near;
    }
    // No early exit inside a block, which lets the compiler use vector instructions.
    let (blocks, _) = text.as_chunks::<BLOCK>();
    let plain = |block: &&[u8; BLOCK]| !block.iter().fold(false, |any, &byte| any | special(byte));
    let skipped = blocks.iter().take_while(plain).count() * BLOCK;
    skipped + text[skipped..].iter().take_while(|&&byte| !special(byte)).count()
}

/// Most strings are short, so their first bytes are searched eight at a time, with no set-up.
#[inline]
fn special_nearby(text: &[u8]) -> Option<usize> {
    const WORDS: usize = 8;
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    // Marks the top bit of the lowest byte that is below `limit`, and perhaps of some above that one.
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word & each(0x80);
    text.as_chunks::<8>().0.iter().take(WORDS).enumerate().find_map(|(index, word)| {
        let word = u64::from_le_bytes(*word);
        let found = below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, 0x20);
        (found != 0).then(|| index * 8 + found.trailing_zeros() as usize / 8)
    })
}

/// The places of the values directly inside a checked array or object, an object's keys included.
pub(super) fn children(container: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 1;
    std::iter::from_fn(move || {
        let rest = container.get(at..container.len().checked_sub(1)?)?;
        let start = at + rest.iter().position(|&byte| !is_space(byte) && byte != b',' && byte != b':')?;
        at = end_of_value(container, start);
        Some(start..at)
    })
}

fn end_of_value(text: &[u8], mut at: usize) -> usize {
    let mut depth = 0usize;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'"' => at = end_of_string(text, at),
            b'{' | b'[' => (depth, at) = (depth + 1, at + 1),
            b'}' | b']' if depth > 0 => (depth, at) = (depth - 1, at + 1),
            _ if depth > 0 => at += 1,
            _ => {
                let ends = |byte: u8| is_space(byte) || matches!(byte, b',' | b'}' | b']');
                at += text[at..].iter().take_while(|&&byte| !ends(byte)).count();
            }
        }
        if depth == 0 {
            break;
        }
    }
    at
}

fn end_of_string(text: &[u8], opening: usize) -> usize {
    let mut at = opening + 1;
    if let Some(near) = special_nearby(&text[at..]).filter(|near| text[at + near] == b'"') {
        return at + near + 1;
    }
    while let Some(offset) = memchr::memchr(b'"', &text[at..]) {
        let backslashes = text[..at + offset].iter().rev().take_while(|&&byte| byte == b'\\').count();
        at += offset + 1;
        if backslashes % 2 == 0 {
            return at;
        }
    }
    text.len()
}
