//! Ids that sort by time, so that their index only grows at its end.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::error::Error;

/// A version 7 UUID, made from the time at which the call started. It is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RecordId(pub(super) [u8; 16]);

impl RecordId {
    pub(super) fn new(micros: i64) -> RecordId {
        let variant_and_random = 1 << 63 | fastrand::u64(..) >> 2;
        RecordId(
            (u128::from_be_bytes(RecordId::floor(micros).0) | u128::from(variant_and_random)).to_be_bytes(),
        )
    }

    /// Less than every id of this time or later, and greater than every earlier one.
    pub(super) fn floor(micros: i64) -> RecordId {
        let micros = micros.max(0) as u64;
        let millis = (micros / 1000).min((1 << 48) - 1);
        // RFC 9562, section 6.2, method 3: the twelve bits after the version divide the millisecond.
        let high = millis << 16 | 7 << 12 | (micros % 1000 * 4096 / 1000);
        RecordId((u128::from(high) << 64).to_be_bytes())
    }

    pub(super) fn from_column(bytes: &[u8]) -> RecordId {
        RecordId(bytes.try_into().unwrap_or_default())
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_bytes(self.0).fmt(f)
    }
}

impl FromStr for RecordId {
    type Err = Error;

    fn from_str(text: &str) -> Result<RecordId, Error> {
        let uuid = Uuid::try_parse(text).map_err(|_| Error::invalid("a request id must be a UUID"))?;
        Ok(RecordId(uuid.into_bytes()))
    }
}
