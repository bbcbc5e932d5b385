//! The style sheet, the script and the icon, which are part of the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use bytes::Bytes;
use http::Method;
use http::header::{self, HeaderValue};

use crate::reply::Response;
use crate::routes::Routes;

const STYLES: &str = concat!(
    include_str!("../assets/base.css"),
    include_str!("../assets/parts.css"),
    include_str!("../assets/pages.css")
);

/// Name, type and contents.
const FILES: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", STYLES),
    ("console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// Changes with the files. Pages put it in their links, so browsers may keep the files for good.
pub(crate) fn version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        FILES.hash(&mut hasher);
        format!("{:08x}", hasher.finish() as u32)
    });
    &VERSION
}

pub(crate) fn register(routes: &mut Routes) {
    for (name, kind, contents) in FILES {
        routes.open(Method::GET, name, move |_, request| async move {
            // While replicas are upgraded, another's page may ask this one for a file that it does not have.
            let keep =
                if request.query.text("v") == version() { "max-age=31536000, immutable" } else { "no-cache" };
            let mut response = Response::new(Bytes::from_static(contents.as_bytes()));
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
            response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static(keep));
            Ok(response)
        });
    }
}
