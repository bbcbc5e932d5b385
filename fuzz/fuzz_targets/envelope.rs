//! Our JSON scanner against serde_json, and messages through encoding and translation.

#![no_main]

use serde::de::IgnoredAny;
use toolyard_wire::{Era, Frame, Json, Message, Object, Revision, adapt};

const METHODS: [&str; 5] =
    ["tools/call", "prompts/get", "resources/read", "sampling/createMessage", "elicitation/create"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let is_json = str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    let parsed = Json::parse_within(bytes.to_vec().into(), 128);
    let is_lenient = bytes.starts_with("\u{feff}".as_bytes());
    let may_be_deep = bytes.iter().filter(|byte| b"[{".contains(byte)).count() >= 128;
    assert!(parsed.is_ok() == is_json || may_be_deep || is_lenient);

    if let Ok(json) = parsed {
        open_all(&json);
        json.as_object().iter().for_each(translate);
    }
    if let Ok(Frame::Single(message)) = Frame::parse(bytes.to_vec().into(), 128) {
        let encoded = message.encode();
        let again = Message::read(&Json::parse_within(encoded.clone(), 256).unwrap()).unwrap();
        assert_eq!(again.encode(), encoded);
    }
});

fn open_all(json: &Json) {
    if let Ok(text) = serde_json::from_slice::<String>(json.as_bytes()) {
        assert_eq!(json.as_str().unwrap(), text);
    }
    let _ = (json.as_str(), json.as_i64(), json.as_f64());
    json.as_array().iter().flatten().for_each(open_all);
    if let Some(object) = json.as_object() {
        object.duplicate_key();
        object.iter().for_each(|(_, member)| open_all(member));
    }
}

fn translate(object: &Object) {
    let stays_json = |edit: &dyn Fn(&mut Object)| {
        let mut copy = object.clone();
        edit(&mut copy);
        serde_json::from_slice::<IgnoredAny>(copy.to_json().as_bytes()).unwrap();
    };
    for era in [Era::Legacy, Era::Modern] {
        stays_json(&|tool| drop(adapt::tool(tool, era)));
        for (method, &to) in
            METHODS.iter().flat_map(|method| Revision::ALL.iter().map(move |to| (method, to)))
        {
            stays_json(&|result| adapt::result(method, result, era, to));
            stays_json(&|params| _ = adapt::question(method, params, to, || "id".into()));
        }
    }
}
