//! The admin port: health, status, metrics and the live page over HTTP.

mod live;
mod metrics;
mod nutcracker;
mod page;
mod reshard;
mod status;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::body::Incoming;
use hyper::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, HOST, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use nutcracker::describe_nutcracker_stats;
pub(crate) use nutcracker::serve_nutcracker_stats;
use ringway_reshard::Error;
use tokio::sync::Semaphore;

use self::live::Watches;
use super::overview;
use crate::io::listen::Listener;
use crate::io::service::Service;
use crate::lock;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;

pub(crate) async fn serve(listener: Listener, service: Arc<Service>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let watches = Arc::new(Watches::default());
    tokio::spawn(Arc::clone(&watches).keep_time(Arc::clone(&service)));
    loop {
        let Ok(stream) = listener.accept().await.into_stream(true) else { continue };
        let Ok(place) = Arc::clone(&places).try_acquire_owned() else { continue };
        let (service, watches) = (Arc::clone(&service), Arc::clone(&watches));
        tokio::spawn(async move {
            let handler = service_fn(|request| answer(request, &service, &watches));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES).half_close(true);
            http.serve_connection(TokioIo::new(stream), handler).await.ok();
            drop(place);
        });
    }
}

async fn answer(
    request: Request<Incoming>,
    service: &Service,
    watches: &Watches,
) -> Result<Response<String>, Infallible> {
    let is_get = matches!(*request.method(), Method::GET | Method::HEAD);
    Ok(match request.uri().path() {
        "/healthz" if service.is_draining.load(Relaxed) => {
            text(StatusCode::SERVICE_UNAVAILABLE, "draining")
        }
        "/healthz" => text(StatusCode::OK, "ok"),
        "/" if is_get => page::shell(),
        _ if !is_authorized(&request, service) => {
            let mut refusal =
                text(StatusCode::UNAUTHORIZED, "send the header Authorization: Bearer TOKEN");
            refusal
                .headers_mut()
                .insert(WWW_AUTHENTICATE, "Bearer".try_into().expect("it is ASCII"));
            refusal
        }
        "/status" if is_get => response(
            StatusCode::OK,
            "application/json",
            format!("{:#}\n", status::report(service).await),
        ),
        "/metrics" if is_get => {
            response(StatusCode::OK, prometheus::TEXT_FORMAT, metrics::report(service).await)
        }
        overview::ROUTE if is_get => give_overview(&request, service, watches).await,
        path if path.starts_with("/reshard/") && request.method() == Method::POST => {
            match reshard::answer(request, service).await {
                Ok(json) => response(StatusCode::OK, "application/json", json),
                Err(Error::Invalid(words)) => text(StatusCode::BAD_REQUEST, &words),
                Err(Error::Unreachable(words)) => text(StatusCode::SERVICE_UNAVAILABLE, &words),
                Err(error) => text(StatusCode::CONFLICT, &error.to_string()),
            }
        }
        "/" | "/status" | "/metrics" | overview::ROUTE => {
            text(StatusCode::METHOD_NOT_ALLOWED, "use GET")
        }
        _ => {
            text(StatusCode::NOT_FOUND, "no such page; there are /, /healthz, /status and /metrics")
        }
    })
}

async fn give_overview(
    request: &Request<Incoming>,
    service: &Service,
    watches: &Watches,
) -> Response<String> {
    let query = request.uri().query().unwrap_or_default();
    let wanted = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "pool");
    let pools = service.pools();
    let Some(pool) = pools.iter().find(|pool| wanted.as_ref().is_none_or(|it| it.1 == pool.name))
    else {
        return text(
            StatusCode::BAD_REQUEST,
            &Error::name_a_pool(pools.iter().map(|it| &*it.name)).to_string(),
        );
    };
    let may_see_keys = lock(&service.admin_token).is_some() || is_for_loopback(request);
    let answer = watches.answer(pool, service, may_see_keys).await;
    response(StatusCode::OK, "application/json", serde_json::json!(answer).to_string())
}

/// A forwarder can bring requests to loopback from anywhere, and so can a web page whose name has been
/// made to lead there.
fn is_for_loopback(request: &Request<Incoming>) -> bool {
    let is_forwarded =
        ["forwarded", "x-forwarded-for"].iter().any(|it| request.headers().contains_key(*it));
    let is_loopback = |host: Authority| {
        let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
        host.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
    };
    let host = request.headers().get(HOST);
    !is_forwarded && host.is_none_or(|host| host.as_bytes().try_into().is_ok_and(is_loopback))
}

fn is_authorized(request: &Request<Incoming>, service: &Service) -> bool {
    let given =
        request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "));
    lock(&service.admin_token)
        .as_ref()
        .is_none_or(|token| given.is_some_and(|it| token.matches(it.1)))
}

fn text(status: StatusCode, line: &str) -> Response<String> {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    let response =
        response.header(CACHE_CONTROL, "no-store").header(X_CONTENT_TYPE_OPTIONS, "nosniff");
    response.body(body).expect("the headers are valid")
}
