//! etcd's JSON gateway: several endpoints, TLS and a password.
//!
//! It writes 64-bit numbers as strings, and leaves out any field that is zero or false.

use std::io::{BufRead, BufReader};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ringway_backend::{Tls, lock};
use serde_json::{Value, json};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

use crate::{Error, Result};

const CALL_TIME: Duration = Duration::from_secs(2);
/// A watch is opened afresh this often, so that one whose peer has vanished does not last.
const WATCH_TIME: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 64 << 20;
/// gRPC's codes for what may pass: cancelled, deadline exceeded, and unavailable.
const PASSING: [u64; 3] = [1, 4, 14];
const UNAUTHENTICATED: u64 = 16;
/// A new token is stale at once if users or roles change meanwhile.
const TOKENS_PER_CALL: usize = 3;
const GATEWAY_IS_OFF: &str = "its JSON gateway is off, or this is not its client port; \
    restart it with `enable-grpc-gateway: true` in its --config-file, or with --enable-grpc-gateway";

/// It holds secrets, and so has no `Debug`.
#[derive(Clone)]
pub struct EtcdAccess {
    /// URLs, or `HOST:PORT`.
    pub endpoints: Vec<String>,
    pub user_and_password: Option<(String, String)>,
    pub tls: Tls,
}

pub(super) struct Gateway {
    agent: ureq::Agent,
    endpoints: Vec<String>,
    /// The one that answered last.
    preferred: AtomicUsize,
    user_and_password: Option<(String, String)>,
    /// `None` until it has logged in, and once that login is stale.
    login: Mutex<Option<Login>>,
}

#[derive(Clone, Default, PartialEq)]
struct Login {
    /// `None` without a user, or while etcd has passwords off.
    token: Option<String>,
}

impl Gateway {
    pub(super) fn new(access: &EtcdAccess) -> Result<Self> {
        let has_files = access.tls.roots.is_some() || access.tls.certificate_and_key.is_some();
        let url = |endpoint: &String| match endpoint.trim().trim_end_matches('/') {
            url if url.contains('@') => {
                Err("an etcd URL takes no password; use --etcd-user and --etcd-password-file")
            }
            url if url.starts_with("http://") && has_files => {
                Err("certificates are given, so etcd's URLs must start with https://")
            }
            url if url.starts_with("http://") || url.starts_with("https://") => Ok(url.to_owned()),
            url if url.contains("://") || url.is_empty() => {
                Err("an etcd URL starts with http:// or https://")
            }
            address => Ok(format!("http{}://{address}", if has_files { "s" } else { "" })),
        };
        let endpoints: Result<Vec<_>, _> = access.endpoints.iter().map(url).collect();
        let endpoints = endpoints.map_err(|cause| Error::Invalid(cause.into()))?;
        let mut config =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        if endpoints.iter().any(|url| url.starts_with("https")) {
            config = config.tls_config(tls_config(&access.tls)?);
        }
        Ok(Self {
            agent: config.timeout_connect(Some(CALL_TIME)).build().into(),
            endpoints,
            preferred: AtomicUsize::new(0),
            user_and_password: access.user_and_password.clone(),
            login: Mutex::default(),
        })
    }

    /// Changes when calls go on to another endpoint.
    pub(super) fn endpoint(&self) -> usize {
        self.preferred.load(Relaxed)
    }

    /// For a request that does no harm if it is sent twice.
    pub(super) fn call(&self, route: &str, body: &Value) -> Result<Value> {
        let mut outcome = self.call_once(route, body);
        for _ in 1..self.endpoints.len() {
            if let Err(Error::Unreachable(_)) = outcome {
                outcome = self.call_once(route, body);
            }
        }
        outcome
    }

    /// After a failure, the next call goes to the next endpoint.
    pub(super) fn call_once(&self, route: &str, body: &Value) -> Result<Value> {
        self.on_endpoint(|endpoint| {
            let mut cause = String::new();
            for _ in 0..TOKENS_PER_CALL {
                let login = self.log_in(endpoint)?;
                let answer = read(self.post(endpoint, route, body, &login, CALL_TIME)?)?;
                match Refusal::within(&answer) {
                    Some(refusal) if refusal.wants_login() && self.user_and_password.is_some() => {
                        // Another thread may have logged in again already.
                        lock(&self.login).take_if(|kept| *kept == login);
                        cause = format!("it refuses even a new token: {}", refusal.message);
                    }
                    _ => return checked(answer),
                }
            }
            Err(Error::Unreachable(cause))
        })
    }

    /// Gives `each` every message of a stream, until it returns `false` or the stream ends.
    ///
    /// A stale token just ends it. Any call renews the token, so make one before trying again.
    pub(super) fn stream(
        &self,
        route: &str,
        body: &Value,
        mut each: impl FnMut(&Value) -> bool,
    ) -> Result {
        let answer = self.on_endpoint(|endpoint| {
            self.post(endpoint, route, body, &self.log_in(endpoint)?, WATCH_TIME)
        })?;
        let reader = answer.into_with_config().limit(MAX_ANSWER_BYTES).reader();
        let lines = BufReader::new(reader).lines().map_while(Result::ok);
        lines
            .map_while(|line| serde_json::from_str::<Value>(&line).ok())
            .all(|message| each(&message["result"]));
        Ok(())
    }

