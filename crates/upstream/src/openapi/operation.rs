//! One operation of a document, and the tool that stands for it.

use std::collections::HashSet;

use http::{HeaderName, Method};
use serde_json::{Value, json};
use toolyard_wire::{Json, Kind, Object};

use super::body::{Body, Described, Encoding, is_media_type, media_types};
use super::document::Document;
use super::path::Template;
use super::schema::{Schemas, containers};
use super::style::Style;
use super::{Site, items, members, plain_name, text};

const MAX_PARAMETERS: usize = 1000;
const MAX_PARAMETER_NAME_BYTES: usize = 256;
const LONGEST_NAME: usize = 120;
/// Providers take 64 characters, and a place and a number may be added.
const LONGEST_ARGUMENT: usize = 52;

pub(super) struct Operation {
    pub(super) name: String,
    pub(super) method: Method,
    pub(super) path: Template,
    pub(super) inputs: Vec<Input>,
    /// The JSON type that it answers in, if any.
    pub(super) accept: Option<String>,
    /// The tool, but for its name and input schema.
    about: Object,
    definitions: Option<Json>,
}

/// One argument of the tool.
pub(super) struct Input {
    pub(super) argument: String,
    /// As the API knows it.
    pub(super) name: String,
    pub(super) place: Place,
    pub(super) style: Style,
    pub(super) required: bool,
    /// Whether it may be a list or an object, whose parts are written as values and names of their own.
    pub(super) containers: &'static [Kind],
    schema: Json,
}

pub(super) enum Place {
    Path,
    Query,
    Header(HeaderName),
    Cookie,
    Body(Body),
}

impl Operation {
    pub(super) fn read(
        document: &Document,
        method: &str,
        path: &str,
        item: &Value,
    ) -> Result<Operation, String> {
        let (operation, template) = (&item[method], Template::parse(path)?);
        let parameters = parameters(document, item, operation)?;
        let (mut inputs, mut converted) = (Vec::new(), Vec::new());
        let mut schemas = match described_body(document, operation, &parameters)? {
            None => Schemas::new(document, false),
            Some(described) => {
                let (body, schema, schemas) = described.read(document);
                inputs.push(Input::new("body", Place::Body(body), Style::JSON, described.is_required()));
                converted.push((schema, described.description()));
                schemas
            }
        };
        for &parameter in &parameters {
            if let Some((input, schema)) = Input::read(document, parameter, &template)? {
                inputs.push(input);
                converted.push((schemas.convert(schema), &parameter["description"]));
            }
        }
        for name in template.parameters() {
            if !inputs.iter().any(|input| matches!(input.place, Place::Path) && input.name == name) {
                let input = Input::new(name, Place::Path, Style::read(&Value::Null, false, false), true);
                inputs.push(Input { containers: &[], ..input });
                converted.push((json!({"type": "string"}), &Value::Null));
            }
        }
        let definitions = schemas.finish(converted.iter_mut().map(|(schema, _)| schema));
        for (input, (mut schema, description)) in inputs.iter_mut().zip(converted) {
            if description.is_string() {
                schema["description"] = document.copy(description);
            }
            input.schema = schema.into();
        }
        name_arguments(&mut inputs);
        inputs.sort_by_key(|input| matches!(input.place, Place::Body(_)));

        if !operation["servers"].is_null() || !item["servers"].is_null() {
            document
                .note("some operations name servers of their own, but all are sent to the one base".into());
        }
        let name = match plain_name(text(&operation["operationId"]), LONGEST_NAME) {
            name if name.is_empty() => plain_name(&format!("{method} {path}"), LONGEST_NAME),
            name => name,
        };
        let method =
            Method::from_bytes(method.to_uppercase().as_bytes()).map_err(|error| error.to_string())?;
        Ok(Operation {
            name,
            about: about(document, &method, path, operation),
            method,
            path: template,
            inputs,
            accept: accept(document, operation),
            definitions: (!definitions.is_empty()).then(|| Json::of(&definitions)),
        })
    }

    /// The inputs that are a caller's to give.
    pub(super) fn arguments<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = &'a Input> {
        self.inputs.iter().filter(|input| !site.fixes(input))
    }

    pub(super) fn tool(&self, site: &Site) -> Json {
        let mut properties = Object::new();
        self.arguments(site).for_each(|input| properties.insert(&input.argument, input.schema.clone()));
        let mut schema = Object::new().with("type", "object").with("properties", properties);
        let required = self.arguments(site).filter(|input| input.required);
        let required: Vec<_> = required.map(|input| &input.argument).collect();
        if !required.is_empty() {
            schema.set("required", Json::of(&required));
        }
        schema.set("additionalProperties", false);
        if let Some(definitions) = &self.definitions {
            schema.set("$defs", definitions.clone());
        }
        self.about.clone().with("name", &*self.name).with("inputSchema", schema).into()
    }
}

impl Input {
    fn new(name: &str, place: Place, style: Style, required: bool) -> Input {
        Input {
            argument: String::new(),
            name: name.into(),
            place,
            style,
            required,
            containers: &[Kind::Array, Kind::Object],
            schema: Json::EMPTY_OBJECT,
        }
    }

