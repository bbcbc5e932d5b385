//! A path template, filled in so that it keeps its shape.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::style::escaped;

const MAX_TEMPLATE_BYTES: usize = 2048;
/// What cannot stand in a URL as the document wrote it.
const UNFIT: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

pub(super) struct Template {
    segments: Vec<Segment>,
    /// Some documents tell operations on one path apart by a fixed query.
    pub(super) query: String,
}

/// Fixed text, then any number of parameters, each with the fixed text that follows it.
struct Segment {
    opening: String,
    parameters: Vec<(String, String)>,
}

impl Template {
    pub(super) fn parse(written: &str) -> Result<Template, String> {
        let written = written.split('#').next().unwrap_or_default();
        let (path, query) = written.split_once('?').unwrap_or((written, ""));
        if written.len() > MAX_TEMPLATE_BYTES {
            return Err("its path is too long".into());
        }
        let fixed = |text: &str| utf8_percent_encode(text, UNFIT).to_string();
        let segment = |text: &str| {
            let mut pieces = text.split('{');
            let opening = fixed(pieces.next().unwrap_or_default());
            let parameters =
                pieces.map(|piece| piece.split_once('}').map(|(name, rest)| (name.into(), fixed(rest))));
            let parameters: Option<Vec<_>> = parameters.collect();
            Some(Segment { opening, parameters: parameters? }).filter(|_| !is_dots(text))
        };
        let segments: Option<_> = path.strip_prefix('/').unwrap_or(path).split('/').map(segment).collect();
        Ok(Template { segments: segments.ok_or("its path has `..` or an open brace")?, query: fixed(query) })
    }

    pub(super) fn parameters(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().flat_map(|segment| &segment.parameters).map(|(name, _)| name.as_str())
    }

    /// `value` gives each parameter's text, already escaped.
    pub(super) fn fill(&self, value: impl Fn(&str) -> Result<String, String>) -> Result<Vec<String>, String> {
        let fill = |segment: &Segment| {
            let mut text = segment.opening.clone();
            for (name, rest) in &segment.parameters {
                text += &(value(name)? + rest);
            }
            match segment.parameters.first() {
                Some((name, _)) if is_dots(&text) => {
                    Err(format!("`{name}` cannot make `.` or `..` of the path"))
                }
                _ => Ok(text),
            }
        };
        self.segments.iter().map(fill).collect()
    }

    /// Whether a router would send `filled`, a path of `other`, here instead, as `/users/me` wins over `/users/{id}`.
    pub(super) fn takes_over(&self, other: &Template, filled: &[String]) -> bool {
        self.segments.len() == filled.len()
            && self.segments.iter().zip(filled).all(|(segment, text)| segment.matches(text))
            && self.segments.iter().map(Segment::exactness).gt(other.segments.iter().map(Segment::exactness))
    }
}

impl Segment {
    fn matches(&self, text: &str) -> bool {
        // Routers differ on case, and most decode first.
        let plain = |text: &str| percent_decode_str(text).decode_utf8_lossy().to_lowercase();
        let text = plain(text);
        let Some(rest) = text.strip_prefix(&plain(&self.opening)) else { return false };
        let Some(((_, closing), middle)) = self.parameters.split_last() else { return rest.is_empty() };
        let rest = rest.strip_suffix(&plain(closing)).filter(|rest| !rest.is_empty());
        rest.is_some_and(|rest| middle.iter().all(|(_, fixed)| rest.contains(&plain(fixed))))
    }

    fn exactness(&self) -> usize {
        match &self.parameters[..] {
            [] => usize::MAX,
            parameters => self.opening.len() + parameters.iter().map(|(_, rest)| rest.len()).sum::<usize>(),
        }
    }
}

/// One item of a path parameter.
pub(super) fn escape(text: &str, may_hold_slashes: bool) -> Result<String, String> {
    let mut pieces = text.split(['/', '\\']);
    if !may_hold_slashes && text.contains(['/', '\\']) {
        Err("cannot hold a slash, unless the server has `encoded_slashes: true`".into())
    } else if pieces.any(|piece| piece.trim().is_empty() || is_dots(piece)) || text.contains(char::is_control)
    {
        Err("cannot be empty, `.` or `..`, or hold a control character".into())
    } else {
        Ok(escaped(text))
    }
}

/// Java's servers drop what follows a `;` before they resolve dots, and some proxies decode twice.
fn is_dots(segment: &str) -> bool {
    let decoded = percent_decode_str(segment).decode_utf8_lossy();
    matches!(decoded.split(';').next(), Some("." | ".."))
}
