//! The overview's route, and the watch over each pool that it answers from.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringway_reshard::{MemberStatus, Phase};
use tokio::time::MissedTickBehavior;

use crate::engine::command_names;
use crate::io::probe::{Health, probe_with_memory};
use crate::io::service::Service;
use crate::observe::hot_keys::Tally;
use crate::observe::keys;
use crate::observe::overview::{
    Answer, Command, Group, HotKey, LargeReply, Move, Node, Overview, Slow, ratio,
};
use crate::observe::recorder::CommandCounts;
use crate::observe::slow_log::SlowRequest;
use crate::observe::timeline::{Present, SECOND, Timeline};
use crate::routing::{Pool, View};
use crate::{VERSION, lock};

/// However many people are watching, the nodes are asked no more often.
const PROBE_EVERY: Duration = Duration::from_secs(3);
const SHOWN_GROUPS: usize = 100;
const SHOWN_PREFIXES: usize = 8;

/// By the pool's id.
#[derive(Default)]
pub(super) struct Watches(Mutex<BTreeMap<usize, Arc<Watch>>>);

struct Watch {
    timeline: Mutex<Timeline>,
    probed: tokio::sync::Mutex<Option<Arc<Probed>>>,
}

struct Probed {
    at: Instant,
    view: Arc<View>,
    /// For each of the view's members.
    health: Vec<Health>,
    /// For each of the topology's nodes.
    key_shares: Vec<f64>,
}

impl Watches {
    pub(super) async fn keep_time(self: Arc<Self>, service: Arc<Service>) {
        let mut seconds = tokio::time::interval_at(tokio::time::Instant::now() + SECOND, SECOND);
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            service.pools().iter().for_each(|pool| lock(&self.of(pool).timeline).end_second(pool));
        }
    }

    fn of(&self, pool: &Pool) -> Arc<Watch> {
        let new = || Arc::new(Watch { timeline: Timeline::new(pool).into(), probed: None.into() });
        Arc::clone(lock(&self.0).entry(pool.id).or_insert_with(new))
    }

    /// `may_see_keys` says whether the asker has shown a token, or is on loopback.
    pub(super) async fn answer(
        &self,
        pool: &Pool,
        service: &Service,
        may_see_keys: bool,
    ) -> Answer {
        let watch = self.of(pool);
        let probed = watch.probe(pool).await;
        let (view, membership) = (&probed.view, service.membership(pool));
        let (present, history) = {
            let timeline = lock(&watch.timeline);
            (timeline.present(pool), timeline.history.iter().cloned().collect())
        };
        let keys_hidden = match (view.settings.hides_keys, may_see_keys) {
            (true, _) => Some("the proxy runs with --hide-keys"),
            (_, false) => Some(
                "the admin port has no token, and shows keys only on loopback; give the proxy --admin-token-file",
            ),
            _ => None,
        };
        let mut overview = counts(pool, &probed, &present);
        overview.moving = membership.as_ref().and_then(|it| moving(it.status()));
        if keys_hidden.is_some() {
            (overview.hot_keys, overview.large_replies) = (Vec::new(), Vec::new());
            overview.slow.iter_mut().for_each(|it| it.key = None);
        }
        let latency = |&node: &usize| present.sampled.latency(&view.backends[node]).into();
        let mut answer = Answer {
            version: VERSION.into(),
            pools: service.pools().iter().map(|it| it.name.clone()).collect(),
            protocol: view.settings.protocol_name().into(),
            scheme: view.settings.placement.topology().scheme().name().into(),
            draining: service.is_draining.load(Relaxed),
            alarm: membership.and_then(|it| it.alarm()),
            unix_time: pool.unix_time_at(Instant::now()).as_secs_f64(),
            buffer_bytes: service.budget.used() as u64,
            buffer_limit_bytes: service.budget.limit() as u64,
            slow_ms: view.settings.slow_request.as_secs_f64() * 1e3,
            keys_hidden: keys_hidden.map(String::from),
            groups: groups(view),
            history,
            latency: view.members.iter().map(latency).collect(),
            sampled_per_second: present.sampled.rates()[0],
            overview,
        };
        answer.overview = Overview::sum(std::slice::from_ref(&answer));
        answer
    }
}

