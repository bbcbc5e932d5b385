use http::{HeaderMap, Request, StatusCode};
use serde_json::json;
use toolyard_wire::Object;

use super::*;
use crate::{HttpConfig, Redactor};

struct Rig {
    api: Arc<Api>,
    site: Site,
}

impl Rig {
    fn new(document: Value) -> Rig {
        Rig::with(&document.to_string(), "http://api.test/v1", |_, _| {})
    }

    fn with(document: &str, url: &str, adjust: impl FnOnce(&mut HttpConfig, &mut OpenApi)) -> Rig {
        let api = Arc::new(Api::parse(document.as_bytes()).unwrap());
        let (mut http, mut settings) = (HttpConfig::new(url), OpenApi::new(ApiSource::Read(api.clone())));
        adjust(&mut http, &mut settings);
        Rig { site: Site::new(&api, &http, &settings).unwrap(), api }
    }

    fn tools(&self) -> Value {
        self.api.tools(&self.site).decode().unwrap()
    }

    fn call(&self, tool: &str, arguments: impl ToString) -> Result<Request<bytes::Bytes>, String> {
        let arguments = Json::parse(arguments.to_string()).unwrap().as_object().unwrap();
        self.api.request(&self.site, tool, &arguments).unwrap()
    }
}

/// A document whose one operation is `op`.
fn one(path: &str, mut operation: Value) -> Value {
    operation["operationId"] = "op".into();
    json!({"openapi": "3.0.3", "paths": {path: {"post": operation}}})
}

fn with_body(media_type: &str, media: Value) -> Value {
    one("/", json!({"requestBody": {"content": {media_type: media}}}))
}

#[test]
fn each_style_is_written_as_the_specification_shows() {
    let values = [json!("blue"), json!(["blue", "black"]), json!({"R": 1, "G": 2})];
    for (place, style, explode, expected) in [
        ("path", "simple", false, ["/blue", "/blue,black", "/R,1,G,2"]),
        ("path", "simple", true, ["/blue", "/blue,black", "/R=1,G=2"]),
        ("path", "label", false, ["/.blue", "/.blue,black", "/.R,1,G,2"]),
        ("path", "label", true, ["/.blue", "/.blue.black", "/.R=1.G=2"]),
        ("path", "matrix", false, ["/;c=blue", "/;c=blue,black", "/;c=R,1,G,2"]),
        ("path", "matrix", true, ["/;c=blue", "/;c=blue;c=black", "/;R=1;G=2"]),
        ("query", "form", false, ["/?c=blue", "/?c=blue,black", "/?c=R,1,G,2"]),
        ("query", "form", true, ["/?c=blue", "/?c=blue&c=black", "/?R=1&G=2"]),
        ("query", "spaceDelimited", false, ["/?c=blue", "/?c=blue%20black", "/?c=R%201%20G%202"]),
        ("query", "pipeDelimited", false, ["/?c=blue", "/?c=blue%7Cblack", "/?c=R%7C1%7CG%7C2"]),
        (
            "query",
            "deepObject",
            true,
            ["/?c=blue", "/?c%5B0%5D=blue&c%5B1%5D=black", "/?c%5BR%5D=1&c%5BG%5D=2"],
        ),
    ] {
        let parameter = json!({"name": "c", "in": place, "style": style, "explode": explode});
        let rig =
            Rig::new(one(if place == "path" { "/{c}" } else { "/" }, json!({"parameters": [parameter]})));
        for (value, expected) in values.iter().zip(expected) {
            assert_eq!(
                rig.call("op", json!({"c": value})).unwrap().uri().to_string(),
                format!("/v1{expected}")
            );
        }
    }
}

#[test]
fn swagger_in_yaml_gives_its_base_path_collections_and_forms() {
    let document = "
swagger: '2.0'
basePath: /api/v2/
paths:
  /pets/{id}:
    parameters: [{name: id, in: path, type: integer}]
    post:
      parameters:
        - {name: id, in: query, type: array, items: {type: string, enum: [no, y]}, collectionFormat: multi}
        - {name: 'tags[]', in: query, type: array, items: {type: string}}
        - {name: note, in: formData, type: string, required: true}
      responses: {200: {description: done}}
";
    let rig = Rig::with(document, "http://api.test", |_, _| {});
    let schema = &rig.tools()[0]["inputSchema"];
    assert_eq!(schema["required"], json!(["id", "body"]));
    assert_eq!(schema["properties"]["id_query"]["items"]["enum"], json!(["no", "y"]));
    let arguments = r#"{"id":123456789012345678901234567890,"id_query":["no","y"],"tags":["a,b","c"],"body":{"note":"a&b"}}"#;
    let request = rig.call("post_pets_id", arguments).unwrap();
    assert_eq!(request.uri(), "/api/v2/pets/123456789012345678901234567890?id=no&id=y&tags%5B%5D=a%2Cb,c");
    assert_eq!(request.body(), "note=a%26b");
    assert_eq!(request.headers()["content-type"], "application/x-www-form-urlencoded");
}

