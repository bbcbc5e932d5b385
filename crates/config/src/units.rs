//! Durations and sizes as people write them.

use std::time::Duration;

const DAY: f64 = 86_400.0;

/// Far enough to mean "never", and near enough that adding it to a clock cannot overflow.
const LONGEST_SECONDS: f64 = 100.0 * 366.0 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a duration; write seconds, or a number with ms, s, m, h, d, w or mo, up to 100 years")]
pub struct InvalidDuration;

/// LiteLLM takes four words for a `budget_duration`. Any other text is returned as it is.
pub fn period_as_duration(text: &str) -> &str {
    match text {
        "hourly" => "1h",
        "daily" => "24h",
        "weekly" => "7d",
        "monthly" => "30d",
        other => other,
    }
}

/// Reads `30` (seconds), `200ms`, `1.5s`, `30m`, `30h`, `30d`, `2w`, `1mo` (30 days) or a sum like `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, InvalidDuration> {
    let mut rest = text.trim();
    let mut seconds = 0.0;
    if let Some(bare) = number(rest) {
        seconds = bare;
    } else {
        loop {
            let (amount, unit, after) = quantity(rest).ok_or(InvalidDuration)?;
            seconds += amount * seconds_in(&unit).ok_or(InvalidDuration)?;
            rest = after;
            if rest.is_empty() {
                break;
            }
        }
    }
    if seconds > LONGEST_SECONDS {
        return Err(InvalidDuration);
    }
    Duration::try_from_secs_f64(seconds).map_err(|_| InvalidDuration)
}

fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "ms" => 0.001,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => DAY,
        "w" | "week" | "weeks" => 7.0 * DAY,
        "mo" | "month" | "months" => 30.0 * DAY,
        _ => return None,
    })
}

/// Bytes. `kB`, `MB` and `GB` count in thousands; `KiB`, `MiB`, `GiB` and the bare letters in 1024s.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    if let Some(bytes) = whole_number(text) {
        return Some(bytes);
    }
    let (amount, unit, "") = quantity(text.trim())? else { return None };
    let factor: u64 = match unit.as_str() {
        "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        _ => return None,
    };
    whole((amount * factor as f64).round())
}

/// A finite number that is not negative. Digits may be grouped with `_`.
pub(crate) fn number(text: &str) -> Option<f64> {
    text.trim().replace('_', "").parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

pub(crate) fn whole_number(text: &str) -> Option<u64> {
    whole(number(text)?)
}

fn whole(number: f64) -> Option<u64> {
    (number.fract() == 0.0 && number <= (1u64 << 53) as f64).then_some(number as u64)
}

/// Splits a leading amount and its lowercased unit from the rest.
fn quantity(text: &str) -> Option<(f64, String, &str)> {
    let (amount, rest) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    Some((number(amount)?, unit.to_ascii_lowercase(), rest.trim_start()))
}