    /// With its schema. `None` for a part of the body, and for a path parameter that the path lacks.
    fn read<'a>(
        document: &Document,
        parameter: &'a Value,
        template: &Template,
    ) -> Result<Option<(Input, &'a Value)>, String> {
        let name = text(&parameter["name"]);
        let place = match text(&parameter["in"]) {
            "body" | "formData" => return Ok(None),
            "path" if template.parameters().all(|known| known != name) => return Ok(None),
            "path" => Place::Path,
            "query" => Place::Query,
            "cookie" => Place::Cookie,
            "header" => Place::Header(name.parse().map_err(|_| format!("`{name}` is not a header's name"))?),
            other => {
                return Err(format!("its parameter `{name}` is in `{other:.20}`, which is not supported"));
            }
        };
        let usual =
            Style::read(parameter, matches!(place, Place::Query | Place::Cookie), document.is_swagger);
        let (style, schema) = match members(&parameter["content"]).next() {
            Some((kind, media)) if Encoding::of(kind) == Encoding::Json => (Style::JSON, &media["schema"]),
            Some((_, media)) => (usual, &media["schema"]),
            None => (usual, parameter.get("schema").unwrap_or(parameter)),
        };
        let required = parameter["required"] == true || matches!(place, Place::Path);
        let input = Input::new(name, place, style, required);
        Ok(Some((Input { containers: containers(document, schema), ..input }, schema)))
    }
}

/// The path's and the operation's, of which the second replace the first.
fn parameters<'a>(
    document: &'a Document,
    item: &'a Value,
    operation: &'a Value,
) -> Result<Vec<&'a Value>, String> {
    let (shared, own) = (items(&item["parameters"]), items(&operation["parameters"]));
    if shared.len() + own.len() > MAX_PARAMETERS {
        return Err(format!("it has more than {MAX_PARAMETERS} parameters"));
    }
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    for parameter in shared.iter().chain(own).rev() {
        let parameter = document.follow(parameter)?;
        let (name, place) = (text(&parameter["name"]), text(&parameter["in"]));
        document.spend(2 * name.len() + place.len());
        if name.is_empty() || name.len() > MAX_PARAMETER_NAME_BYTES {
            return Err("a parameter has no name, or one that is too long".into());
        }
        if seen.insert((if place == "header" { name.to_lowercase() } else { name.to_owned() }, place)) {
            all.push(parameter);
        }
    }
    all.reverse();
    Ok(all)
}

fn described_body<'a>(
    document: &'a Document,
    operation: &'a Value,
    parameters: &[&'a Value],
) -> Result<Option<Described<'a>>, String> {
    if operation["requestBody"].is_object() {
        return Ok(Some(Described::Content(document.follow(&operation["requestBody"])?)));
    }
    let consumes = media_types(document, operation, "consumes");
    if let Some(body) = parameters.iter().rfind(|parameter| parameter["in"] == "body") {
        return Ok(Some(Described::Parameter(body, consumes)));
    }
    let fields: Vec<_> =
        parameters.iter().copied().filter(|parameter| parameter["in"] == "formData").collect();
    Ok((!fields.is_empty()).then_some(Described::Fields(fields, consumes)))
}

/// Where two inputs have one name, the later has its place added.
fn name_arguments(inputs: &mut [Input]) {
    let mut taken = HashSet::new();
    for input in inputs {
        let place = match input.place {
            Place::Path => "path",
            Place::Query => "query",
            Place::Header(_) => "header",
            Place::Cookie => "cookie",
            Place::Body(_) => "body",
        };
        let plain = plain_name(&input.name, LONGEST_ARGUMENT);
        let numbered = (2..).map(|number| format!("{plain}_{place}_{number}"));
        let mut names = [plain.clone(), format!("{plain}_{place}")].into_iter().chain(numbered);
        input.argument =
            names.find(|name| !name.is_empty() && taken.insert(name.clone())).unwrap_or_default();
    }
}

fn about(document: &Document, method: &Method, path: &str, operation: &Value) -> Object {
    let [summary, details] = ["summary", "description"].map(|key| text(&operation[key]).trim());
    let description = match (summary, details) {
        ("", "") => format!("{method} {path}"),
        (summary, "") => summary.to_owned(),
        (summary, details) if details.starts_with(summary) => details.to_owned(),
        (summary, details) => format!("{summary}\n\n{details}"),
    };
    let warning = if operation["deprecated"] == true { "Deprecated. " } else { "" };
    document.spend(description.len() + 200);
    let mut hints = Object::new().with("readOnlyHint", method.is_safe());
    if !method.is_safe() {
        hints.set("idempotentHint", method.is_idempotent());
    }
    Object::new()
        .with("name", "")
        .with("description", format!("{warning}{description}"))
        .with("annotations", hints)
}

fn accept(document: &Document, operation: &Value) -> Option<String> {
    let successes = members(&operation["responses"]).take(64).filter(|(status, _)| status.starts_with('2'));
    let offered = successes.filter_map(|(_, response)| document.follow(response).ok());
    let offered =
        offered.flat_map(|response| members(&response["content"]).take(64)).map(|(kind, _)| kind.as_str());
    let mut offered = offered.chain(media_types(document, operation, "produces").iter().map(text));
    offered.find(|kind| is_media_type(kind) && Encoding::of(kind) == Encoding::Json).map(String::from)
}
