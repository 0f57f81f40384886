//! The live page. It holds no data: its script asks for the overview.

use hyper::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use hyper::{Response, StatusCode};

pub(super) fn shell() -> Response<String> {
    let nonce = ringway_backend::nonce();
    let page = format!(
        include_str!("page.html"),
        nonce = nonce,
        style = include_str!("page.css"),
        script = concat!(include_str!("draw.js"), include_str!("poll.js")),
    );
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let mut response = super::response(StatusCode::OK, "text/html; charset=utf-8", page);
    for (name, value) in [(CONTENT_SECURITY_POLICY, &*policy), (REFERRER_POLICY, "no-referrer")] {
        response.headers_mut().insert(name, value.try_into().expect("it is ASCII"));
    }
    response
}
