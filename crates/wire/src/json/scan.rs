//! The two passes over JSON text: one that checks it, and one that finds the parts of checked text.

use std::ops::Range;

use wide::u8x16;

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

/// The bytes that one vector instruction looks at.
const BLOCK: usize = 16;
/// Keys, and most other strings, end within this.
const SHORT: usize = 3 * BLOCK;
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

    #[inline]
    fn string(&mut self) -> Result<(), JsonError> {
        self.at += 1;
        self.at += short_run(&self.text[self.at..]);
        if self.text.get(self.at) != Some(&b'"') {
            self.rest_of_string()?;
        }
        self.at += 1;
        Ok(())
    }

    /// Moves on to the closing quote.
    fn rest_of_string(&mut self) -> Result<(), JsonError> {
        let text = self.text;
        loop {
            self.at += tame_run(&text[self.at..]);
            // What ended that run is within two blocks.
            let slow_until = self.at + 2 * BLOCK;
            while self.at < slow_until {
                self.at += short_run(&text[self.at..]);
                self.at += match text[self.at..] {
                    [b'"', ..] => return Ok(()),
                    [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                    [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                    [b'\\', ..] => return Err(self.expected("a valid escape")),
                    [] => return Err(self.expected("a closing quote")),
                    [..0x20, ..] => return Err(self.expected("an escape in place of a control character")),
                    _ => 0,
                };
            }
        }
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

    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn expected(&self, expected: &'static str) -> JsonError {
        JsonError::Syntax { expected, offset: self.at }
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
pub(super) fn plain_run(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match short_run(&text[length..]) {
            SHORT => length += SHORT,
            last => return length + last,
        }
    }
}

/// [`plain_run`], but at most [`SHORT`].
#[inline]
fn short_run(text: &[u8]) -> usize {
    let mut length = 0;
    while length < SHORT {
        let Some(block) = text[length..].first_chunk() else {
            return length
                + text[length..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count();
        };
        let bytes = u8x16::new(*block);
        let found = (equal(bytes, b'"') | equal(bytes, b'\\') | control(bytes)).move_mask();
        if found != 0 {
            return length + found.trailing_zeros() as usize;
        }
        length += BLOCK;
    }
    SHORT
}

/// How far a string goes on with nothing but plain text, `\n`, `\t` and `\"`, in whole blocks. Those are nearly all of a
/// long one, and each can be told by the byte before it, with no state. `text` starts outside an escape, and so does
/// the rest.
fn tame_run(text: &[u8]) -> usize {
    if text.first().is_none_or(|first| matches!(first, b'"' | ..0x20)) {
        return 0;
    }
    let mut length = 0;
    while let Some(window) = text[length..].first_chunk::<{ 2 * BLOCK + 1 }>() {
        let wild = |at: usize| {
            let block = |at: usize| u8x16::new(window[at..].first_chunk().copied().unwrap_or_default());
            let (escaped, bytes) = (equal(block(at), b'\\'), block(at + 1));
            let quote = equal(bytes, b'"');
            control(bytes) | escaped.blend((quote | equal(bytes, b'n') | equal(bytes, b't')) ^ escaped, quote)
        };
        if (wild(0) | wild(BLOCK)).any() {
            break;
        }
        length += 2 * BLOCK;
    }
    // The byte at `length` has been checked too, and may be the second of an escape.
    length - usize::from(length > 0 && text[length - 1] == b'\\')
}

#[inline]
fn equal(bytes: u8x16, byte: u8) -> u8x16 {
    bytes.cmp_eq(u8x16::splat(byte))
}

#[inline]
fn control(bytes: u8x16) -> u8x16 {
    bytes.min(u8x16::splat(0x1f)).cmp_eq(bytes)
}

/// The places of the values directly inside a checked array.
pub(super) fn items(array: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 1;
    std::iter::from_fn(move || {
        let start = next_value(array, at)?;
        at = end_of_value(array, start);
        Some(start..at)
    })
}

/// Where one member of an object is.
pub(super) struct Member {
    /// With its quotes.
    pub(super) key: Range<usize>,
    pub(super) key_has_escapes: bool,
    pub(super) value: Range<usize>,
}

/// The members of a checked object.
#[inline]
pub(super) fn members(object: &[u8]) -> impl Iterator<Item = Member> {
    let mut at = 1;
    std::iter::from_fn(move || {
        let opening = next_value(object, at)?;
        let special = opening + 1 + plain_run(&object[opening + 1..]);
        let key_has_escapes = object[special] != b'"';
        let key = opening..if key_has_escapes { end_of_string(object, opening) } else { special + 1 };
        let start = next_value(object, key.end)?;
        at = end_of_value(object, start);
        Some(Member { key, key_has_escapes, value: start..at })
    })
}

#[inline]
fn next_value(container: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match *container.get(at)? {
            b']' | b'}' => return None,
            b',' | b':' | ..=b' ' => at += 1,
            _ => return Some(at),
        }
    }
}

fn end_of_value(text: &[u8], mut at: usize) -> usize {
    match text[at] {
        b'"' => return end_of_string(text, at),
        b'{' | b'[' => {}
        _ => {
            return at
                + text[at..].iter().take_while(|byte| !matches!(byte, b',' | b'}' | b']' | ..=b' ')).count();
        }
    }
    let mut depth = 0usize;
    while let Some(&byte) = text.get(at) {
        at += 1;
        match byte {
            b'"' => at = end_of_string(text, at - 1),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => break,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    at
}

#[inline]
fn end_of_string(text: &[u8], opening: usize) -> usize {
    let mut at = opening + 1;
    // Most strings are short, and over before a longer search would be set up.
    let near = at + short_run(&text[at..]);
    if text.get(near) == Some(&b'"') {
        return near + 1;
    }
    while let Some(offset) = memchr::memchr(b'"', &text[at..]) {
        let backslashes = text[..at + offset].iter().rev().take_while(|&&byte| byte == b'\\').count();
        at += offset + 1;
        if backslashes % 2 == 0 {
            return at;
        }
        // JSON inside a string has a quote every few bytes.
        at += tame_run(&text[at..]);
    }
    text.len()
}
