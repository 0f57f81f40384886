//! Gives a pool its record, from the state file or from etcd.

use std::sync::Arc;

use ringway_reshard::{Error, Etcd, Listing, Presence, Record, Registry, Result, StateFile};

use super::membership::{Keeper, Membership};
use super::worker::Commands;
use crate::routing::Pool;
use crate::{EtcdSettings, Keeping, Listen, Settings};

pub(crate) enum Records {
    File(Arc<StateFile>),
    Etcd { settings: EtcdSettings, address: String },
}

impl Records {
    /// `admin` is as it was bound.
    pub(crate) fn open(settings: &Settings, admin: Option<&Listen>) -> Result<Option<Self>> {
        Ok(match &settings.keeping {
            None => None,
            Some(Keeping::File(path)) => {
                let file = StateFile::open(path)?;
                let (stored, served) =
                    (file.pools(), || settings.pools.iter().map(|pool| &pool.name));
                let unserved = stored.iter().find(|name| served().all(|it| it != *name));
                if let Some((unserved, new)) =
                    unserved.zip(served().find(|name| !stored.contains(name)))
                {
                    return Err(Error::Invalid(format!(
                        "{} has a record for the pool {unserved:?} and none for {new:?}; keep the pool's name, or give another pool its own file",
                        path.display()
                    )));
                }
                Some(Self::File(file))
            }
            Some(Keeping::Etcd(settings)) => {
                let address =
                    settings.advertise.clone().or(admin.map(Listen::to_string)).unwrap_or_default();
                Some(Self::Etcd { settings: settings.clone(), address })
            }
        })
    }

    /// The pool must not be serving yet.
    pub(crate) fn join(&self, pool: &Arc<Pool>, workers: &[Commands]) -> Result<Arc<Membership>> {
        let (id, settings) =
            (ringway_backend::nonce()[..12].to_owned(), Arc::clone(&pool.view().settings));
        let topology = settings.placement.topology().to_string();
        // No record is made that could not be served.
        settings.place(&topology).map_err(Error::Invalid)?;
        let (keeper, record) = match self {
            Self::File(file) => {
                let state = file.join(&pool.name, &id, topology)?;
                let record = state.read()?.record;
                (Keeper::File(state), record)
            }
            Self::Etcd { settings: etcd_settings, address } => {
                let etcd = Etcd::new(&etcd_settings.access, &pool.name)?;
                let listing = Listing {
                    id: id.clone(),
                    address: address.clone(),
                    host: gethostname::gethostname().to_string_lossy().into_owned(),
                    lease_ms: etcd_settings.lease.as_millis() as u64,
                    is_live: true,
                };
                let fits = |record: &Record| {
                    settings.place(record.serving()).map(drop).map_err(Error::Invalid)
                };
                let (presence, record) = Presence::join(etcd, listing, &topology, fits)?;
                (Keeper::Etcd(presence), record)
            }
        };
        Membership::start(id, keeper, record, pool, workers)
    }
}
