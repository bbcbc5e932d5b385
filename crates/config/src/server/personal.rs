//! What each caller stores for a server: an API key, or the variables of LiteLLM's `env_vars`.

use serde_json::{Value as Json, json};
use toolyard_wire::Secret;

use super::Document;
use super::http::is_few;
use crate::MASK;
use crate::read::{Field, Section, Unknown};

/// Stands on both sides of a variable's name in a template. No header or environment can hold it.
const GAP: char = '\0';

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Personal {
    /// Each caller brings the credential that the `auth_type` sends.
    pub api_key: bool,
    /// The names and descriptions of the variables that each caller must set.
    pub variables: Vec<(String, Option<String>)>,
    /// How to get the key.
    pub help: Vec<String>,
    pub help_url: Option<String>,
    /// Headers or environment variables, with a gap for each of the caller's values.
    templates: Vec<(String, Secret)>,
}

impl Personal {
    pub(super) fn read_key(&mut self, entry: &mut Section<'_>, document: &mut Document) {
        self.api_key = entry.read("is_byok", Field::flag) == Some(true);
        document.put("is_byok", self.api_key.then_some(true));
        if let Some(field) = entry.get("byok_description") {
            self.help = field.each(Field::prose);
            document.put("byok_description", self.help.clone());
        }
        if let Some(field) = entry.get("byok_api_key_help_url") {
            let url = field.prose().filter(|url| !url.is_empty());
            document.put("byok_api_key_help_url", url.clone());
            self.help_url = url.filter(|url| field.leniently(|field| field.http_url(url)).is_some());
        }
    }

    /// The headers or environment variables that these values make. Each value is put in once, as it is.
    pub(super) fn filled(&self, values: &[(String, Secret)]) -> Vec<(String, Secret)> {
        let fill = |(at, part): (usize, &str)| match at % 2 {
            0 => part.to_owned(),
            _ => values.iter().filter(|(name, _)| name == part).map(|(_, value)| value.expose()).collect(),
        };
        let text = |template: &Secret| template.expose().split(GAP).enumerate().map(fill).collect::<String>();
        self.templates.iter().map(|(name, template)| (name.clone(), text(template).into())).collect()
    }

    pub(super) fn fills(&self, header: &str) -> bool {
        self.templates.iter().any(|(name, _)| name.eq_ignore_ascii_case(header))
    }
}

/// LiteLLM's `env_vars`: variables of one server, for its headers or its environment.
#[derive(Default)]
pub(super) struct OwnVariables {
    global: Vec<(String, String)>,
    per_user: Vec<(String, Option<String>)>,
}

impl OwnVariables {
    pub(super) fn read(entry: &mut Section<'_>, document: &mut Document) -> OwnVariables {
        let mut own = OwnVariables::default();
        let Some(list) = entry.get("env_vars").filter(is_few) else { return own };
        // A name alone is Codex's, for a child's environment.
        let is_ours = |item: &Field<'_>| item.get("value").is_some() || item.get("scope").is_some();
        let items = list.items().into_iter().filter(is_ours);
        let shown = items.filter_map(|item| item.within(Unknown::Suspect, |section| own.add(section)));
        document.put("env_vars", shown.collect::<Json>());
        own
    }

    /// Returns the variable as the API shows it.
    fn add(&mut self, section: &mut Section<'_>) -> Option<Json> {
        let name = section.read("name", Field::word);
        let value = section.read("value", Field::text).unwrap_or_default();
        let description = section.read("description", Field::prose);
        let scopes = [("global", "global"), ("user", "user")];
        let scope = section.read("scope", |scope| scope.choice(&scopes)).unwrap_or("global");
        let item = &section.field;
        let name = name.or_else(|| item.fail("has no `name`", "give one"))?;
        if name.contains(['=', GAP]) {
            return item.fail("has `=` or NUL in its name", "use letters, digits and `_`");
        }
        if scope == "user" {
            self.per_user.push((name.clone(), description.clone()));
        } else {
            item.reader.notes.secrets.borrow_mut().push(value.as_str().into());
            self.global.push((name.clone(), value));
        }
        Some(json!({"name": name, "value": MASK, "scope": scope, "description": description}))
    }

    /// The value of the header or variable `name`. `None` after a fault, and where it needs a caller's
    /// variable: then `personal` gets it as a template.
    pub(super) fn expand(&self, field: &Field<'_>, name: &str, personal: &mut Personal) -> Option<String> {
        let written = field.written()?;
        if written.contains(GAP) {
            return field.fail("holds a NUL character", "remove it");
        }
        let own = |wanted: &str| match self.per_user.iter().any(|(known, _)| known == wanted) {
            true => Some(format!("{GAP}{wanted}{GAP}")),
            false => self.global.iter().find(|(known, _)| known == wanted).map(|(_, value)| value.clone()),
        };
        let text = field.expand(written, &own)?;
        let is_used = |variable: &&(String, _)| text.contains(&format!("{GAP}{}{GAP}", variable.0));
        let used: Vec<_> = self.per_user.iter().filter(is_used).collect();
        if used.is_empty() {
            return Some(text);
        }
        for variable in used {
            if !personal.variables.contains(variable) {
                personal.variables.push(variable.clone());
            }
        }
        personal.templates.push((name.trim().to_owned(), text.into()));
        None
    }

    /// A server at a URL gets a caller's variable only through a header.
    pub(super) fn warn_unused(&self, entry: &mut Section<'_>, personal: &Personal) {
        let Some(list) = entry.get("env_vars") else { return };
        for (name, _) in self.per_user.iter().filter(|variable| !personal.variables.contains(variable)) {
            list.warn(
                format!("no header uses `{name:.100}`, so no user is asked for it"),
                "write it into a value under `headers`, or remove it",
            );
        }
    }

    /// A process gets each caller's variable that no `env` value refers to under its own name.
    pub(super) fn pass_unused(&self, personal: &mut Personal) {
        for variable @ (name, _) in &self.per_user {
            if !personal.variables.contains(variable) {
                personal.variables.push(variable.clone());
                personal.templates.push((name.clone(), format!("{GAP}{name}{GAP}").into()));
            }
        }
    }
}
