//! A tenant's models: its `model` section, in our form or Hermes's, and LiteLLM's `model_list`.
//!
//! A fault here never stops a tenant. It is kept, and told to whoever wants that model.

use std::collections::BTreeMap;
use std::time::Duration;

use toolyard_upstream::{HttpConfig, Verify};

use crate::read::{Field, Section, Unknown};
use crate::source::Dialect;

/// Providers that speak OpenAI's chat API: the name, the address, and the variable that holds the key.
const PROVIDERS: &[(&str, &str, &str)] = &[
    ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    ("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
];
/// LiteLLM's prefixes for any server that speaks it.
const COMPATIBLE: &[&str] = &["hosted_vllm", "litellm_proxy", "lm_studio", "llamafile", "openai_like"];

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// As the endpoint knows it.
    pub name: String,
    /// Its URL is that of `/chat/completions`, or of `/embeddings`.
    pub endpoint: HttpConfig,
    /// How long the endpoint may be silent.
    pub timeout: Duration,
    pub max_retries: u32,
    pub max_tokens: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Models {
    default: Option<Result<Model, String>>,
    /// By LiteLLM's `model_name`.
    routes: BTreeMap<String, Result<Model, String>>,
    /// The routes whose `mode` is `embedding`.
    embedders: BTreeMap<String, Result<Model, String>>,
}

impl Models {
    /// The route of this name, or else the default endpoint under this name, or why there is none.
    pub fn find(&self, name: Option<&str>) -> Result<Model, String> {
        if let Some(route) = name.and_then(|name| self.routes.get(name)) {
            return route.clone();
        }
        let none = || Err("it has none. Set `model` in its configuration".to_owned());
        let default = self.default.clone().unwrap_or_else(none)?;
        Ok(Model { name: name.map_or(default.name, String::from), ..default })
    }

    /// What a `models` list may call the model that [`Models::find`] gives: its routes, and its own name.
    pub fn names_of(&self, name: Option<&str>) -> Vec<String> {
        let Ok(model) = self.find(name) else { return Vec::new() };
        let routes = self.routes.iter().filter(|(_, route)| route.as_ref() == Ok(&model));
        routes.map(|(name, _)| name.clone()).chain([model.name.clone()]).collect()
    }

    pub fn has_route(&self, name: &str) -> bool {
        self.routes.contains_key(name)
    }

    pub fn has_default(&self) -> bool {
        matches!(self.default, Some(Ok(_)))
    }

    /// A section like `model`, or a name: that of a route, or of a model at the default endpoint.
    pub(crate) fn read_embedding(&self, field: &Field<'_>) -> Option<Model> {
        let named = |field: &Field<'_>| {
            let name = field.word()?;
            let found = self.embedders.get(&name).cloned().unwrap_or_else(|| self.find(Some(&name)));
            found.map_or_else(
                |why| {
                    let remedy =
                        "name an entry of `model_list`, or write `embedding: {base_url: URL, model: NAME}`";
                    field.fail(format!("needs an endpoint for its embeddings ({why})"), remedy)
                },
                Some,
            )
        };
        let read = |field: &Field<'_>| if field.is_map() { read_section(field) } else { named(field) };
        let mut model = Some(field).filter(|field| !field.is_off())?.leniently(read)?;
        let mut url = field.http_url(model.endpoint.url.expose())?;
        let base = url.path().trim_end_matches("/chat/completions").trim_end_matches("/embeddings");
        url.set_path(&format!("{base}/embeddings"));
        model.endpoint.url = url.as_str().into();
        Some(model)
    }

    pub(crate) fn read(&mut self, part: &mut Section<'_>) {
        let (list, model) = (part.get("model_list"), part.get("model"));
        if part.field.reader.source.dialect == Dialect::Client {
            return;
        }
        for entry in list.iter().filter(|list| list.is_list()).flat_map(Field::items) {
            let mode = entry.get("model_info").and_then(|info| info.get("mode"));
            let name = entry.get("model_name").and_then(|name| name.node.scalar());
            if let Some(name) =
                name.filter(|_| mode.as_ref().and_then(|it| it.node.scalar()) == Some("embedding"))
            {
                let route = kept_apart(&entry, read_route);
                if self.embedders.get(name).is_none_or(Result::is_err) {
                    self.embedders.insert(name.to_owned(), route);
                }
            }
            let Some(name) = name.filter(|_| mode.is_none_or(|mode| mode.node.scalar() == Some("chat")))
            else {
                continue;
            };
            let route = kept_apart(&entry, read_route);
            if !self.has_default() && (route.is_ok() || self.default.is_none()) {
                self.default = Some(route.clone());
            }
            if self.routes.get(name).is_none_or(Result::is_err) {
                self.routes.insert(name.to_owned(), route);
            }
        }
        let Some(model) = model.filter(|model| !model.is_off()) else { return };
        let only_names =
            model.get("base_url").is_none().then(|| model.get("default").unwrap_or(model.clone()));
        let route = only_names.and_then(|name| self.routes.get(name.node.scalar()?));
        self.default = Some(route.cloned().unwrap_or_else(|| kept_apart(&model, read_section)));
    }
}

