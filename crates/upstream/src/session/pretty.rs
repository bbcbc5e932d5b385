//! Puts a message back together that a child has pretty-printed over several lines.

use super::lines::{Line, ReplyFinder};

pub(super) struct Joiner {
    limit: usize,
    open: Option<Open>,
}

struct Open {
    finder: ReplyFinder,
    /// `None` once it has passed the limit.
    text: Option<Vec<u8>>,
    /// The last line ended where an object may follow.
    wants_value: bool,
}

impl Joiner {
    pub(super) fn new(limit: usize) -> Joiner {
        Joiner { limit, open: None }
    }

    /// Passes on at once every line that is not a part of something longer.
    pub(super) fn push(&mut self, line: Line, mut receive: impl FnMut(Line)) {
        let Line::Whole(text) = line else {
            if let (Some(open), Line::TooLong(None)) = (&mut self.open, &line) {
                open.text = None;
            }
            return receive(line);
        };
        let trimmed = text.trim_ascii_end();
        if trimmed.starts_with(b"{") {
            // Output that was left unfinished must not swallow the next message.
            if trimmed.len() > 1 || !self.open.as_ref().is_some_and(|open| open.wants_value) {
                self.finish(&mut receive);
            }
            if self.open.is_none() && matches!(trimmed.last(), Some(b'{' | b'[' | b',' | b':')) {
                let finder = ReplyFinder::default();
                self.open = Some(Open { finder, text: Some(Vec::new()), wants_value: false });
            }
        }
        let Some(open) = &mut self.open else { return receive(Line::Whole(text)) };
        open.finder.feed(trimmed);
        open.wants_value = matches!(trimmed.last(), Some(b'[' | b',' | b':'));
        match &mut open.text {
            Some(joined) if joined.len() + text.len() < self.limit => {
                joined.extend_from_slice(&text);
                joined.push(b'\n');
            }
            past_the_limit => *past_the_limit = None,
        }
        if !open.finder.can_go_on() {
            self.finish(receive);
        }
    }

    /// Passes on what has been gathered, if anything.
    pub(super) fn finish(&mut self, mut receive: impl FnMut(Line)) {
        let Some(Open { finder, text, .. }) = self.open.take() else { return };
        receive(match text {
            Some(text) if finder.is_whole_message() => Line::Whole(text.into()),
            Some(text) => Line::Noise(text.into()),
            None => Line::TooLong(finder.id()),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::super::lines::Lines;
    use super::*;

    fn read(output: &str) -> Vec<Line> {
        let (mut lines, mut joiner, mut seen) = (Lines::new(100), Joiner::new(100), Vec::new());
        lines.buffer().extend_from_slice(output.as_bytes());
        while let Some(line) = lines.next_line() {
            joiner.push(line, |line| seen.push(line));
        }
        seen
    }

    #[test]
    fn a_message_is_joined_in_any_layout() {
        for message in [
            "{\n  \"jsonrpc\": \"2.0\",\n  \"id\": 1,\n  \"result\": {\n    \"a\": \"}\\\"{\"\n  }\n}\n",
            "{\r\n\"jsonrpc\": \"2.0\",\r\n\"result\": [\r\n{\r\n},\r\n{\r\n}\r\n]\r\n}\r\n",
            "{\"jsonrpc\": \"2.0\",\n\n \"id\": 1, \"result\": {}}\n",
        ] {
            assert_eq!(read(&message.repeat(2)), [Line::Whole(message.into()), Line::Whole(message.into())]);
        }
    }

    #[test]
    fn other_output_is_noise_and_swallows_no_message() {
        let (flat, pretty) = (r#"{"jsonrpc":"2.0"}"#, "{\n \"jsonrpc\": \"2.0\"\n}\n");
        for noise in
            ["{\n", "{\n  \"id\": 1,\n  \"result\": 2\n}\n", "{\n  port: 80\nready\n", "{\n \"cut off\n"]
        {
            let logged = || Line::Noise(noise.into());
            assert_eq!(read(&format!("{noise}{flat}\n")), [logged(), Line::Whole(flat.into())]);
            assert_eq!(read(&format!("{noise}{pretty}")), [logged(), Line::Whole(pretty.into())]);
        }
    }

    #[test]
    fn one_past_the_limit_fails_its_own_request() {
        for body in ["1,\n".repeat(100), format!("\"{}\",\n", "x".repeat(200))] {
            let seen = read(&format!("{{\n\"result\": [\n{body}0],\n\"id\": 7\n}}\nnext\n"));
            assert!(seen.ends_with(&[Line::TooLong(Some(7)), Line::Whole("next".into())]), "{seen:?}");
        }
    }
}
