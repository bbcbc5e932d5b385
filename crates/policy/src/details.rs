//! What the management API keeps on an object, and no decision reads.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// A JSON object of metadata, authorship and the like. It is kept as text, which is far smaller than a tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Details(Option<Arc<RawValue>>);

impl Details {
    pub fn of(value: &impl Serialize) -> Result<Details, serde_json::Error> {
        Ok(Details(Some(serde_json::value::to_raw_value(value)?.into())))
    }

    /// With no details, decodes `{}`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_str(self.text())
    }

    pub fn text(&self) -> &str {
        self.0.as_deref().map_or("{}", RawValue::get)
    }
}

impl PartialEq for Details {
    fn eq(&self, other: &Details) -> bool {
        self.text() == other.text()
    }
}
