//! What a client can do for a server, and how much it wants to hear from it.

use crate::{Json, Object, Revision};

/// The client capabilities that a gateway can route back to a client. Others are never passed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClientCapabilities(u8);

impl ClientCapabilities {
    pub const NONE: Self = Self(0);
    pub const SAMPLING: Self = Self(1);
    pub const SAMPLING_TOOLS: Self = Self(1 << 1);
    pub const SAMPLING_CONTEXT: Self = Self(1 << 2);
    pub const ELICITATION_FORM: Self = Self(1 << 3);
    pub const ELICITATION_URL: Self = Self(1 << 4);
    pub const ROOTS: Self = Self(1 << 5);
    pub const ROOTS_LIST_CHANGED: Self = Self(1 << 6);
    /// The MCP Apps extension.
    pub const APPS: Self = Self(1 << 7);

    const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";

    /// Reads the `capabilities` of an `initialize`, or those in a modern request's `_meta`.
    #[doc(hidden)]
    pub fn read(declared: &Object) -> Self {
        let has = |object: &Object, key| object.present(key).is_some_and(|value| *value != Json::FALSE);
        let part = |key| has(declared, key).then(|| declared.object(key).unwrap_or_default());
        let mut found = Self::NONE;
        let mut note = |capability: Self, present: bool| found.0 |= if present { capability.0 } else { 0 };
        if let Some(sampling) = part("sampling") {
            note(Self::SAMPLING, true);
            note(Self::SAMPLING_TOOLS, has(&sampling, "tools"));
            note(Self::SAMPLING_CONTEXT, has(&sampling, "context"));
        }
        if let Some(elicitation) = part("elicitation") {
            // One that names no mode means forms.
            note(Self::ELICITATION_FORM, has(&elicitation, "form") || !has(&elicitation, "url"));
            note(Self::ELICITATION_URL, has(&elicitation, "url"));
        }
        if let Some(roots) = part("roots") {
            note(Self::ROOTS, true);
            note(Self::ROOTS_LIST_CHANGED, has(&roots, "listChanged"));
        }
        note(Self::APPS, part("extensions").is_some_and(|all| has(&all, Self::APPS_EXTENSION)));
        found
    }

    /// What a client must have declared to be asked `method`, or `None` if that is no question for a client.
    #[doc(hidden)]
    pub fn needed_for(method: &str, params: &Object) -> Option<Self> {
        Some(match method {
            "sampling/createMessage"
                if params.present("tools").or(params.present("toolChoice")).is_some() =>
            {
                Self::SAMPLING.with(Self::SAMPLING_TOOLS)
            }
            "sampling/createMessage" => Self::SAMPLING,
            "elicitation/create" if params.str("mode").as_deref() == Some("url") => Self::ELICITATION_URL,
            "elicitation/create" => Self::ELICITATION_FORM,
            "roots/list" => Self::ROOTS,
            _ => return None,
        })
    }

    /// Without those that came after `revision`, whose questions a client of it could not read.
    #[must_use]
    #[doc(hidden)]
    pub fn within(self, revision: Revision) -> Self {
        let newest = Self::ELICITATION_URL.with(Self::SAMPLING_TOOLS);
        match revision {
            Revision::V2024_11_05 | Revision::V2025_03_26 => {
                self.without(newest.with(Self::ELICITATION_FORM))
            }
            Revision::V2025_06_18 => self.without(newest),
            _ => self,
        }
    }

    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[must_use]
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[doc(hidden)]
    pub fn to_json(self) -> Json {
        let parts = |names: &[(&'static str, Self)], value: Json| {
            let present = names.iter().filter(|(_, capability)| self.contains(*capability));
            present.fold(Object::new(), |object, (name, _)| object.with(name, value.clone()))
        };
        let mut declared = Object::new();
        if self.contains(Self::SAMPLING) {
            let names = [("tools", Self::SAMPLING_TOOLS), ("context", Self::SAMPLING_CONTEXT)];
            declared.set("sampling", parts(&names, Json::EMPTY_OBJECT));
        }
        if self.contains(Self::ELICITATION_URL) {
            let names = [("form", Self::ELICITATION_FORM), ("url", Self::ELICITATION_URL)];
            declared.set("elicitation", parts(&names, Json::EMPTY_OBJECT));
        } else if self.contains(Self::ELICITATION_FORM) {
            declared.set("elicitation", Json::EMPTY_OBJECT);
        }
        if self.contains(Self::ROOTS) {
            declared.set("roots", parts(&[("listChanged", Self::ROOTS_LIST_CHANGED)], Json::TRUE));
        }
        if self.contains(Self::APPS) {
            let apps = Object::new().with("mimeTypes", Json::of(&["text/html;profile=mcp-app"]));
            declared.set("extensions", Object::new().with(Self::APPS_EXTENSION, apps));
        }
        if declared.is_empty() { Json::EMPTY_OBJECT } else { declared.into() }
    }
}

/// The severity of a log message, least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

impl LogLevel {
    const NAMES: [(LogLevel, &str); 8] = [
        (LogLevel::Debug, "debug"),
        (LogLevel::Info, "info"),
        (LogLevel::Notice, "notice"),
        (LogLevel::Warning, "warning"),
        (LogLevel::Error, "error"),
        (LogLevel::Critical, "critical"),
        (LogLevel::Alert, "alert"),
        (LogLevel::Emergency, "emergency"),
    ];

    /// Takes any case, and the common `warn`.
    pub fn parse(text: &str) -> Option<LogLevel> {
        let mut spellings = LogLevel::NAMES.into_iter().chain([(LogLevel::Warning, "warn")]);
        spellings.find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|(level, _)| level)
    }

    pub fn as_str(self) -> &'static str {
        LogLevel::NAMES[self as usize].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_routable_capabilities_are_passed_on() {
        for (declared, passed) in [
            (r#"{"tasks":{},"experimental":{"x":{}},"sampling":null}"#, "{}"),
            (
                r#"{"elicitation":{"form":{}},"roots":{"listChanged":false}}"#,
                r#"{"elicitation":{},"roots":{}}"#,
            ),
            (r#"{"elicitation":{"url":{}}}"#, r#"{"elicitation":{"url":{}}}"#),
            (r#"{"sampling":{"tools":{},"other":1}}"#, r#"{"sampling":{"tools":{}}}"#),
            (
                r#"{"extensions":{"io.modelcontextprotocol/ui":{},"io.modelcontextprotocol/tasks":{}}}"#,
                r#"{"extensions":{"io.modelcontextprotocol/ui":{"mimeTypes":["text/html;profile=mcp-app"]}}}"#,
            ),
        ] {
            let declared = Json::parse(declared).unwrap().as_object().unwrap();
            assert_eq!(ClientCapabilities::read(&declared).to_json().text(), passed);
        }
    }
}
