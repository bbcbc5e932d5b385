//! The console, as a browser without scripts finds it. Chromium's own part is in `cargo xtask test-full`.

mod every_route;
mod forms;
mod pins;
mod reports;
mod sessions;

use toolyard_policy::KeyHash;
use toolyard_testkit::{Http, HttpResponse, MASTER_KEY, Mock, Transport, Value, Yard, eventually, json};

use crate::support::{assert_contains, assert_lacks, launch, serve};

type Fields<'a> = &'a [(&'a str, &'a str)];

/// Somebody who has signed in.
#[derive(Clone)]
pub(crate) struct Browser {
    url: String,
    cookie: String,
    csrf: String,
}

fn form(url: String, fields: Fields<'_>) -> Http {
    Http::new("POST", url).header("content-type", "application/x-www-form-urlencoded").body(encoded(fields))
}

fn encoded(fields: Fields<'_>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

fn sign_in_form(yard: &Yard, key: &str) -> Http {
    form(yard.url("/ui/sign-in"), &[("key", key)])
}

impl Browser {
    pub(crate) async fn sign_in(yard: &Yard, key: &str) -> Browser {
        let blank = Browser { url: yard.url("/ui/"), cookie: String::new(), csrf: String::new() };
        blank.taking(sign_in_form(yard, key).send().await).await
    }

    /// With the session that `response` sets.
    async fn taking(&self, response: HttpResponse) -> Browser {
        let cookie = response.expect(303).header("set-cookie").unwrap().split(';').next().unwrap().to_owned();
        let browser = Browser { cookie, ..self.clone() };
        let csrf = between(&browser.get("explain").await.body, r#"name="csrf" value=""#, "\"");
        Browser { csrf, ..browser }
    }

    pub(crate) fn at(&self, yard: &Yard) -> Browser {
        Browser { url: yard.url("/ui/"), ..self.clone() }
    }

    async fn get(&self, link: &str) -> HttpResponse {
        Http::get(format!("{}{link}", self.url)).header("cookie", &self.cookie).send().await
    }

    pub(crate) async fn read(&self, link: &str) -> String {
        self.get(link).await.expect(200).body
    }

    fn form(&self, name: &str, fields: Fields<'_>) -> Http {
        let fields = [fields, &[("csrf", self.csrf.as_str())]].concat();
        form(format!("{}{name}", self.url), &fields).header("cookie", &self.cookie)
    }

    pub(crate) async fn post(&self, name: &str, fields: Fields<'_>) -> HttpResponse {
        self.form(name, fields).send().await
    }

    async fn is_signed_in(&self) -> bool {
        !asks_to_sign_in(&self.get("servers").await)
    }
}

fn asks_to_sign_in(response: &HttpResponse) -> bool {
    response.status == 303 && response.header("location").is_some_and(|to| to.starts_with("sign-in"))
}

#[track_caller]
fn between(text: &str, before: &str, after: &str) -> String {
    let found = text.split_once(before).and_then(|(_, rest)| rest.split_once(after));
    found.unwrap_or_else(|| panic!("expected {before:?} in {text}")).0.to_owned()
}

fn hash(key: &str) -> String {
    KeyHash::of(key).to_string()
}

/// A request to the API that must succeed.
async fn made(yard: &Yard, key: &str, path: &str, body: Value) -> Value {
    let response = yard.http("POST", path).key(key).json(body).send().await;
    assert!(response.status < 300, "{path}: {response:?}");
    response.json()
}

/// The secret of a new key in the default tenant.
async fn key(yard: &Yard, fields: Value) -> String {
    made(yard, MASTER_KEY, "/key/generate", fields).await["key"].as_str().unwrap().to_owned()
}
