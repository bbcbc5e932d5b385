//! The entries of the four lists. Strict clients refuse a whole list over one bad entry.

use super::{drop_nulls, edit_each, edit_member};
use crate::routing::{BadMark, MirroredParam};
use crate::{Era, Json, Kind, Object};

/// Why a tool cannot be offered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unfit {
    #[error("its inputSchema does not describe an object")]
    Schema,
    #[error("it can only be called as a task, and tasks are not relayed")]
    NeedsTask,
    #[error(transparent)]
    Mark(#[from] BadMark),
}

/// Drops the optional members of a tool, prompt, resource or template that have the wrong type.
pub fn listed_item(item: &mut Object) {
    item.retain(|key, value| match key {
        "title" | "description" | "mimeType" => value.kind() == Kind::String,
        "annotations" | "_meta" | "execution" | "outputSchema" => value.kind() == Kind::Object,
        "icons" | "arguments" => value.kind() == Kind::Array,
        "size" => value.kind() == Kind::Number,
        _ => true,
    });
    edit_member(item, "annotations", |annotations| annotations.retain(|_, value| !value.is_null()));
    edit_each(item, "arguments", |argument| drop_nulls(argument, &["title", "description", "required"]));
    edit_each(item, "icons", |icon| drop_nulls(icon, &["mimeType", "sizes", "theme"]));
}

/// Makes a tool readable in `era`, and finds the arguments that HTTP headers mirror.
pub fn tool(tool: &mut Object, era: Era) -> Result<Vec<MirroredParam>, Unfit> {
    listed_item(tool);
    if tool.object("execution").is_some_and(|how| how.str("taskSupport").as_deref() == Some("required")) {
        return Err(Unfit::NeedsTask);
    }
    let mut input = match tool.present("inputSchema") {
        None => Object::new(),
        Some(schema) if *schema == Json::TRUE || *schema == Json::EMPTY_ARRAY => Object::new(),
        Some(schema) => schema.as_object().ok_or(Unfit::Schema)?,
    };
    if !admits_an_object(&input) {
        return Err(Unfit::Schema);
    }
    // Arguments are always an object, so saying so changes no meaning.
    input.set("type", "object");
    tidy_schema(&mut input, era);
    let input = input.to_json();
    let mirrored = MirroredParam::find_all(&input)?;
    tool.set("inputSchema", input);

    let non_object = |output: Object| output.str("type").as_deref() != Some("object");
    if era == Era::Legacy && tool.object("outputSchema").is_some_and(non_object) {
        tool.remove("outputSchema");
    }
    edit_member(tool, "outputSchema", |output| tidy_schema(output, era));
    Ok(mirrored)
}

fn admits_an_object(schema: &Object) -> bool {
    let is_object = |kind: &Json| kind.as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("object"));
    schema
        .present("type")
        .is_none_or(|kind| is_object(kind) || kind.as_array().iter().flatten().any(is_object))
}

/// Mends the top level, which is all that MCP SDKs look into.
fn tidy_schema(schema: &mut Object, era: Era) {
    if schema.get("properties") == Some(&Json::EMPTY_ARRAY) {
        schema.set("properties", Json::EMPTY_OBJECT);
    }
    schema.retain(|key, value| match key {
        "properties" => value.kind() == Kind::Object,
        "required" => value.kind() == Kind::Array,
        "additionalProperties" => matches!(value.kind(), Kind::Bool | Kind::Object),
        _ => true,
    });
    edit_member(schema, "properties", |properties| {
        properties.edit_values(|_, property| match property.as_bool() {
            Some(_) if era == Era::Modern => None,
            Some(false) => Some(Object::new().with("not", Json::EMPTY_OBJECT).into()),
            _ => (property.kind() != Kind::Object).then_some(Json::EMPTY_OBJECT),
        });
    });
}
