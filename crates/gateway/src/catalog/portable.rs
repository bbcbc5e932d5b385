//! `schemas: portable`: rewrites the forms of an input schema that model providers refuse. A schema that has none
//! of them keeps its bytes.

use toolyard_wire::{Json, Kind, Object};

/// Keywords whose members are schemas under names of the author's choice.
const BY_NAME: &[&str] = &["properties", "patternProperties", "$defs", "definitions"];
/// Keywords whose schemas describe a part of the value.
const FOR_PARTS: &[&str] = &[
    "items",
    "prefixItems",
    "additionalItems",
    "contains",
    "additionalProperties",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// Keywords whose schemas describe the value itself.
const IN_PLACE: &[&str] = &["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
const UNIONS: [&str; 2] = ["anyOf", "oneOf"];

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Own,
    Branch,
    BranchOfObject,
}

struct Mender {
    renames_definitions: bool,
}

pub(super) fn mend(schema: &Json) -> Json {
    let names = |keyword| schema.member(keyword).and_then(|names| names.as_object()).unwrap_or_default();
    let (old, mut both) = (names("definitions"), names("$defs"));
    let count = old.len() + both.len();
    both.merge(&old);
    let mender = Mender { renames_definitions: both.len() == count };
    mender.any(schema, Place::Own).unwrap_or_else(|| schema.clone())
}

impl Mender {
    /// A schema, or an array of them.
    fn any(&self, value: &Json, place: Place) -> Option<Json> {
        let Some(items) = value.as_array() else {
            return Some(self.schema(value.as_object()?, place).into());
        };
        let mended: Vec<_> = items.iter().map(|item| self.any(item, place).unwrap_or(item.clone())).collect();
        (mended != items).then(|| Json::array_of(&mended))
    }

    fn schema(&self, mut schema: Object, place: Place) -> Object {
        while collapse_nullable(&mut schema) {}
        collapse_constants(&mut schema);
        update_bounds(&mut schema);
        if self.renames_definitions {
            rename_definitions(&mut schema);
        }
        schema.retain(|keyword, value| match keyword {
            "additionalProperties" => matches!(value.kind(), Kind::Bool | Kind::Object),
            "properties" => value.kind() == Kind::Object,
            "required" => value.kind() == Kind::Array,
            _ => true,
        });
        // Such a branch speaks of its parent's properties; completing it could make the schema unsatisfiable.
        let is_bare = schema.get("type").is_none() && schema.get("properties").is_none();
        let only_constrains = place == Place::BranchOfObject || (place == Place::Branch && is_bare);
        if !only_constrains {
            complete(&mut schema);
        }
        let of_object = place == Place::BranchOfObject || has_type(&schema, "object");
        let branch = if of_object { Place::BranchOfObject } else { Place::Branch };
        schema.edit_values(|keyword, value| match keyword {
            "dependentSchemas" => self.by_name(value, Place::BranchOfObject),
            _ if BY_NAME.contains(&keyword) => self.by_name(value, Place::Own),
            _ if FOR_PARTS.contains(&keyword) => self.any(value, Place::Own),
            _ if IN_PLACE.contains(&keyword) => self.any(value, branch),
            _ => None,
        });
        schema
    }

    fn by_name(&self, value: &Json, place: Place) -> Option<Json> {
        let mut named = value.as_object()?;
        named.edit_values(|_, schema| self.any(schema, place));
        Some(named.into())
    }
}

fn rename_definitions(schema: &mut Object) {
    if let Some(old) = schema.object("definitions") {
        let mut all = schema.object("$defs").unwrap_or_default();
        all.merge(&old);
        schema.remove("definitions");
        schema.set("$defs", all);
    }
    let Some(path) = schema.str("$ref").filter(|path| path.starts_with("#/")) else { return };
    let mut is_name = false;
    let steps = path.split('/').map(|step| {
        let renamed = if step == "definitions" && !is_name { "$defs" } else { step };
        is_name = !is_name && BY_NAME.contains(&step);
        renamed
    });
    let renamed = steps.collect::<Vec<_>>().join("/");
    if renamed != path {
        schema.set("$ref", renamed);
    }
}

/// The branches of a union other than `null`, and whether that was among them.
fn branches(schema: &Object, union: &str) -> Option<(Vec<Object>, bool)> {
    let all: Vec<_> = schema.array(union)?.iter().map(Json::as_object).collect::<Option<_>>()?;
    let (null, others): (Vec<_>, _) =
        all.into_iter().partition(|branch| branch.str("type").as_deref() == Some("null"));
    Some((others, !null.is_empty()))
}

fn collapse_nullable(schema: &mut Object) -> bool {
    let found = UNIONS.into_iter().find_map(|union| match branches(schema, union)? {
        (mut others, true) if others.len() == 1 => Some((union, others.pop()?)),
        _ => None,
    });
    let Some((union, mut only)) = found else { return false };
    only.set("nullable", true);
    for (keyword, value) in schema.iter().filter(|(keyword, _)| keyword != union) {
        if only.get(&keyword).is_none() && !(keyword == "default" && only.get("$ref").is_some()) {
            only.insert(&keyword, value.clone());
        }
    }
    *schema = only;
    true
}

fn collapse_constants(schema: &mut Object) {
    for union in UNIONS {
        let Some((others, nullable)) = branches(schema, union) else { continue };
        let constant = |branch: &Object| {
            let is_bare = branch.iter().all(|(keyword, _)| keyword == "const" || keyword == "type");
            branch.get("const").filter(|_| is_bare).cloned()
        };
        let Some(values) = others.iter().map(constant).collect::<Option<Vec<_>>>() else { continue };
        let all = |kind| !values.is_empty() && values.iter().all(|value| value.kind() == kind);
        let kind = match () {
            () if all(Kind::String) => "string",
            () if all(Kind::Bool) => "boolean",
            () if all(Kind::Number) && values.iter().all(|value| value.as_i64().is_some()) => "integer",
            () if all(Kind::Number) => "number",
            () => continue,
        };
        schema.remove(union);
        schema.set("type", kind);
        schema.set("enum", Json::array_of(&values));
        if nullable {
            schema.set("nullable", true);
        }
    }
}

/// In draft 4 an exclusive bound is a flag beside the plain one. Since then it is the number itself.
fn update_bounds(schema: &mut Object) {
    for (exclusive, plain) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        let Some(is_exclusive) = schema.get(exclusive).and_then(Json::as_bool) else { continue };
        match is_exclusive.then(|| schema.remove(plain)).flatten() {
            Some(bound) => schema.set(exclusive, bound),
            None => drop(schema.remove(exclusive)),
        }
    }
}

