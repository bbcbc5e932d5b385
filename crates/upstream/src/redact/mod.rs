//! Keeps secrets out of errors and logs: those that a configuration holds, and text that looks like one.

mod json;
mod lent;
mod patterns;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use toolyard_wire::Secret;
use url::Url;

pub(crate) use self::lent::Lent;
use crate::Bearer;
use crate::config::{HttpConfig, ServerConfig, StdioConfig, Transport};
use crate::net::basic_credentials;

const MASK: &str = "[REDACTED]";
/// Shorter values turn up in ordinary text too often.
const MIN_SECRET_CHARS: usize = 8;

/// Variables and headers whose values are no secret, and explain many errors.
const PLAIN_VARIABLES: &[&str] = &["PATH", "HOME", "USER", "LANG", "LC_ALL", "TERM", "SHELL", "TMPDIR", "TZ"];
const PLAIN_HEADERS: &[&str] = &["accept", "content-type", "host", "mcp-protocol-version", "user-agent"];

const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Replaces secrets in text with `[REDACTED]`. The default knows no values and goes by patterns alone.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// Each known value, in each spelling.
    known: Vec<Secret>,
    /// Its tokens change, so it is asked each time.
    bearer: Option<Bearer>,
}

impl Redactor {
    /// Knows every value in `config` that may be a secret.
    pub fn new(config: &ServerConfig) -> Redactor {
        let mut redactor = Redactor::default();
        match &config.transport {
            Transport::Stdio(stdio) => redactor.learn_stdio(stdio),
            Transport::Http(http) => redactor.learn_http(http),
        }
        redactor.with(&config.secrets)
    }

    /// Knows these values too.
    #[must_use]
    pub fn with(mut self, more: &[Secret]) -> Redactor {
        more.iter().for_each(|secret| self.learn(secret.expose()));
        self.known.sort_unstable_by(|a, b| a.expose().cmp(b.expose()));
        self.known.dedup();
        self
    }

    pub fn clean<'a>(&self, text: &'a str) -> Cow<'a, str> {
        Redactor::clean_of([self], text)
    }

    /// Removes only the values that it knows, for text whose meaning matters: `key=len` may be code.
    pub fn clean_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        Redactor::mask([self], text, Vec::new())
    }

    /// Removes what any of `redactors` knows.
    pub(crate) fn clean_of<'a, 'r>(
        redactors: impl IntoIterator<Item = &'r Redactor>,
        text: &'a str,
    ) -> Cow<'a, str> {
        Redactor::mask(redactors, text, patterns::find(text))
    }

    /// Masks `spans`, and what `redactors` know.
    fn mask<'a, 'r>(
        redactors: impl IntoIterator<Item = &'r Redactor>,
        text: &'a str,
        mut spans: Vec<Range<usize>>,
    ) -> Cow<'a, str> {
        for redactor in redactors {
            let tokens =
                redactor.bearer.as_ref().map(|bearer| Redactor::default().with(&bearer.source.secrets()));
            for secret in redactor.known.iter().chain(tokens.iter().flat_map(|tokens| &tokens.known)) {
                spans.extend(text.match_indices(secret.expose()).map(|(at, found)| at..at + found.len()));
            }
        }
        if spans.is_empty() {
            return Cow::Borrowed(text);
        }
        // All are found before any is replaced: masking one of two that overlap would leave part of the other.
        spans.sort_unstable_by_key(|span| span.start);
        let mut clean = String::new();
        let mut done = 0;
        for span in spans {
            if span.start >= done {
                clean.push_str(&text[done..span.start]);
                clean.push_str(MASK);
            }
            done = done.max(span.end);
        }
        clean.push_str(&text[done..]);
        Cow::Owned(clean)
    }

    fn learn_stdio(&mut self, stdio: &StdioConfig) {
        for (_, value) in stdio.env.iter().filter(|(name, _)| !PLAIN_VARIABLES.contains(&name.as_str())) {
            self.learn_credential(value.expose());
            self.learn_url(value.expose());
        }
        let mut previous = "";
        for arg in stdio.args.iter().map(Secret::expose) {
            if previous.starts_with('-') && patterns::names_secret(previous) {
                self.learn(arg);
            }
            match arg.split_once(['=', ':']) {
                Some((name, value)) if patterns::names_secret(name) => self.learn_credential(value),
                _ => self.learn_url(arg),
            }
            previous = arg;
        }
    }

    fn learn_http(&mut self, http: &HttpConfig) {
        self.bearer = http.bearer.clone();
        self.learn_url(http.url.expose());
        if let Some(crate::ApiSource::Url(document)) = http.openapi.as_ref().map(|api| &api.source) {
            self.learn_url(document.expose());
        }
        for (name, value) in &http.headers {
            if name.eq_ignore_ascii_case("cookie") {
                let cookies = value.expose().split(';').filter_map(|cookie| cookie.split_once('='));
                cookies.for_each(|(_, value)| self.learn(value));
            }
            if !PLAIN_HEADERS.iter().any(|plain| name.eq_ignore_ascii_case(plain)) {
                self.learn_credential(value.expose());
            }
        }
        if let Some(passphrase) = http.client_certificate.as_ref().and_then(|files| files.passphrase.as_ref())
        {
            self.learn(passphrase.expose());
        }
    }

    /// A value that may begin with a scheme, such as `Bearer`.
    fn learn_credential(&mut self, value: &str) {
        self.learn(value);
        if let Some((_scheme, token)) = value.trim().split_once(' ') {
            self.learn(token);
        }
    }

    fn learn_url(&mut self, text: &str) {
        let Some(url) = Url::parse(text.trim()).ok().filter(Url::has_host) else { return };
        let query = url.query().unwrap_or_default().split('&');
        let values = query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        // Hosted servers put tokens in the path too.
        let tokens = url.path().split('/').filter(|part| part.len() >= 20 && part.contains(char::is_numeric));
        for part in
            [url.username(), url.password().unwrap_or_default()].into_iter().chain(values).chain(tokens)
        {
            self.learn(part);
            self.learn(&percent_decode_str(part).decode_utf8_lossy());
        }
        url.query_pairs().for_each(|(_, value)| self.learn(&value));
        basic_credentials(&url).iter().for_each(|encoded| self.learn(encoded));
    }

    fn learn(&mut self, value: &str) {
        let value = value.trim();
        if value.chars().count() < MIN_SECRET_CHARS {
            return;
        }
        // Logs are cleaned a line at a time.
        if value.contains('\n') {
            value.lines().for_each(|line| self.learn(line));
        }
        let json = json_escaped(value);
        let spellings = [
            json.replace('/', "\\/"),
            ascii_escaped(&json),
            json_escaped(&json),
            utf8_percent_encode(value, URL_ESCAPED).to_string(),
            json,
        ];
        self.known.extend(spellings.into_iter().filter(|spelling| spelling != value).map(Secret::from));
        self.known.push(value.into());
    }
}

fn json_escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// As Python's `json` module writes it.
fn ascii_escaped(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    if json.is_ascii() { json.to_owned() } else { json.encode_utf16().map(escape).collect() }
}
