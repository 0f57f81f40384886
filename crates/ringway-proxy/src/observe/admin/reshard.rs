//! The routes that `ringway reshard` calls.

use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, ORIGIN};
use ringway::Placement;
use ringway_backend::{Access, Server};
use ringway_reshard::{Error, Result, Verdict, routes};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::engine::uses_only_declared_keys;
use crate::io::membership::Membership;
use crate::io::probe::probe_members;
use crate::io::sentinels;
use crate::io::service::Service;
use crate::routing::{Pool, Stage, View};

/// Two topologies of the largest size, as JSON strings.
const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
struct Call {
    pool: Option<String>,
    member: Option<String>,
    body: Value,
}

/// An error's words follow the proxy's name.
pub(super) async fn answer(request: Request<Incoming>, service: &Service) -> Result<String> {
    let (head, body) = request.into_parts();
    // A web page can make a browser post to loopback, but not like this.
    if head.headers.contains_key(ORIGIN)
        || head.headers.get(CONTENT_TYPE).is_none_or(|it| it != "application/json")
    {
        return Err(malformed());
    }
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|_| malformed())?;
    let call: Call = serde_json::from_slice(&body.to_bytes()).map_err(|_| malformed())?;
    let pool = choose(service, call.pool.as_deref())?;
    let membership = service.membership(&pool).ok_or_else(|| {
        Error::Failed(match pool.view().settings.is_random {
            true => "gives no key an owner, under `distribution: random`, so there is nothing to move".into(),
            false => "has nowhere to record a move, so after a restart it would look for keys on their old nodes; start it with --state FILE or --etcd".into(),
        })
    })?;
    if call.member.is_some_and(|member| member != membership.id) {
        return Err(Error::Unreachable(
            "is not there; another proxy, or the same one restarted, now has its address".into(),
        ));
    }
    if head.uri.path() == routes::REACH {
        return reach(&pool, service, parse(call.body)?).await;
    }
    let answering = tokio::task::spawn_blocking(move || {
        blocking(&pool, &membership, head.uri.path(), call.body)
    });
    answering.await.map_err(|_| Error::Unreachable("is stopping".into()))?
}

fn blocking(pool: &Pool, membership: &Membership, route: &str, body: Value) -> Result<String> {
    let answer = match route {
        routes::READ => json!(membership.read()?),
        routes::SWAP => json!(membership.swap(parse(body)?)?),
        routes::REPORT => json!(membership.answer(&parse(body)?)?),
        routes::PROGRESS => json!(membership.note_progress(parse(body)?)),
        routes::PARTING => json!(judge(pool, parse(body)?)?),
        routes::STATUS => json!(membership.status()),
        _ => return Err(malformed()),
    };
    Ok(answer.to_string())
}

/// The proxy has its own credentials and its own way to the nodes, so the copier's check is not enough.
async fn reach(pool: &Arc<Pool>, service: &Service, topology: String) -> Result<String> {
    let view = pool.view();
    let placement = place(&view, &topology)?;
    let view = Arc::new(view.at_stage(&placement, Stage::default()));
    sentinels::follow(pool, &view, &service.workers);
    let mut faults = view.members.iter().zip(probe_members(&view).await);
    match faults.find_map(|(&node, health)| Some((&view.backends[node].name, health.fault?))) {
        Some((name, fault)) => {
            Err(Error::Failed(format!("cannot use node {name:?}, which {fault}")))
        }
        None => Ok(Value::Null.to_string()),
    }
}

fn judge(pool: &Pool, topology: String) -> Result<Verdict> {
    let view = pool.view();
    let placement = place(&view, &topology)?;
    // Without their sources, functions count as ones that may make up keys.
    if let Some(sources) = view.settings.is_redis().then(|| libraries(&view)).flatten() {
        pool.ties.read_libraries(sources, uses_only_declared_keys);
    }
    Ok(pool.ties.verdict(&view.settings.placement, &placement))
}

fn libraries(view: &View) -> Option<Vec<Vec<u8>>> {
    let access = Access { timeout: routes::REACH_TIME / 3, ..view.settings.access.clone() };
    let server = Server::new(view.backends[view.home()].primary().address.as_ref().ok()?, &access);
    let libraries = server.connect("ringway-functions").ok()?.scripting()?.libraries().ok()?;
    Some(libraries.into_iter().map(|library| library.source).collect())
}

fn place(view: &View, topology: &str) -> Result<Placement> {
    let placed = view.settings.place(topology);
    placed.map_err(|cause| Error::Invalid(format!("cannot serve that topology: {cause}")))
}

fn choose(service: &Service, wanted: Option<&str>) -> Result<Arc<Pool>> {
    let pools = service.pools();
    let chosen =
        pools.iter().find(|pool| wanted.map_or(pools.len() == 1, |name| name == pool.name));
    chosen.cloned().ok_or_else(|| Error::name_a_pool(pools.iter().map(|it| &*it.name)))
}

fn parse<T: DeserializeOwned>(body: Value) -> Result<T> {
    serde_json::from_value(body).map_err(|_| malformed())
}

fn malformed() -> Error {
    Error::Invalid(
        "does not understand the request; use `ringway reshard` of the same release".into(),
    )
}
