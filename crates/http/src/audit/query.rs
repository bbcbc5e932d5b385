//! Typed query parameters. An empty one counts as absent.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::Fault;

pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub(super) fn of(uri: &http::Uri) -> Query {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Query(pairs.into_owned().filter(|(_, value)| !value.is_empty()).collect())
    }

    /// Takes out every value of `name`.
    fn take(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(own, _)| own == name).map(|(_, value)| value).collect()
    }

    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        self.take(name).pop()
    }

    pub(super) fn parsed<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, Fault> {
        self.text(name).map(|text| parse(name, &text)).transpose()
    }

    /// Repeated, or with commas between.
    pub(super) fn list<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Vec<T>, Fault> {
        self.take(name).iter().flat_map(|list| list.split(',')).map(|each| parse(name, each.trim())).collect()
    }

    pub(super) fn number(&mut self, name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>, Fault> {
        let read = |text: String| text.parse().ok().filter(|number| range.contains(number));
        let refusal =
            || Fault::invalid(format!("`{name}` must be from {} to {}", range.start(), range.end()));
        self.text(name).map(|text| read(text).ok_or_else(refusal)).transpose()
    }

    /// Without an offset a time is in UTC, and a date alone means its first moment.
    pub(super) fn time(&mut self, name: &str) -> Result<Option<Timestamp>, Fault> {
        let read = |text: String| {
            // The `+` of an offset arrives as a space unless the client escaped it.
            let with_offset =
                || text.rsplit_once(' ').and_then(|(time, offset)| format!("{time}+{offset}").parse().ok());
            let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
            text.parse().ok().or_else(in_utc).or_else(with_offset)
        };
        let refusal = || Fault::invalid(format!("`{name}` must be like 2030-01-31 or 2030-01-31T12:00:00Z"));
        self.text(name).map(|text| read(text).ok_or_else(refusal)).transpose()
    }

    /// A mistyped filter would otherwise select everything.
    pub(super) fn refuse_the_rest(self) -> Result<(), Fault> {
        self.0
            .first()
            .map_or(Ok(()), |(name, _)| Err(Fault::invalid(format!("There is no parameter `{name:.100}`"))))
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, Fault> {
    text.parse().map_err(|cause| Fault::invalid(format!("`{name}` cannot be used: {cause}")))
}