fn complete(schema: &mut Object) {
    if schema.get("type").is_none()
        && (schema.get("properties").is_some() || schema.get("required").is_some())
    {
        schema.set("type", "object");
    }
    if has_type(schema, "array") && schema.present("items").is_none() {
        schema.set("items", Json::EMPTY_OBJECT);
    }
    if !has_type(schema, "object") {
        return;
    }
    let properties = schema.get("properties").cloned().unwrap_or(Json::EMPTY_OBJECT);
    schema.set("properties", properties.clone());
    let properties = properties.as_object().unwrap_or_default();
    let declared: std::collections::HashSet<_> = properties.iter().map(|(name, _)| name).collect();
    let (kept, dropped): (Vec<_>, Vec<_>) = (schema.array("required").unwrap_or_default().into_iter())
        .partition(|name| name.as_str().is_some_and(|name| declared.contains(&name)));
    match (kept.is_empty(), dropped.is_empty()) {
        (_, true) => {}
        (true, false) => drop(schema.remove("required")),
        (false, false) => schema.set("required", Json::array_of(&kept)),
    }
}

fn has_type(schema: &Object, wanted: &str) -> bool {
    let is_it = |kind: &Json| kind.as_str().as_deref() == Some(wanted);
    schema.get("type").is_some_and(|kind| is_it(kind) || kind.as_array().iter().flatten().any(is_it))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mended(schema: &'static str) -> Json {
        mend(&Json::parse(schema).unwrap())
    }

    #[test]
    fn what_providers_refuse_is_rewritten_at_any_depth() {
        for (before, after) in [
            (
                r##"{"definitions":{"A":{"type":"array"}},"$ref":"#/definitions/A"}"##,
                r##"{"$ref":"#/$defs/A","$defs":{"A":{"type":"array","items":{}}}}"##,
            ),
            (
                r#"{"anyOf":[{"type":"string"},{"type":"null"}],"default":null}"#,
                r#"{"type":"string","nullable":true,"default":null}"#,
            ),
            (
                r##"{"oneOf":[{"type":"null"},{"$ref":"#/definitions/A"}],"default":null,"title":"T"}"##,
                r##"{"$ref":"#/$defs/A","nullable":true,"title":"T"}"##,
            ),
            (
                r#"{"anyOf":[{"const":"a"},{"const":"b"},{"type":"null"}]}"#,
                r#"{"type":"string","enum":["a","b"],"nullable":true}"#,
            ),
            (
                r#"{"items":{"properties":{"a":{"type":"object"}},"required":["a","b"]}}"#,
                r#"{"items":{"properties":{"a":{"type":"object","properties":{}}},"required":["a"],"type":"object"}}"#,
            ),
            (
                r#"{"minimum":0,"exclusiveMinimum":true,"maximum":9,"exclusiveMaximum":false}"#,
                r#"{"exclusiveMinimum":0,"maximum":9}"#,
            ),
            (r#"{"required":["a"],"additionalProperties":"object"}"#, r#"{"type":"object","properties":{}}"#),
        ] {
            assert_eq!(mended(before).text(), after);
        }
    }

    #[test]
    fn a_good_schema_keeps_its_bytes() {
        for schema in [
            r#"{ "type": "object", "properties": {"definitions": {"maximum": 1.10}}, "required": [ ] }"#,
            r##"{"$ref":"#/properties/definitions","default":{"type":"object"},"enum":[{"required":[1]}]}"##,
            r#"{"oneOf":[{"required":["a"]},{"required":["b"]}]}"#,
            r#"{"type":"object","properties":{"a":{}},"if":{"properties":{"b":{}},"required":["a"]}}"#,
            r#"{"anyOf":[{"const":"a"},{"const":1}],"oneOf":[{"const":"a","title":"A"},{"const":"b"}]}"#,
            r##"{"definitions":{"A":{}},"$defs":{"A":true},"$ref":"#/definitions/A"}"##,
        ] {
            assert_eq!(mended(schema).text(), schema);
        }
    }
}
