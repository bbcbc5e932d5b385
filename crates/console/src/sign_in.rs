//! Signing in with a key, and out again.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use http::{Method, StatusCode, header};
use toolyard_auth::Throttle;
use toolyard_policy::{KeyHash, Subject};

use crate::provider::{self, Offer};
use crate::reply::{self, Outcome, Problem};
use crate::request::Request;
use crate::routes::Routes;
use crate::session::{Holder, Session};
use crate::show::{Prose, link};
use crate::visit::Visit;
use crate::{Console, layout};

pub(crate) struct Throttles {
    /// By network.
    failures: Throttle<IpAddr>,
    /// Each sign-out leaves a row in the store for hours.
    sign_ins: Throttle<Subject>,
}

impl Default for Throttles {
    fn default() -> Throttles {
        let within = Duration::from_mins(5);
        Throttles { failures: Throttle::new(10, within), sign_ins: Throttle::new(100, within) }
    }
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct Form<'a> {
    next: &'a str,
    error: Prose,
    provider: Option<Offer>,
}

pub(crate) fn register(routes: &mut Routes) {
    routes.open(Method::GET, "sign-in", async |console, request| {
        form(&console, &request, request.query.text("next"), None)
    });
    routes.open(Method::POST, "sign-in", by_key);
    routes.personal(Method::POST, "sign-out", sign_out);
}

/// Where to send somebody who is not signed in.
pub(crate) fn way_in(request: &Request) -> String {
    let next = Some(request.here()).filter(|here| request.method == Method::GET && here != "overview");
    link("sign-in", &[("next", &next.unwrap_or_default())])
}

pub(crate) fn form(console: &Console, request: &Request, next: &str, problem: Option<Problem>) -> Outcome {
    let (status, error) = problem.map_or((StatusCode::OK, String::new()), |it| (it.status, it.message));
    layout::bare(
        Some(request),
        status,
        "Sign in",
        &Form { next, error: Prose(error), provider: provider::offer(console, request, next) },
    )
}

async fn by_key(console: Arc<Console>, request: Request) -> Outcome {
    let holder = Holder::Key(KeyHash::of(request.form.text("key")));
    attempt(&console, &request, request.form.text("next"), std::future::ready(Ok(holder))).await
}

/// Signs in whoever `holder` finds, unless too many tries from this address have failed.
pub(crate) async fn attempt(
    console: &Console,
    request: &Request,
    next: &str,
    holder: impl Future<Output = Result<Holder, Problem>>,
) -> Outcome {
    let network = network_of(request.address);
    // Counted before the key is looked at, so that neither many tries at once nor the right one get past.
    if let Err(wait) = console.throttles.failures.take(&network, Instant::now()) {
        let seconds = wait.as_secs() + 1;
        let why = format!("Too many sign-ins from this address have failed. Try again in {seconds} seconds");
        let mut response =
            form(console, request, next, Some(Problem::new(StatusCode::TOO_MANY_REQUESTS, why)))?;
        response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        return Ok(response);
    }
    match holder.await.and_then(|holder| begin(console, request, holder, next)) {
        Ok(response) => {
            console.throttles.failures.give_back(&network);
            Ok(response)
        }
        Err(problem) => {
            tracing::warn!(address = %request.address, "a sign-in to the console failed: {}", problem.message);
            form(console, request, next, Some(problem))
        }
    }
}

/// Gives `holder` a session, and goes on to `next` if that is a link to one of our pages.
fn begin(console: &Console, request: &Request, holder: Holder, next: &str) -> Outcome {
    let session = Session::new(holder);
    let access = session.admit(console, request)?;
    console.throttles.sign_ins.take(&access.caller().subject, Instant::now()).map_err(|wait| {
        let why = format!("This key has signed in too often. Try again in {} seconds", wait.as_secs() + 1);
        Problem::new(StatusCode::TOO_MANY_REQUESTS, why)
    })?;
    console.admin.note_sign_in(&access);
    let page = next.split('?').next().unwrap_or_default();
    let is_ours = !page.is_empty() && page.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    let mut response = reply::redirect(if is_ours { next } else { "overview" });
    session.keep(console, request, &mut response);
    Ok(response)
}

async fn sign_out(visit: Arc<Visit>) -> Outcome {
    visit.admin().sign_out(&visit.access, &visit.session.id, visit.session.expires).await?;
    let mut response = reply::redirect("sign-in");
    Session::forget(&visit, &mut response);
    Ok(response)
}

/// One subscriber has a whole /64 of IPv6 addresses.
fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}