    fn on_endpoint<T>(&self, call: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let at = self.preferred.load(Relaxed);
        call(&self.endpoints[at]).map_err(|error| match error {
            Error::Unreachable(cause) => {
                self.preferred
                    .compare_exchange(at, (at + 1) % self.endpoints.len(), Relaxed, Relaxed)
                    .ok();
                Error::Unreachable(format!(
                    "etcd at {} does not answer ({cause})",
                    self.endpoints[at]
                ))
            }
            error => error,
        })
    }

    fn log_in(&self, endpoint: &str) -> Result<Login> {
        let kept = lock(&self.login).clone();
        let (None, Some((name, password))) = (&kept, &self.user_and_password) else {
            return Ok(kept.unwrap_or_default());
        };
        let (body, nobody) = (json!({ "name": name, "password": password }), Login::default());
        let answer = read(self.post(endpoint, "auth/authenticate", &body, &nobody, CALL_TIME)?)?;
        // As etcd's own client does, so that passwords can be turned on and off under a running pool.
        let login = match Refusal::within(&answer) {
            Some(refusal) if refusal.message.contains("authentication is not enabled") => nobody,
            _ => Login { token: checked(answer)?["token"].as_str().map(str::to_owned) },
        };
        Ok(lock(&self.login).insert(login).clone())
    }

    fn post(
        &self,
        endpoint: &str,
        route: &str,
        body: &Value,
        login: &Login,
        time: Duration,
    ) -> Result<ureq::Body> {
        let mut request = self.agent.post(format!("{endpoint}/v3/{route}"));
        if let Some(token) = &login.token {
            request = request.header("Authorization", token);
        }
        let request = request.config().timeout_global(Some(time)).build();
        Ok(request.send(body.to_string()).map_err(unreachable)?.into_body())
    }
}

struct Refusal<'a> {
    code: u64,
    message: &'a str,
}

impl<'a> Refusal<'a> {
    fn within(answer: &'a Value) -> Option<Self> {
        // A stream wraps its error, and a keep-alive is a stream.
        let error = if answer["error"].is_object() { &answer["error"] } else { answer };
        let code = error["code"].as_u64().or(error["grpc_code"].as_u64())?;
        Some(Self { code, message: error["message"].as_str()? })
    }

    /// The token has expired, was revoked, is older than a change of users or roles, or is missing.
    /// Only the first two have a code of their own.
    fn wants_login(&self) -> bool {
        self.code == UNAUTHENTICATED || self.message.contains("auth store") || self.wants_user()
    }

    fn wants_user(&self) -> bool {
        self.message.contains("user name is empty")
    }
}

fn read(mut body: ureq::Body) -> Result<Value> {
    let bytes = body.with_config().limit(MAX_ANSWER_BYTES).read_to_vec().map_err(unreachable)?;
    let first =
        serde_json::Deserializer::from_slice(&bytes).into_iter().next().and_then(Result::ok);
    // Anything else would read as an empty record, or as a lease that has run out.
    let is_etcds = |answer: &Value| {
        answer["header"].is_object()
            || answer["result"].is_object()
            || Refusal::within(answer).is_some()
    };
    first.filter(is_etcds).ok_or_else(|| {
        let words = String::from_utf8_lossy(&bytes[..bytes.len().min(200)])
            .trim()
            .replace(char::is_control, " ");
        Error::Unreachable(match words.as_str() {
            "404 page not found" => GATEWAY_IS_OFF.into(),
            _ => format!("its answer is not etcd's JSON: {words}"),
        })
    })
}

fn checked(answer: Value) -> Result<Value> {
    let Some(refusal @ Refusal { code, message }) = Refusal::within(&answer) else {
        return Ok(answer);
    };
    Err(if PASSING.contains(&code) || message.contains("timed out") {
        Error::Unreachable(message.to_owned())
    } else if refusal.wants_user() {
        Error::failed("etcd needs a user; add --etcd-user and --etcd-password-file")
    } else {
        Error::Failed(format!("etcd refused: {message}"))
    })
}

fn unreachable(error: ureq::Error) -> Error {
    Error::Unreachable(error.to_string())
}

pub(super) fn number(value: &Value) -> i64 {
    value.as_str().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

fn tls_config(tls: &Tls) -> Result<TlsConfig> {
    let invalid = || Error::Invalid("one of etcd's TLS files is not valid PEM; check them".into());
    let certificates = |pem: &[u8]| {
        let found = ureq::tls::parse_pem(pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        Some(found.collect::<Vec<_>>()).filter(|chain| !chain.is_empty()).ok_or_else(invalid)
    };
    let roots = match &tls.roots {
        Some(pem) => certificates(pem)?,
        None => rustls_native_certs::load_native_certs()
            .certs
            .iter()
            .map(|it| Certificate::from_der(it).to_owned())
            .collect(),
    };
    let identity = |(chain, key): &(Vec<u8>, Vec<u8>)| {
        Result::<_>::Ok(ClientCert::new_with_certs(
            &certificates(chain)?,
            PrivateKey::from_pem(key).map_err(|_| invalid())?,
        ))
    };
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(ringway_backend::tls::provider())
        .root_certs(RootCerts::new_with_certs(&roots))
        .client_cert(tls.certificate_and_key.as_ref().map(identity).transpose()?)
        .build())
}