#[test]
fn bodies_are_encoded_by_their_media_type() {
    let exact = r#"{"z":1.10, "a":123456789012345678901234567890}"#;
    let form = json!({"encoding": {"deep": {"style": "deepObject"}}});
    for (media_type, media, body, expected) in [
        ("application/merge-patch+json", json!({}), exact, exact),
        ("application/xml", json!({}), r#""<a/>""#, "<a/>"),
        ("image/png", json!({}), r#"{"base64":"AAEC"}"#, "\0\x01\x02"),
        (
            "application/x-www-form-urlencoded",
            form,
            r#"{"a":[1,2],"b":{"c":1},"deep":{"d":[true]},"e":null}"#,
            "a=1&a=2&b=%7B%22c%22%3A1%7D&deep%5Bd%5D%5B0%5D=true",
        ),
    ] {
        let request =
            Rig::new(with_body(media_type, media)).call("op", format!(r#"{{"body":{body}}}"#)).unwrap();
        assert_eq!(request.body(), expected);
        assert_eq!(request.headers()["content-type"], media_type);
    }
}

#[test]
fn a_multipart_body_has_files_whose_names_stay_in_their_quotes() {
    let files = json!({"type": "array", "items": {"type": "string", "format": "binary"}});
    let rig = Rig::new(with_body(
        "multipart/form-data",
        json!({"schema": {"allOf": [{"properties": {"f": files}}]}}),
    ));
    let body = json!({"n": 1, "o": {"text": "x"}, "f": [{"text": "hi", "filename": "a\"\r\nX: 1"}]});
    let request = rig.call("op", json!({"body": body})).unwrap();
    let (_, boundary) = request.headers()["content-type"].to_str().unwrap().split_once("boundary=").unwrap();
    assert_eq!(
        String::from_utf8_lossy(request.body()).replace(boundary, "B"),
        "--B\r\nContent-Disposition: form-data; name=\"n\"\r\n\r\n1\r\n\
         --B\r\nContent-Disposition: form-data; name=\"o\"\r\nContent-Type: application/json\r\n\r\n{\"text\":\"x\"}\r\n\
         --B\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a%22%0D%0AX: 1\"\r\n\
         Content-Type: application/octet-stream\r\n\r\nhi\r\n--B--\r\n"
    );
    let forged = json!({"body": {"f": {"text": "", "content_type": "a/b\r\nX: 1"}}});
    assert!(rig.call("op", forged).unwrap_err().contains("content_type"));
}

#[test]
fn schemas_become_json_schema_with_cycles_under_defs() {
    let to = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let mut document = with_body("application/json", json!({"schema": to("Tree")}));
    document["components"]["schemas"] = json!({
        "Tree": {"required": ["id", "size", "size"], "xml": {}, "properties": {
            "id": {"readOnly": true},
            "size": to("Size"),
            "children": {"items": to("Tree")},
            "far": {"$ref": "https://elsewhere.test/a.json"},
            "loop": to("Loop"),
        }},
        "Size": {"type": "integer", "nullable": true, "minimum": 0, "exclusiveMinimum": true, "example": 3},
        "Loop": to("Loop"),
    });
    let rig = Rig::new(document);
    let size = json!({"type": ["integer", "null"], "exclusiveMinimum": 0, "examples": [3]});
    let tree = json!({"$ref": "#/$defs/Tree"});
    let properties = json!({"size": size, "children": {"items": tree}, "far": {}, "loop": {}});
    let schema = &rig.tools()[0]["inputSchema"];
    assert_eq!(schema["properties"]["body"], tree);
    assert_eq!(schema["$defs"], json!({"Tree": {"required": ["size"], "properties": properties}}));
    assert!(rig.api.notes()[0].contains("never fetched") && rig.api.notes()[1].contains("circle"));
}

#[test]
fn expansion_is_bounded() {
    let to = |level: usize| json!({"$ref": format!("#/s/{level}")});
    let mut document = with_body("application/json", json!({"schema": to(0)}));
    let doubling = |level: usize| json!({"properties": {"a": to(level + 1), "b": to(level + 1)}});
    document["s"] = (0..5000).map(doubling).collect();
    assert!(Rig::new(document.clone()).tools().to_string().len() < 200 << 10);
    document["s"] = (0..5000).map(|level: usize| json!({"items": to(level + 1)})).collect();
    Rig::new(document.clone()).tools();

    document["s"] = json!([{"description": "x".repeat(1 << 20)}]);
    for copy in 0..100 {
        document["paths"][format!("/{copy}")] = json!({"$ref": "#/paths/~1"});
    }
    assert!(Api::parse(document.to_string().as_bytes()).unwrap_err().contains("expand"));

    let aliases = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    let laughs = format!("openapi: 3.0.0\na0: &a0 x\n{}", aliases.collect::<String>());
    assert!(Api::parse(laughs.as_bytes()).unwrap_err().contains("expands"));
}

#[test]
fn names_are_valid_and_distinct() {
    let named = |id: &str| json!({"get": {"operationId": id}, "trace": {}});
    let paths = json!({"/a": named("mail/send"), "/b": named("mail.send"), "/c": named("mail_send_2"), "/d/{e}": named("")});
    let tools =
        Rig::new(json!({"openapi": "3.1.0", "paths": paths, "webhooks": {"w": named("hook")}})).tools();
    let names: Vec<_> = items(&tools).iter().map(|tool| text(&tool["name"])).collect();
    assert_eq!(names, ["mail_send", "mail_send_3", "mail_send_2", "get_d_e"]);
}

#[test]
fn an_argument_cannot_choose_another_operation() {
    let paths = ["/users/{id}", "/users/all", "/users/{id}.json"].map(|path| (path, json!({"delete": {}})));
    let rig = Rig::new(json!({"openapi": "3.0.0", "paths": paths.into_iter().collect::<Value>()}));
    for (id, is_sent) in [("7", true), ("all", false), ("ALL", false), ("7.json", false), ("ball", true)] {
        assert_eq!(rig.call("delete_users_id", json!({"id": id})).is_ok(), is_sent, "{id}");
    }
}

#[test]
fn no_argument_changes_the_host_the_shape_of_the_path_or_another_header() {
    const PIECES: &[&str] = &[
        "/",
        "\\",
        ".",
        "..",
        "%2e",
        "%2F",
        "%",
        "?",
        "#",
        "&",
        "=",
        ";",
        ":",
        "@",
        "//other.test",
        "\r\n",
        "\n",
        "\0",
        " ",
        ",",
        "{q}",
        "key",
        "q",
        "session",
        "é",
        "a",
        "b",
        "7",
        "x",
        "y",
    ];
    fn word(random: &mut fastrand::Rng) -> String {
        (0..random.usize(0..4)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
    }
    fn value(random: &mut fastrand::Rng) -> Value {
        match random.u8(..6) {
            0 => (0..random.usize(0..3)).map(|_| word(random)).collect(),
            1 => (0..random.usize(0..3)).map(|_| (word(random), word(random))).collect(),
            _ => word(random).into(),
        }
    }
    let (mut random, mut sent) = (fastrand::Rng::with_seed(10), 0);
    for round in 0..240 {
        let (explode, slashes) = (random.bool(), round % 2 == 0);
        let parameter =
            |name, place, style| json!({"name": name, "in": place, "style": style, "explode": explode});
        let mut parameters = vec![
            parameter("p", "path", ["simple", "label", "matrix"][round % 3]),
            parameter("q", "query", ["form", "deepObject", "pipeDelimited"][round / 3 % 3]),
            parameter("c", "cookie", "form"),
            parameter("key", "query", "form"),
        ];
        parameters[1]["allowReserved"] = random.bool().into();
        let headers = ["h", "Host", "Authorization", "X-Key", "X_Key", "X-User", "Content-Length"];
        parameters.extend(headers.map(|name| parameter(name, "header", "simple")));
        let document = one("/a/{p}/b", json!({"parameters": parameters})).to_string();
        let rig = Rig::with(&document, "http://api.test/v1?key=k", |http, settings| {
            http.headers = vec![("X-Key".into(), "k".into()), ("Cookie".into(), "session=s".into())];
            (settings.reserved_headers, settings.encoded_slashes) = (vec!["x-user".into()], slashes);
        });
        let tools = rig.tools();
        let offered: Vec<_> = members(&tools[0]["inputSchema"]["properties"]).map(|(name, _)| name).collect();
        assert_eq!(offered, ["p", "q", "c", "h"]);

        for _ in 0..50 {
            let arguments: Value = offered.iter().map(|name| (*name, value(&mut random))).collect();
            let Ok(request) = rig.call("op", &arguments) else { continue };
            sent += 1;
            let url = Url::parse("http://api.test").unwrap().join(&request.uri().to_string()).unwrap();
            let segments: Vec<_> = url.path_segments().unwrap().collect();
            assert!(url.host_str() == Some("api.test") && url.fragment().is_none(), "{arguments}");
            assert!(
                matches!(segments[..], ["v1", "a", middle, "b"] if !middle.is_empty()),
                "{arguments}: {url}"
            );
            let decoded = percent_encoding::percent_decode_str(segments[2]).decode_utf8_lossy();
            let pieces: Vec<_> = decoded.split(['/', '\\']).collect();
            assert!(slashes || pieces.len() == 1, "{arguments}");
            assert!(pieces.iter().all(|piece| !matches!(*piece, "" | "." | "..")), "{arguments}");
            assert_eq!(url.query_pairs().filter(|(name, _)| name == "key").count(), 1, "{arguments}");
            for (name, value) in request.headers() {
                assert!(["h", "cookie", "accept", "content-length"].contains(&name.as_str()));
                assert!(!value.as_bytes().iter().any(|byte| b"\r\n\0".contains(byte)), "{arguments}");
            }
            if let Some(cookies) = request.headers().get("cookie") {
                let sessions = cookies.to_str().unwrap().split("; ").filter(|it| it.starts_with("session="));
                assert_eq!(sessions.collect::<Vec<_>>(), ["session=s"], "{arguments}");
            }
        }
    }
    assert!(sent > 2000, "only {sent} requests were made");
}

#[test]
fn no_damage_to_a_document_makes_the_reader_panic() {
    fn damage(value: &mut Value, random: &mut fastrand::Rng) {
        let odd = json!([null, true, -1, "", "{", [], [[]], {}, {"$ref": "#"}, {"$ref": "#/paths"}]);
        match value {
            _ if random.u8(..25) == 0 => *value = odd[random.usize(..10)].clone(),
            Value::Object(all) => all.values_mut().for_each(|each| damage(each, random)),
            Value::Array(all) => all.iter_mut().for_each(|each| damage(each, random)),
            _ => {}
        }
    }
    let schema =
        json!({"required": ["f"], "nullable": true, "properties": {"f": {"oneOf": [{"type": "string"}]}}});
    let media = json!({"schema": schema, "encoding": {"f": {"style": "form", "contentType": "a/b"}}});
    let parameters = json!([{"name": "p", "in": "path", "schema": schema, "description": "d"}]);
    let operation =
        json!({"parameters": parameters, "requestBody": {"content": {"multipart/form-data": media}}});
    let mut whole = one("/{p}", operation);
    whole["servers"] = json!([{"url": "/{v}", "variables": {"v": {"default": "1"}}}]);
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..1000 {
        let mut document = whole.clone();
        damage(&mut document, &mut random);
        if Api::parse(document.to_string().as_bytes()).is_ok() {
            let rig = Rig::new(document);
            let _ = rig.call(text(&rig.tools()[0]["name"]), json!({"p": "a", "body": {"f": "b"}}));
        }
    }
}

#[test]
fn a_response_becomes_content_of_its_kind() {
    let result = |status, media_type: &str, body: &[u8]| -> Value {
        let headers = HeaderMap::from_iter([(http::header::CONTENT_TYPE, media_type.parse().unwrap())]);
        let status = StatusCode::from_u16(status).unwrap();
        Object::to_json(&response::result(status, &headers, body, &Redactor::default())).decode().unwrap()
    };
    assert_eq!(
        result(200, "application/json", b"[1.10]")["content"],
        json!([{"type": "text", "text": "[1.10]"}])
    );
    assert_eq!(result(204, "", b"")["content"][0]["text"], "HTTP 204 No Content");
    assert_eq!(result(200, "image/png", b"\0")["content"][0]["type"], "image");
    assert_eq!(result(200, "application/pdf", b"\xff")["content"][0]["resource"]["blob"], "/w==");
    assert_eq!(result(404, "text/plain", b"gone")["isError"], true);
}
