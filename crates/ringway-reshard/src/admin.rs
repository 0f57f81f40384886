//! The command line's side of a proxy's admin port.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::http::Response;
use ureq::{Body, RequestBuilder};

use crate::{Error, Phase, Progress, Record, Result};

/// A full journal, in base64, with scripts.
const MAX_ANSWER_BYTES: u64 = 128 << 20;

/// Each takes a POST of `{pool, member, body}` in JSON. They are for Ringway's own use.
pub mod routes {
    pub const READ: &str = "/reshard/read";
    pub const SWAP: &str = "/reshard/swap";
    pub const REPORT: &str = "/reshard/report";
    pub const PROGRESS: &str = "/reshard/progress";
    pub const STATUS: &str = "/reshard/status";
    /// Checks that the proxy can reach the nodes of a topology.
    pub const REACH: &str = "/reshard/reach";
    /// Tests the keys that its clients use together against a topology.
    pub const PARTING: &str = "/reshard/parting";
    /// The proxy gives each node a second.
    pub const REACH_TIME: std::time::Duration = std::time::Duration::from_secs(3);
}

#[derive(Serialize, Deserialize)]
pub struct Swap {
    pub revision: u64,
    pub record: Record,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    pub revision: u64,
    pub is_settled: bool,
    pub epoch: u64,
    pub phase: Phase,
    pub fingerprint: String,
    /// As a running copier last told it, with its keys a second.
    pub progress: Option<(Progress, f64)>,
    /// The longest that a client has waited for a reply during the last move.
    #[serde(default)]
    pub worst_wait_ms: Option<f64>,
}

/// What a topology would do to the requests that one proxy has seen, a line for each kind.
#[derive(Default, Serialize, Deserialize)]
pub struct Verdict {
    /// They would fail, or miss their data.
    pub objections: Vec<String>,
    pub warnings: Vec<String>,
}

/// It holds a secret, and so has no `Debug`.
#[derive(Clone)]
pub struct AdminClient {
    agent: ureq::Agent,
    pool: Option<String>,
    token: Option<String>,
}

impl AdminClient {
    /// `pool` may be left out where the proxy has only one.
    pub fn new(pool: Option<String>, token: Option<String>) -> Self {
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        Self { agent: config.max_idle_connections(4096).build().into(), pool, token }
    }

    /// With `member`, only that run of the proxy answers. An error's words follow the proxy's name.
    pub fn call<T: DeserializeOwned>(
        &self,
        address: &str,
        member: Option<&str>,
        route: &str,
        body: &impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        let request = self.agent.post(format!("http://{address}{route}"));
        let request = self.prepare(request, timeout).content_type("application/json");
        let body =
            serde_json::json!({ "pool": self.pool, "member": member, "body": body }).to_string();
        Self::read(request.send(body))
    }

    /// For a route that takes a GET, with the pool in its query.
    pub fn get<T: DeserializeOwned>(
        &self,
        address: &str,
        route: &str,
        timeout: Duration,
    ) -> Result<T> {
        let request = self.agent.get(format!("http://{address}{route}"));
        let pool = self.pool.iter().map(|pool| ("pool", pool));
        Self::read(self.prepare(request, timeout).query_pairs(pool).call())
    }

    fn prepare<B>(&self, mut request: RequestBuilder<B>, timeout: Duration) -> RequestBuilder<B> {
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        request.config().timeout_global(Some(timeout)).build()
    }

    fn read<T: DeserializeOwned>(
        response: std::result::Result<Response<Body>, ureq::Error>,
    ) -> Result<T> {
        let unreachable = |error: ureq::Error| match error {
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => Error::Invalid(
                "cannot be asked; check its address and the token's characters".into(),
            ),
            error => Error::Unreachable(format!("does not answer on its admin port ({error})")),
        };
        let mut response = response.map_err(unreachable)?;
        let answer = response
            .body_mut()
            .with_config()
            .limit(MAX_ANSWER_BYTES)
            .read_to_vec()
            .map_err(unreachable)?;
        let words = || {
            String::from_utf8_lossy(&answer[..answer.len().min(1000)])
                .trim()
                .replace(char::is_control, " ")
        };
        match response.status().as_u16() {
            200 => serde_json::from_slice(&answer)
                .map_err(|_| Error::failed("does not answer as a Ringway proxy does")),
            400 => Err(Error::Invalid(words())),
            401 => Err(Error::failed(
                "needs its admin token; give it with --admin-token-file or --admin-token-env",
            )),
            409 => Err(Error::Failed(words())),
            503 => Err(Error::Unreachable(words())),
            status => Err(Error::Failed(format!(
                "answered HTTP {status}; is that the admin port of a Ringway proxy of this release?"
            ))),
        }
    }
}
