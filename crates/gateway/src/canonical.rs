//! A digest of a call's arguments that does not depend on how they were encoded.
//!
//! It covers their RFC 8785 form, except that an integer keeps all its digits, so that no two are taken for one.

use sha2::{Digest, Sha256};
use toolyard_wire::{Json, Kind};

/// Absent arguments count as `{}`.
pub(crate) fn digest(arguments: Option<&Json>) -> [u8; 32] {
    let mut digest = Sha256::new();
    write(arguments.unwrap_or(&Json::EMPTY_OBJECT), &mut |text| digest.update(text));
    digest.finalize().into()
}

fn write(value: &Json, out: &mut impl FnMut(&str)) {
    match value.kind() {
        Kind::Object => {
            let object = value.as_object().unwrap_or_default();
            let mut members: Vec<_> = object.iter().collect();
            members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
            out("{");
            for (at, (key, member)) in members.into_iter().enumerate() {
                out(if at == 0 { "" } else { "," });
                out(Json::of(&key).text());
                out(":");
                write(member, out);
            }
            out("}");
        }
        Kind::Array => {
            out("[");
            for (at, item) in value.as_array().unwrap_or_default().iter().enumerate() {
                out(if at == 0 { "" } else { "," });
                write(item, out);
            }
            out("]");
        }
        Kind::String => out(value.decode::<String>().map_or(value.clone(), |text| Json::of(&text)).text()),
        Kind::Number => out(&number(value.text())),
        _ => out(value.text()),
    }
}

fn number(text: &str) -> String {
    match text.parse::<f64>() {
        Ok(0.0) => "0".to_owned(),
        Ok(value) if value.is_finite() && text.contains(['.', 'e', 'E']) => match value.abs() {
            ..1e-6 => format!("{value:e}"),
            1e21.. => format!("{value:e}").replace('e', "e+"),
            _ => value.to_string(),
        },
        _ => text.to_owned(),
    }
}
