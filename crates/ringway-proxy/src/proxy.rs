//! The main thread: it starts the pools, and obeys signals.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringway_reshard::Record;
use rustix::process::Signal as Number;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;
use tracing::{error, info, warn};

use crate::config::reload;
use crate::engine::{Budget, Stop};
use crate::io::joining::Records;
use crate::io::listen::Listener;
use crate::io::membership::Membership;
use crate::io::service::{Service, raise_descriptor_limit};
use crate::io::worker::{self, Command};
use crate::io::{probe, sentinels};
use crate::observe::admin;
use crate::routing::{Pool, View};
use crate::{Listen, PoolSettings, Settings, lock};

/// After SIGTERM, how long each stage of draining may take.
const DRAIN_STAGE: Duration = Duration::from_secs(5);

/// A proxy that listens, and will answer once it is told to serve.
pub struct Proxy {
    service: Arc<Service>,
    /// By the pool's id.
    listeners: BTreeMap<usize, PoolListener>,
    pools_made: usize,
    admin: Option<Listener>,
    stats: Option<Listener>,
    records: Option<Records>,
    /// Pools whose file differs from their record, kept until there is a log to say so in.
    outranked: Vec<String>,
    signals: [Signal; 3],
    runtime: Option<Runtime>,
}

type Joined = (Arc<Pool>, Option<Arc<Membership>>);

struct PoolListener {
    /// As the settings give it.
    listen: Listen,
    listener: Arc<Listener>,
    accepting: JoinHandle<()>,
}

