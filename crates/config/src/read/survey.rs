//! What a reader asks of a field. The schema is made from these, so it has no list of keys to keep in step.

use super::Field;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reading {
    Text,
    Flag,
    /// A flag, or else something longer.
    Switch,
    Count,
    Amount,
    Duration,
    Size,
    Choice(Vec<String>),
    Items,
    /// A map whose keys the user chooses.
    Members,
    Keys(Vec<String>),
    /// Keys that were not asked for are mistakes.
    Closed,
    Anything,
}

impl Reading {
    pub(super) fn keys(keys: &[&str]) -> Reading {
        Reading::Keys(keys.iter().map(|key| (*key).to_owned()).collect())
    }
}

impl Field<'_> {
    pub(super) fn note(&self, reading: impl FnOnce() -> Reading) {
        if let Some(survey) = &self.reader.notes.survey {
            survey.borrow_mut().push((self.path.clone(), reading()));
        }
    }
}