/// Another program's file may well name a model that only that program can use, so that is not even a warning.
fn kept_apart(field: &Field<'_>, read: fn(&Field<'_>) -> Option<Model>) -> Result<Model, String> {
    let notes = field.reader.notes;
    let (mark, mut fault) = (notes.mark(), None);
    let model = field.leniently(|field| {
        notes.watch(|| read(field)).unwrap_or_else(|error| {
            // Any key may be told this, so it names no file.
            fault = Some(crate::Diagnostic { file: None, line: None, ..error }.to_string());
            None
        })
    });
    if field.reader.source.dialect != Dialect::Toolyard {
        notes.forget_since(mark);
    }
    model.ok_or_else(|| fault.unwrap_or_else(|| "its settings are incomplete".to_owned()))
}

fn read_section(field: &Field<'_>) -> Option<Model> {
    let hermes_default = (field.reader.source.dialect == Dialect::Hermes).then_some("openrouter");
    if !field.is_map() {
        return build(field, field.word()?, None, hermes_default, None);
    }
    field.within(Unknown::Suspect, |section| {
        let name = section.any(&["default", "model", "name"]).and_then(|name| name.word());
        let provider = section.read("provider", Field::word).filter(|provider| provider != "auto");
        let (url, key) = (section.get("base_url").filter(|url| !url.is_off()), section.get("api_key"));
        let tuning = Tuning::read(section);
        let name = name.or_else(|| field.fail("names no model", "set `default` to its name"))?;
        let provider = provider.as_deref().or(hermes_default.filter(|_| url.is_none()));
        build(field, name, url, provider, key).map(|model| tuning.apply(model))
    })
}

fn read_route(entry: &Field<'_>) -> Option<Model> {
    let field = entry.get("litellm_params")?;
    let mut section = field.section();
    let written = section.read("model", Field::word)?;
    let (provider, name) = written.split_once('/').unwrap_or(("openai", &written));
    if !COMPATIBLE.contains(&provider) && PROVIDERS.iter().all(|(known, ..)| *known != provider) {
        return field.fail(
            format!("toolyard does not speak the API of `{provider}`"),
            "use `openai/NAME`, with the `api_base` of an OpenAI-compatible endpoint",
        );
    }
    let (url, key) = (section.any(&["api_base", "base_url"]), section.get("api_key"));
    let tuning = Tuning::read(&mut section);
    build(&field, name.to_owned(), url, Some(provider), key).map(|model| tuning.apply(model))
}

fn build(
    field: &Field<'_>,
    name: String,
    url: Option<Field<'_>>,
    provider: Option<&str>,
    key: Option<Field<'_>>,
) -> Option<Model> {
    let variable = |name: &str| field.reader.variables?.values.get(name).map(String::from);
    let known = PROVIDERS.iter().find(|(known, ..)| Some(*known) == provider);
    let mut url = match (url, known) {
        (Some(url), _) => url.http_url(&url.word()?)?,
        (None, Some((_, address, _))) => field.http_url(address)?,
        (None, None) => return field.fail("has no `base_url`", "give that of an OpenAI-compatible endpoint"),
    };
    // A provider's key goes to that provider alone. OpenAI's variable is what other servers' clients read too.
    let own_variable = PROVIDERS.iter().find(|(_, address, _)| url.as_str().starts_with(address));
    let is_foreign = field.reader.source.dialect != Dialect::Toolyard;
    let usual = own_variable.map(|(.., name)| *name).or(is_foreign.then_some("OPENAI_API_KEY"));
    let key = key.and_then(|key| key.word()).or_else(|| variable(usual?));
    if let (None, Some((.., name))) = (&key, own_variable) {
        return field.fail("has no `api_key`", format!("give one, or set {name}"));
    }
    let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions");
    url.set_path(&format!("{base}/chat/completions"));
    let mut endpoint = HttpConfig::new(url.as_str());
    endpoint.headers.extend(key.map(|key| ("Authorization".to_owned(), format!("Bearer {key}").into())));
    Some(Model { name, endpoint, timeout: Duration::from_mins(5), max_retries: 3, max_tokens: None })
}

struct Tuning {
    timeout: Option<Duration>,
    max_retries: Option<u32>,
    max_tokens: Option<u64>,
    headers: Vec<(String, String)>,
    roots: Option<std::path::PathBuf>,
}

impl Tuning {
    fn read(section: &mut Section<'_>) -> Tuning {
        let headers = section.any(&["headers", "extra_headers", "default_headers"]);
        let headers = headers.iter().flat_map(Field::members);
        Tuning {
            headers: headers.filter_map(|(name, value)| Some((name.to_owned(), value.text()?))).collect(),
            timeout: section.read("timeout", Field::period),
            max_retries: section.read("max_retries", Field::count),
            max_tokens: section.read("max_tokens", Field::positive).map(|most| most as u64),
            roots: section.read("ca_file", Field::file_path),
        }
    }

    fn apply(self, mut model: Model) -> Model {
        model.endpoint.headers.extend(self.headers.into_iter().map(|(name, value)| (name, value.into())));
        model.endpoint.verify = self.roots.map_or(Verify::SystemRoots, Verify::Bundle);
        Model {
            timeout: self.timeout.unwrap_or(model.timeout),
            max_retries: self.max_retries.unwrap_or(model.max_retries),
            max_tokens: self.max_tokens,
            ..model
        }
    }
}
