//! The entries of the four lists. Strict clients refuse a whole list over one bad entry.

use super::{edit_each, edit_member, members, references};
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

/// Mends or drops the optional members of a tool, prompt, resource or template that have the wrong form.
pub fn listed_item(item: &mut Object) {
    item.edit_values(|_, value| members::whole_characters(value));
    members::tidy(item);
    item.retain(|key, value| match key {
        "execution" | "outputSchema" => value.kind() == Kind::Object,
        "arguments" => value.kind() == Kind::Array,
        _ => true,
    });
    edit_member(item, "execution", |how| {
        let is_known = |support: &Json| {
            matches!(support.as_str().as_deref(), Some("required" | "optional" | "forbidden"))
        };
        how.retain(|key, value| key != "taskSupport" || is_known(value));
    });
    members::keep_items(item, "arguments", |argument| members::has_string(argument, "name"));
    edit_each(item, "arguments", |argument| {
        members::tidy(argument);
        match argument.get("required").and_then(members::flag) {
            Some(required) => argument.set("required", required),
            None => drop(argument.remove("required")),
        }
    });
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

    // Legacy clients compile every output schema as they list, and give up on the list if one fails.
    let is_usable =
        |output: &Json| output.member("type") == Some("object".into()) && references::resolve(output);
    if era == Era::Legacy && !tool.get("outputSchema").is_none_or(is_usable) {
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
    members::keep_items(schema, "required", members::is_string);
    edit_member(schema, "properties", |properties| {
        properties.edit_values(|_, property| match property.as_bool() {
            Some(_) if era == Era::Modern => None,
            Some(false) => Some(Object::new().with("not", Json::EMPTY_OBJECT).into()),
            _ => (property.kind() != Kind::Object).then_some(Json::EMPTY_OBJECT),
        });
    });
}
