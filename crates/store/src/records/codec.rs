//! The bytes of a journal's entries. Numbers are little-endian.
//!
//! ```text
//! begin  = 1, id (16), kind (1), started (8), which texts there are (4), their lengths (4 each), the texts
//! finish = 2, id (16), status (1), ended (8), spend (8), budget periods (20, if spend > 0),
//!          the error's length (4), the error
//! ```
//!
//! Whatever a database might refuse is repaired here, on the way in.

use super::record::TEXTS;
use super::{BudgetPeriods, Ending, Kind, Record, RecordId, Status};
use crate::db::MAX_ID;

const BEGIN: u8 = 1;
const FINISH: u8 = 2;

const MAX_ERROR: usize = 8 << 10;
const MAX_JSON: usize = 64 << 20;
/// No sum of such amounts overflows, which PostgreSQL would treat as an error.
const MAX_SPEND: f64 = 1e15;

#[derive(Clone, Copy)]
pub(crate) struct Beginning<'a> {
    pub(crate) kind: Kind,
    pub(crate) started: i64,
    /// One bit for each text.
    present: u32,
    lengths: &'a [[u8; 4]],
    text: &'a str,
    /// The whole entry.
    pub(crate) bytes: &'a [u8],
}

pub(crate) enum Entry<'a> {
    Begin(RecordId, Beginning<'a>),
    Finish(RecordId, Ending<'a>),
}

impl<'a> Beginning<'a> {
    pub(crate) fn texts(&self) -> impl Iterator<Item = Option<&'a str>> + use<'a> {
        let (present, mut lengths, mut rest) = (self.present, self.lengths.iter(), self.text);
        (0..TEXTS).map(move |index| {
            let length = (present >> index & 1 == 1).then(|| lengths.next())??;
            let text;
            (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(text)
        })
    }

    pub(super) fn tenant(&self) -> &'a str {
        self.texts().next().flatten().unwrap_or_default()
    }
}

pub(crate) fn push_begin(out: &mut Vec<u8>, record: &Record<'_>) {
    let words = record.words().map(|word| word.map(|word| cut(word, MAX_ID)));
    let values =
        record.values().map(|value| value.map(|json| json.as_bytes()).filter(|json| json.len() <= MAX_JSON));
    let texts = || words.iter().chain(&values);
    let present =
        texts().enumerate().fold(0u32, |bits, (index, text)| bits | u32::from(text.is_some()) << index);

    out.push(BEGIN);
    out.extend_from_slice(&record.id().0);
    out.push(record.kind as u8);
    out.extend_from_slice(&record.started.to_le_bytes());
    out.extend_from_slice(&present.to_le_bytes());
    texts().flatten().for_each(|text| out.extend_from_slice(&(text.len() as u32).to_le_bytes()));
    let start = out.len();
    texts().flatten().for_each(|text| out.extend_from_slice(text));
    replace_nul(&mut out[start..]);
}

pub(crate) fn push_finish(out: &mut Vec<u8>, id: RecordId, ending: &Ending<'_>) {
    let spend = as_amount(ending.spend);
    let error = cut(ending.error.unwrap_or_default(), MAX_ERROR);

    out.push(FINISH);
    out.extend_from_slice(&id.0);
    out.push(ending.status as u8);
    out.extend_from_slice(&ending.ended.to_le_bytes());
    out.extend_from_slice(&spend.to_le_bytes());
    if spend > 0.0 {
        out.extend_from_slice(ending.periods.map(u32::to_le_bytes).as_flattened());
    }
    out.extend_from_slice(&(error.len() as u32).to_le_bytes());
    let start = out.len();
    out.extend_from_slice(error);
    replace_nul(&mut out[start..]);
}

/// An id or a name as a record would hold it.
pub(crate) fn as_stored(word: &str) -> String {
    word[..word.floor_char_boundary(MAX_ID)].replace('\0', "?")
}

pub(crate) fn as_amount(spend: f64) -> f64 {
    if spend > 0.0 { spend.min(MAX_SPEND) } else { 0.0 }
}

fn cut(text: &str, most: usize) -> &[u8] {
    &text.as_bytes()[..text.floor_char_boundary(most)]
}

fn replace_nul(text: &mut [u8]) {
    if memchr::memchr(0, text).is_some() {
        text.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b'?');
    }
}

/// Ends at the first entry that makes no sense.
pub(crate) fn entries(bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let mut reader = Reader(bytes);
    std::iter::from_fn(move || reader.entry())
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn entry(&mut self) -> Option<Entry<'a>> {
        let whole = self.0;
        let [tag] = self.array()?;
        let id = RecordId(self.array()?);
        let [variant] = self.array()?.map(usize::from);
        let time = i64::from_le_bytes(self.array()?);
        match tag {
            BEGIN => {
                let present = self.u32().filter(|bits| bits & 1 == 1)?;
                let (lengths, _) = self.0.split_off(..present.count_ones() as usize * 4)?.as_chunks();
                let text =
                    self.text(lengths.iter().map(|length| u32::from_le_bytes(*length) as usize).sum())?;
                let (kind, bytes) = (*Kind::ALL.get(variant)?, &whole[..whole.len() - self.0.len()]);
                Some(Entry::Begin(id, Beginning { kind, started: time, present, lengths, text, bytes }))
            }
            FINISH => {
                let spend = f64::from_le_bytes(self.array()?);
                let mut periods = BudgetPeriods::default();
                if spend > 0.0 {
                    for period in &mut periods {
                        *period = self.u32()?;
                    }
                }
                let length = self.u32()? as usize;
                let error = Some(self.text(length)?).filter(|error| !error.is_empty());
                let status = *Status::ALL.get(variant)?;
                Some(Entry::Finish(id, Ending { status, ended: time, error, spend, periods }))
            }
            _ => None,
        }
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn text(&mut self, length: usize) -> Option<&'a str> {
        str::from_utf8(self.0.split_off(..length)?).ok()
    }
}