impl Proxy {
    pub fn start(settings: Settings, threads: NonZeroUsize) -> Result<Self, String> {
        let failed = |error| format!("cannot start {threads} threads: {error}; lower --threads");

        let descriptors = raise_descriptor_limit();
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let _inside = runtime.enter();
        // twemproxy takes these without ending, so scripts may send them.
        for ignored in [Number::TTIN, Number::TTOU, Number::USR1, Number::USR2] {
            drop(signal(SignalKind::from_raw(ignored.as_raw())));
        }
        let [terminate, interrupt, hangup] =
            [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
        let budget = Budget::new(settings.max_memory.bytes());
        let workers = (0..threads.get())
            .map(|_| worker::spawn(Arc::clone(&budget)))
            .collect::<Result<_, _>>();
        let mut proxy = Self {
            service: Arc::new(Service::new(workers.map_err(failed)?, budget, descriptors)),
            listeners: BTreeMap::new(),
            pools_made: 0,
            admin: settings.admin.as_ref().map(|admin| admin.listen.bind()).transpose()?,
            stats: settings.stats.as_ref().map(Listen::bind).transpose()?,
            signals: [
                terminate.map_err(failed)?,
                interrupt.map_err(failed)?,
                hangup.map_err(failed)?,
            ],
            records: None,
            outranked: Vec::new(),
            runtime: None,
        };
        let admin = proxy.admin.as_ref().map(Listener::bound);
        proxy.records = Records::open(&settings, admin).map_err(|error| error.to_string())?;
        proxy.apply(settings)?;
        proxy.runtime = Some(runtime);
        Ok(proxy)
    }

    /// Serves until SIGTERM or SIGINT, and calls `load` at each SIGHUP.
    pub fn serve(mut self, mut load: impl FnMut() -> Result<Settings, String>) {
        let runtime = self.runtime.take().expect("a started proxy has a runtime");
        runtime.block_on(async {
            self.announce();
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            tokio::spawn(crate::io::allocator::keep_trimming());
            loop {
                self.warn_of_outranked();
                let [terminate, interrupt, hangup] = &mut self.signals;
                tokio::select! {
                    _ = hangup.recv() => self.reload(load()),
                    _ = terminate.recv() => break,
                    _ = interrupt.recv() => break,
                }
            }
            self.drain().await;
            for membership in self.service.memberships() {
                // The admin port must go on answering, for the copier to take the journal.
                tokio::task::spawn_blocking(move || membership.leave()).await.ok();
            }
        });
        runtime.shutdown_background();
    }

    /// For one that will not serve after all, so that no move waits for it.
    pub fn withdraw(self) {
        self.service.memberships().iter().for_each(|it| it.leave());
    }

    fn announce(&mut self) {
        for pool in self.service.pools() {
            let settings = &pool.view().settings;
            let (listen, protocol) =
                (self.listeners[&pool.id].listener.bound(), settings.protocol_name());
            let fingerprint = settings.placement.topology().fingerprint();
            info!(pool = pool.name, protocol, fingerprint, "listening on {listen}");
            if !listen.is_local() && settings.client_password.is_none() {
                warn!(
                    pool = pool.name,
                    "anyone who can reach {listen} can use the pool; it has no password"
                );
            }
        }
        info!("buffers may take up to {} MiB", self.service.budget.limit() >> 20);
        if let Some(listener) = self.admin.take() {
            info!("the admin port is {}", listener.bound());
            tokio::spawn(admin::serve(listener, Arc::clone(&self.service)));
        }
        if let Some(listener) = self.stats.take() {
            info!("the stats port is {}", listener.bound());
            tokio::spawn(admin::serve_nutcracker_stats(listener, Arc::clone(&self.service)));
        }
    }

    fn warn_of_outranked(&mut self) {
        for pool in self.outranked.drain(..) {
            warn!(
                pool,
                "the file's topology differs from the pool's record, so the proxy uses the \
                 record; put the record's nodes in the file (`ringway reshard --status --write \
                 FILE` saves them as TOML), or change the record with `ringway reshard`"
            );
        }
    }

    fn reload(&mut self, settings: Result<Settings, String>) {
        match settings.and_then(|settings| self.apply(settings)) {
            Ok(()) => {
                self.service.reloads.add(1);
                info!("reloaded the settings");
            }
            Err(cause) => {
                self.service.refused_reloads.add(1);
                error!("not reloaded, so the old settings stay in force: {cause}");
            }
        }
    }

    /// Takes all of the settings, or none.
    fn apply(&mut self, settings: Settings) -> Result<(), String> {
        let pools = self.service.pools();
        if let Some(gone) =
            pools.iter().find(|pool| settings.pools.iter().all(|it| it.name != pool.name))
        {
            return Err(format!(
                "pool {:?} is gone; restart the proxy to remove a pool",
                gone.name
            ));
        }
        let prepared = settings.pools.into_iter().map(|settings| {
            let pool = pools.iter().find(|pool| pool.name == settings.name);
            self.prepare(pool.map(Arc::as_ref), settings).map(|prepared| (pool, prepared))
        });
        let prepared = prepared.collect::<Result<Vec<_>, _>>()?;
        let new = prepared.iter().filter(|(pool, _)| pool.is_none());
        let mut joined = self.join(new.map(|(_, (view, _))| view))?.into_iter();
        for (pool, (view, listener)) in prepared {
            let (listen, written) =
                (view.settings.listen.clone(), view.settings.placement.topology().clone());
            let pool = match pool {
                Some(pool) => {
                    pool.update(|current| Some(current.reloaded(view)));
                    Arc::clone(pool)
                }
                None => {
                    let (pool, membership) = joined.next().expect("each new pool has joined");
                    self.service.add_pool(Arc::clone(&pool), membership);
                    tokio::spawn(probe::keep_probing_ejected(
                        Arc::clone(&pool),
                        Arc::clone(&self.service),
                    ));
                    pool
                }
            };
            sentinels::follow(&pool, &pool.view(), &self.service.workers);
            tokio::spawn(probe::warn_of_unfit_nodes(Arc::clone(&pool)));
            if !Record::are_alike(&written, pool.view().settings.placement.topology()) {
                self.outranked.push(pool.name.clone());
            }
            self.service.tell_workers(|| Command::Refresh(Arc::clone(&pool)));
            let Some(listener) = listener.map(Arc::new) else {
                if !self.listeners[&pool.id].listen.is_bound_like(&listen) {
                    warn!(
                        pool = pool.name,
                        "the socket's mode, backlog and reuseport stay as they were until a restart"
                    );
                }
                continue;
            };
            let id = pool.id;
            let accepting =
                tokio::spawn(Arc::clone(&self.service).accept(Arc::clone(&listener), pool));
            self.listeners.insert(id, PoolListener { listen, listener, accepting });
        }
        *lock(&self.service.admin_token) = settings.admin.and_then(|admin| admin.token);
        self.service.budget_descriptors();
        Ok(())
    }

    /// Makes new pools, each with its record. If one cannot have that, the others leave theirs.
    fn join<'a>(&mut self, views: impl Iterator<Item = &'a View>) -> Result<Vec<Joined>, String> {
        let mut joined = Vec::<Joined>::new();
        for view in views {
            self.pools_made += 1;
            let pool = Arc::new(Pool::new(self.pools_made, view.clone()));
            let records = self.records.as_ref().filter(|_| !view.settings.is_random);
            match records.map(|it| it.join(&pool, &self.service.workers)).transpose() {
                Ok(membership) => joined.push((pool, membership)),
                Err(error) => {
                    for (pool, membership) in joined {
                        membership.inspect(|it| it.leave());
                        self.service.tell_workers(|| Command::Forget(Arc::clone(&pool)));
                    }
                    return Err(format!("pool {:?}: {error}", pool.name));
                }
            }
        }
        Ok(joined)
    }

    /// Does whatever can fail, and changes nothing.
    fn prepare(
        &self,
        pool: Option<&Pool>,
        settings: PoolSettings,
    ) -> Result<(View, Option<Listener>), String> {
        let before = pool.map(Pool::view);
        if let Some(before) = &before {
            reload::check(&before.settings, &settings, before.has_record()).map_err(|cause| {
                format!(
                    "pool {:?}: {cause}, and a reload must leave keys where they are",
                    settings.name
                )
            })?;
        }
        let keeps_listener = |pool: &Pool| {
            self.listeners[&pool.id].listen.to_string() == settings.listen.to_string()
        };
        let listener =
            (!pool.is_some_and(keeps_listener)).then(|| settings.listen.bind()).transpose()?;
        Ok((View::new(settings)?, listener))
    }

    async fn drain(&mut self) {
        info!("draining");
        self.service.is_draining.store(true, Relaxed);
        self.listeners.clear();
        for stage in [Stop::WhenIdle, Stop::Now] {
            self.service.tell_workers(|| Command::Stop(stage));
            let deadline = Instant::now() + DRAIN_STAGE;
            while Instant::now() < deadline {
                tokio::time::sleep(Duration::from_millis(5)).await;
                if self.service.clients() == 0 {
                    return info!("drained");
                }
            }
        }
        warn!("stopping with {} clients still waiting for replies", self.service.clients());
    }
}

impl Drop for PoolListener {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}
