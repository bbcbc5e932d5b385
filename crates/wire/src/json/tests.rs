use serde_json::Value;

use super::*;

const SAMPLE: &str = r#"{ "a" : [1.10, -0e+3, true ,null,{}, [ ]], "b\u0061":"x\\", "c":{"d":"q\"}]"},
    "long":"0123456789012345678901234567890123456789012345678901234567890123456789 é\n" , "e":12}"#;

/// Rebuilds a value through our own reader, level by level.
fn rebuild(json: &Json) -> Value {
    match (json.as_object(), json.as_array()) {
        (Some(object), _) => object.iter().map(|(key, value)| (key.into_owned(), rebuild(value))).collect(),
        (_, Some(items)) => items.iter().map(rebuild).collect(),
        _ => json.decode().unwrap(),
    }
}

#[test]
fn agrees_with_serde_on_damaged_documents() {
    let alphabet = b"{}[]\",:\\ \n\t\x01u0189-+.eEtfn\xC3";
    let mut rng = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..30_000 {
        let mut text = SAMPLE.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let (at, byte) = (rng.usize(..text.len()), alphabet[rng.usize(..alphabet.len())]);
            match rng.u8(..3) {
                0 => text[at] = byte,
                1 => text.insert(at, byte),
                _ => drop(text.remove(at)),
            }
        }
        let ours = Json::parse(text.clone());
        let valid = serde_json::from_slice::<Box<RawValue>>(&text).is_ok();
        assert_eq!(ours.is_ok(), valid, "{}", String::from_utf8_lossy(&text));
        if let (Ok(ours), Ok(theirs)) = (ours, serde_json::from_slice::<Value>(&text)) {
            assert_eq!(rebuild(&ours), theirs);
            accepted += 1;
        }
    }
    assert!(accepted > 3_000, "only {accepted} damaged documents stayed valid");
}

#[test]
fn nesting_is_limited_exactly() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(Json::parse(nested(128)).is_ok());
    assert_eq!(Json::parse(nested(129)), Err(JsonError::TooDeep { limit: 128 }));
    assert!(Json::parse_within(nested(1_000_000).into(), usize::MAX).is_ok());
}

#[test]
fn an_edit_leaves_the_other_members_bytes_alone() {
    let source =
        Json::parse(r#" {"z": 1.10, "n\u0061me":"old", "big":[123456789012345678901234567890 ]} "#).unwrap();
    let mut object = source.as_object().unwrap();
    object.set("name", "old");
    assert_eq!(object.to_json(), source);
    object.set("name", "new");
    object.set("more", true);
    let expected = r#"{"z":1.10,"n\u0061me":"new","big":[123456789012345678901234567890 ],"more":true}"#;
    assert_eq!(object.to_json().text(), expected);
}

#[test]
fn duplicates_are_found_behind_escapes_and_in_wide_objects() {
    let duplicate =
        |text: String| Json::parse(text).unwrap().as_object().unwrap().duplicate_key().map(String::from);
    assert_eq!(duplicate(r#"{"id":1,"\u0069d":2}"#.into()).as_deref(), Some("id"));
    let wide: String = (0..50).map(|n| format!(r#""k{n}":0,"#)).collect();
    assert_eq!(duplicate(format!(r#"{{{wide}"k7":1}}"#)).as_deref(), Some("k7"));
    assert_eq!(duplicate(format!(r#"{{{wide}"other":1}}"#)), None);
}

#[test]
fn a_special_byte_is_found_at_any_place_in_a_string() {
    for special in [b'"', b'\\', 0x00, 0x1f] {
        for filler in [b' ', b'!', b'#', b']', 0x7f, 0x80, 0xa2, 0xff] {
            for at in 0..140 {
                let text = [vec![filler; at], vec![special], vec![filler; 140 - at]].concat();
                assert_eq!(super::scan::plain_run(&text), at, "{special} after {at} of {filler}");
            }
        }
    }
}

#[test]
fn long_strings_are_read_alike_wherever_their_escapes_fall() {
    let tame = ["text ", "0123456789abcdefghij", "é", r"\n", r"\t", r#"\""#, "n", "t"];
    let wild = [r"\\", r"\u00e9", r"\/", "\\", "\"", "\n", r"\x", r"\u12"];
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..20_000 {
        let mut parts: Vec<_> = (0..rng.usize(..80)).map(|_| tame[rng.usize(..tame.len())]).collect();
        (0..rng.usize(..3))
            .for_each(|_| parts.insert(rng.usize(..=parts.len()), wild[rng.usize(..wild.len())]));
        let text = format!(r#"{{"{0}":["{0}"],"after":"{1}"}}"#, parts.concat(), "x".repeat(rng.usize(..40)));
        let theirs = serde_json::from_str::<Value>(&text).ok();
        assert_eq!(Json::parse(text.clone()).ok().as_ref().map(rebuild), theirs, "{text}");
        accepted += usize::from(theirs.is_some());
    }
    assert!((5_000..19_000).contains(&accepted), "{accepted} were valid");
}
