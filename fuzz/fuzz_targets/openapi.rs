//! A line of arguments, then an OpenAPI document. No argument changes the host, the path's shape or another header.

#![no_main]

use toolyard_wire::Json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (line, document) =
        bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1));
    let arguments = Json::parse(line.to_vec()).ok().and_then(|arguments| arguments.as_object());
    toolyard_upstream::fuzz_openapi(document, &arguments.unwrap_or_default());
});
