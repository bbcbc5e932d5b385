//! An argument of a REST API's tool keeps to its own place, and a document to its bounds.

use toolyard_testkit::{Door, HttpReply, Mock, Value, json};
use toolyard_upstream::Api;

use crate::support::{assert_contains, launch, one_server, patient};

fn document() -> Value {
    let query = |name: &str, kind: &str| json!({"name": name, "in": "query", "schema": {"type": kind}});
    let parameters = json!([
        query("owner_id", "string"),
        query("page", "integer"),
        query("tags[]", "array"),
        query("filter", "object"),
        {"name": "theme", "in": "cookie", "schema": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
    ]);
    let media = json!({
        "schema": {"properties": {"title": {}, "more": {}, "page": {}}},
        "encoding": {"more": {"explode": true}},
    });
    let posting = |name: &str, media_type: &str| {
        let body = json!({"content": {media_type: media}});
        json!({"post": {"operationId": name, "parameters": parameters, "requestBody": body}})
    };
    json!({"openapi": "3.1.0", "paths": {
        "/form": posting("form", "application/x-www-form-urlencoded"),
        "/parts": posting("parts", "multipart/form-data"),
        "/json/{id}": posting("json", "application/json"),
    }})
}

#[tokio::test]
async fn no_argument_sets_another_parameter_or_the_method() {
    let mock = Mock::legacy();
    mock.intercept(|_| Some(HttpReply::json(200, json!({}))));
    let fixed = json!({"fixed_arguments": {"owner_id": "acme"}});
    let entry = json!({
        "spec_path": "api.json",
        "url": format!("{}/?key=k", mock.origin()),
        "curate": {"form": fixed, "parts": fixed},
    });
    let yard = launch().file("api.json", document()).config(patient(one_server(entry))).serve().await;
    let client = yard.client(Door::LEGACY).await;
    for tool in ["up-form", "up-parts"] {
        for (arguments, why) in [
            (json!({"page": {"sudo": "root"}}), "`page` cannot be"),
            (json!({"page": [1, 2]}), "`page` cannot be"),
            (json!({"tags": {"sudo": "root"}}), "`tags` cannot be"),
            (json!({"theme": {"session": "other"}}), "`theme` cannot be"),
            (json!({"filter": {"[owner_id]": "other"}}), "cannot set `[owner_id]`"),
            (json!({"filter": {"owner.id": "other"}}), "cannot set `owner.id`"),
            (json!({"filter": {"tags": "a"}}), "cannot set `tags`"),
            (json!({"filter": {"title": "a"}}), "cannot set `title`"),
            (json!({"body": {"owner_id": "other"}}), "cannot set `owner_id`"),
            (json!({"body": {"key": "other"}}), "cannot set `key`"),
            (json!({"body": {"_method": "DELETE"}}), "cannot set `_method`"),
            (json!({"body": {"more": {"_method": "DELETE"}}}), "cannot set `_method`"),
            (json!({"body": {"more": {"title": "b"}}}), "cannot set `title`"),
        ] {
            assert_contains(client.call(tool, arguments).await.failure(), why);
        }
    }
    for (arguments, why) in [
        (json!({"id": "1", "body": {"_method": "DELETE"}}), "cannot set `_method`"),
        (json!({"id": ["1"]}), "`id` cannot be"),
    ] {
        assert_contains(client.call("up-json", arguments).await.failure(), why);
    }
    assert!(mock.received().is_empty());

    for path in ["form", "parts"] {
        let body = json!({"title": "a", "page": 3, "more": {"b": 1}, "unnamed": "c"});
        let arguments = json!({"page": "2", "tags": ["x"], "filter": {"size": 1}, "body": body});
        client.call(&format!("up-{path}"), arguments).await.text();
        let expected = format!("/{path}?key=k&owner_id=acme&page=2&tags%5B%5D=x&size=1");
        assert_eq!(mock.received().pop().unwrap().path, expected);
    }
}

#[test]
fn a_document_of_too_many_values_is_refused_before_it_is_built() {
    let text = format!(r#"{{"x-padding":[{}0],{}"#, "0,".repeat(4_000_000), &document().to_string()[1..]);
    assert_contains(Api::parse(text.as_bytes()).unwrap_err(), "values");
}

/// Each of the paths has the one long name looked at again, which would take hours in all.
#[test]
#[ignore = "takes 20 s"]
fn reading_a_document_comes_to_an_end() {
    let mut document = json!({"openapi": "3.1.0", "item": {"get": {"operationId": "a".repeat(16 << 20)}}});
    document["paths"] = (0..100_000).map(|at| (format!("/{at}"), json!({"$ref": "#/item"}))).collect();
    assert_contains(Api::parse(document.to_string().as_bytes()).unwrap_err(), "take more than");
}
