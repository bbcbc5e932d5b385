//! Cleans JSON a string at a time, so that the whole stays valid.

use toolyard_wire::{Json, Kind};

use super::{MASK, MIN_SECRET_CHARS, Redactor, patterns};

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// The known values, and not in members' names: a form's answer comes back under those.
    Known,
    All,
}

#[doc(hidden)]
impl Redactor {
    /// As [`Redactor::clean`]; `None` if nothing had to go.
    pub fn clean_json(&self, value: &Json) -> Option<Json> {
        self.walk(value, Reach::All)
    }

    /// As [`Redactor::clean_known`]; `None` if nothing had to go.
    pub fn clean_known_in_json(&self, value: &Json) -> Option<Json> {
        self.walk(value, Reach::Known)
    }

    fn walk(&self, value: &Json, reach: Reach) -> Option<Json> {
        match value.kind() {
            Kind::String | Kind::Number => {
                let text = value.as_str().unwrap_or_else(|| value.text().into());
                let clean = if reach == Reach::All { self.clean(&text) } else { self.clean_known(&text) };
                (clean != text).then(|| Json::from(&*clean))
            }
            Kind::Object => {
                let mut object = value.as_object()?;
                let count = object.len();
                object.retain(|name, _| reach == Reach::Known || self.clean(name) == name);
                if object.len() < count {
                    object.set(MASK, MASK);
                }
                object.edit_values(|name, member| {
                    let is_secret = reach == Reach::All
                        && patterns::names_secret_member(name)
                        && member.as_str().is_some_and(|text| may_be_secret(&text));
                    if is_secret { Some(MASK.into()) } else { self.walk(member, reach) }
                });
                object.is_edited().then(|| object.into())
            }
            Kind::Array => {
                let items = value.as_array()?;
                let clean: Vec<Json> =
                    items.iter().map(|item| self.walk(item, reach).unwrap_or_else(|| item.clone())).collect();
                (clean != items).then(|| Json::array_of(&clean))
            }
            _ => None,
        }
    }
}

/// Under a name such as `password` or `sort_key`, errors also put sentences and short words, which a caller needs.
fn may_be_secret(text: &str) -> bool {
    text.len() >= MIN_SECRET_CHARS && !text.contains(char::is_whitespace)
}
