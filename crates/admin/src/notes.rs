//! What is kept about a stored thing beside what decisions read: who made it and when, and free-form fields.

use jiff::Timestamp;
use serde_json::{Map, Value};
use toolyard_policy::Details;

/// A JSON object: the `details` of a principal, toolset or access group, or a request's body.
pub type Fields = Map<String, Value>;

pub fn notes(details: &Details) -> Fields {
    details.decode().unwrap_or_default()
}

/// Edits `details` as a JSON object.
pub fn annotate(details: &mut Details, edit: impl FnOnce(&mut Fields)) {
    let mut fields = notes(details);
    edit(&mut fields);
    fields.retain(|_, value| !value.is_null());
    *details = Details::of(&fields).unwrap_or_default();
}

/// Who is making a change, and when.
pub(crate) struct Stamp {
    pub(crate) by: String,
    pub(crate) at: Timestamp,
}

impl Stamp {
    pub(crate) fn put_on(&self, fields: &mut Fields) {
        let at = format!("{:.6}", self.at);
        fields.entry("created_at").or_insert_with(|| at.as_str().into());
        fields.entry("created_by").or_insert_with(|| self.by.as_str().into());
        fields.insert("updated_at".into(), at.into());
        fields.insert("updated_by".into(), self.by.as_str().into());
    }
}

/// For a thing whose maker gave it none.
pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