impl Watch {
    async fn probe(&self, pool: &Pool) -> Arc<Probed> {
        let mut last = self.probed.lock().await;
        let view = pool.view();
        let is_fresh =
            |it: &&Arc<Probed>| it.at.elapsed() < PROBE_EVERY && Arc::ptr_eq(&it.view, &view);
        if let Some(probed) = last.as_ref().filter(is_fresh) {
            return Arc::clone(probed);
        }
        let key_shares =
            match last.as_ref().filter(|it| Arc::ptr_eq(&it.view.settings, &view.settings)) {
                Some(probed) => probed.key_shares.clone(),
                None => view.settings.placement.shares().iter().map(|it| it.share()).collect(),
            };
        let health = probe_with_memory(&view).await;
        Arc::clone(last.insert(Arc::new(Probed { at: Instant::now(), view, health, key_shares })))
    }
}

/// All but what [`Overview::sum`] works out.
fn counts(
    pool: &Pool,
    Probed { view, health, key_shares, .. }: &Probed,
    present: &Present,
) -> Overview {
    let (names, Present { recent, sampled, .. }) = (command_names(pool), present);
    let [requests_per_second, errors_per_second] = recent.rates();
    let node = |(&place, health): (&usize, &Health)| Node {
        name: view.backends[place].name.clone(),
        healthy: health.fault.is_none(),
        error: health.fault.as_ref().map(ToString::to_string),
        ejected: view.is_ejected(place),
        requests_per_second: recent.latency(&view.backends[place]).iter().sum::<u64>() as f64
            / recent.seconds,
        key_share: key_shares[place],
        memory_bytes: health.memory.used,
        memory_limit_bytes: health.memory.limit,
        ..Node::default()
    };
    let command = |(name, counts): (&String, &CommandCounts)| Command {
        command: name.clone(),
        requests_per_second: counts.requests as f64 / recent.seconds,
        errors_per_second: counts.errors as f64 / recent.seconds,
        mean_ms: counts.micros as f64 / counts.requests as f64 / 1e3,
    };
    let words = |it: &Tally| {
        (keys::text(&it.key), it.node.name.clone(), names[usize::from(it.command.0)].clone())
    };
    let sampled_requests = sampled.rates()[0] * sampled.seconds;
    let hot_key = |tally: &Tally| {
        let (key, node, command) = words(tally);
        HotKey { key, node, command, share: ratio(tally.count as f64, sampled_requests) }
    };
    let large_reply = |tally: &Tally| {
        let (key, node, command) = words(tally);
        LargeReply { key, node, command, bytes: tally.count }
    };
    let slow = |(_, it): (u64, SlowRequest)| Slow {
        unix_time: it.ended.as_secs_f64(),
        command: names[usize::from(it.command.0)].clone(),
        key: it.key.as_deref().map(keys::text),
        node: it.node.name.clone(),
        ms: f64::from(it.micros) / 1e3,
        proxy_ms: f64::from(it.proxy_micros) / 1e3,
        node_ms: f64::from(it.micros - it.proxy_micros) / 1e3,
        queued: it.was_queued,
    };
    let slow_requests = lock(&pool.slow_log).entries();
    Overview {
        pool: pool.name.clone(),
        requests_per_second,
        errors_per_second,
        clients: pool.counters.clients.get(),
        blocked_clients: pool.counters.blocked_clients.get(),
        subscribers: pool.counters.subscribers.get(),
        nodes: view.members.iter().zip(health).map(node).collect(),
        commands: names
            .iter()
            .zip(&recent.commands)
            .filter(|it| it.1.requests > 0)
            .map(command)
            .collect(),
        hot_keys: present.hottest.iter().map(hot_key).collect(),
        large_replies: present.largest.iter().map(large_reply).collect(),
        slow: slow_requests.into_iter().map(slow).collect(),
        ..Overview::default()
    }
}

fn moving(MemberStatus { phase, progress, .. }: MemberStatus) -> Option<Move> {
    let told = progress.as_ref().map(|(told, _)| told);
    let work = told.map(|it| it.count().work());
    (phase != Phase::Idle).then(|| Move {
        phase,
        step: told.map(|it| it.step),
        done: work.and_then(|(done, all)| Some(ratio(done as f64, all? as f64).min(1.0))),
        seconds_left: progress.as_ref().and_then(|(told, rate)| told.seconds_left(*rate)),
        waiting_for: told.and_then(|it| it.waiting_for.clone()),
    })
}

fn groups(view: &View) -> Vec<Group> {
    let placement = &view.settings.placement;
    let group = |group: &ringway::Group| Group {
        name: group.name().into(),
        prefixes: group.prefixes().iter().take(SHOWN_PREFIXES).cloned().collect(),
        node: placement.locate_group(group.name()).map(|node| node.name().into()),
    };
    placement.topology().groups().iter().take(SHOWN_GROUPS).map(group).collect()
}
