//! A browser that keeps the console's cookies and follows its redirects.

use std::collections::BTreeMap;

use url::Url;

use super::*;

pub(super) struct Browser {
    /// Of the page that it is on.
    pub(super) url: Url,
    pub(super) cookies: BTreeMap<String, String>,
    page: String,
}

impl Browser {
    pub(super) fn new(yard: &Yard) -> Browser {
        Browser { url: yard.url("/ui/").parse().unwrap(), cookies: BTreeMap::new(), page: String::new() }
    }

    pub(super) async fn open(&mut self, link: &str) -> HttpResponse {
        self.url = self.url.join(link).unwrap();
        self.follow(Http::get(&self.url)).await
    }

    /// Sends a form of the page that it is on.
    pub(super) async fn submit(&mut self, action: &str, fields: &[(&str, &str)]) -> HttpResponse {
        let csrf = self.find(r#"name="csrf" value=""#).unwrap_or_default();
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        let body = form.extend_pairs(fields).append_pair("csrf", &csrf).finish();
        self.url = self.url.join(action).unwrap();
        let request =
            Http::new("POST", &self.url).header("content-type", "application/x-www-form-urlencoded");
        self.follow(request.body(body)).await
    }

    /// Stops at a redirect to another site.
    async fn follow(&mut self, mut request: Http) -> HttpResponse {
        loop {
            let cookies: Vec<_> =
                self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
            let response = request.header("cookie", cookies.join("; ")).send().await;
            for line in response.headers.get_all("set-cookie") {
                assert!(line.len() < 4096, "a browser would drop this cookie");
                let pair = line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
                self.cookies.insert(pair.0.to_owned(), pair.1.to_owned());
            }
            let next = response.header("location").map(|to| self.url.join(to).unwrap());
            let Some(next) = next.filter(|next| next.origin() == self.url.origin()) else {
                self.page = response.body.clone();
                return response;
            };
            (request, self.url) = (Http::get(&next), next);
        }
    }

    /// The rest of the attribute that starts with `before`.
    pub(super) fn find(&self, before: &str) -> Option<String> {
        Some(self.page.split_once(before)?.1.split_once('"')?.0.replace("&#38;", "&").replace("&amp;", "&"))
    }

    /// Takes the sign-in form's way to the provider, and gives the URL there.
    pub(super) async fn leave_for_provider(&mut self) -> String {
        let query = self.find(r#"href="sign-in-provider"#).expect("the form offers the provider");
        let left = self.open(&format!("sign-in-provider{query}")).await.expect(303);
        left.header("location").unwrap().to_owned()
    }

    /// Opens `link`, which asks for a sign-in, and signs in with these claims.
    pub(super) async fn sign_in(
        &mut self,
        link: &str,
        provider: &IdentityProvider,
        claims: Value,
    ) -> HttpResponse {
        self.open(link).await.expect(200);
        let back = provider.sign_in(&self.leave_for_provider().await, claims);
        self.open(&back).await
    }

    /// Going by a page that only admins may see. `None` if nobody is signed in.
    pub(super) async fn role(&mut self) -> Option<&'static str> {
        let page = self.open("approvals").await;
        let is_signed_in = !self.url.path().ends_with("sign-in");
        is_signed_in.then_some(if page.status == 200 { "admin" } else { "user" })
    }
}
