use std::num::{NonZeroU32, NonZeroU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use ringway_store::{Error, OnConflict, Options};

use crate::errors::{invalid, of_store};
use crate::group::Grouping;
use crate::keys::{Keys, bytes_of};
use crate::lock;
use crate::node::node_of;
use crate::topology::{Topology, topology_of};

/// The calls behind `ringway.Store`.
#[pyclass(frozen, module = "ringway._native")]
pub struct Store {
    /// Only ever locked under the GIL, so never while another thread forks.
    opened: Mutex<Opened>,
    options: Options,
    is_in_memory: bool,
}

#[derive(Clone)]
struct Opened {
    store: Arc<ringway_store::Store>,
    process: u32,
    /// For a child process, which cannot rely on the locks of the store that it inherits.
    topology: ringway::Topology,
}

#[pymethods]
impl Store {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are the keywords of `ringway.Store`")]
    fn new(
        nodes: &Bound<'_, PyAny>,
        in_memory: bool,
        timeout: f64,
        rate: Option<NonZeroU32>,
        byte_rate: Option<NonZeroU64>,
        on_conflict: &str,
        allow_big_keys: bool,
        allow_blocked_clients: bool,
        cache: bool,
    ) -> PyResult<Self> {
        let on_conflict = match on_conflict {
            "stop" => OnConflict::Stop,
            "keep-source" => OnConflict::KeepSource,
            "keep-destination" => OnConflict::KeepDestination,
            _ => return Err(invalid("on_conflict is 'stop', 'keep-source' or 'keep-destination'")),
        };
        let options = Options::default()
            .in_memory(in_memory)
            .timeout(duration("timeout", timeout)?)
            .rate(rate)
            .byte_rate(byte_rate)
            .on_conflict(on_conflict)
            .allow_big_keys(allow_big_keys)
            .allow_blocked_clients(allow_blocked_clients)
            .cache(cache);
        let topology = topology_of(Some(nodes), None, Grouping::default(), None)?;
        let is_in_memory = in_memory || topology.option("protocol").is_none();
        Ok(Self {
            opened: Mutex::new(open(nodes.py(), topology, &options)?),
            options,
            is_in_memory,
        })
    }

    fn topology(&self) -> Topology {
        lock(&self.opened).topology.clone().into()
    }

    fn get_many(&self, keys: &Bound<'_, PyAny>) -> PyResult<Vec<Option<Vec<u8>>>> {
        let (py, keys) = (keys.py(), Keys::of(keys)?);
        self.call(py, |store| store.get_many(keys.iter()))
    }

    fn set_many(&self, pairs: &Bound<'_, PyAny>, ttl: Option<f64>) -> PyResult<()> {
        let ttl = ttl.map(|ttl| duration("ttl", ttl)).transpose()?;
        let copied = pairs.try_iter()?.map(|pair| {
            let [key, value]: [Bound<'_, PyAny>; 2] = pair?.extract()?;
            Ok((bytes_of(&key)?.into_owned(), bytes_of(&value)?.into_owned()))
        });
        let copied = copied.collect::<PyResult<Vec<_>>>()?;
        self.call(pairs.py(), |store| store.set_many(copied, ttl))
    }

    fn delete_many(&self, keys: &Bound<'_, PyAny>) -> PyResult<u64> {
        let (py, keys) = (keys.py(), Keys::of(keys)?);
        self.call(py, |store| store.delete_many(keys.iter()))
    }

    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let object = |key: Vec<u8>| match str::from_utf8(&key) {
            Ok(text) => PyString::new(py, text).into_any(),
            Err(_) => PyBytes::new(py, &key).into_any(),
        };
        Ok(self.call(py, ringway_store::Store::keys)?.into_iter().map(object).collect())
    }

    fn is_empty(&self, py: Python<'_>) -> PyResult<bool> {
        self.call(py, ringway_store::Store::is_empty)
    }

    fn add_node(&self, node: &Bound<'_, PyAny>) -> PyResult<u64> {
        let (py, node) = (node.py(), node_of(node)?);
        self.change(py, |store| store.add_node(node))
    }

    fn remove_node(&self, py: Python<'_>, name: &str) -> PyResult<u64> {
        self.change(py, |store| store.remove_node(name))
    }

    fn set_weight(&self, py: Python<'_>, name: &str, weight: f64) -> PyResult<u64> {
        self.change(py, |store| store.set_weight(name, weight))
    }

    fn set_groups(&self, groups: &Bound<'_, PyAny>, spread: &Bound<'_, PyAny>) -> PyResult<u64> {
        let (py, grouping) = (groups.py(), Grouping::of(Some(groups), Some(spread))?);
        self.change(py, |store| store.set_groups(grouping.groups, grouping.spread))
    }

    fn abandon(&self, py: Python<'_>, names: Vec<String>) -> PyResult<u64> {
        self.change(py, |store| store.abandon(names))
    }
}

impl Store {
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&ringway_store::Store) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let store = self.store(py)?;
        // A store in memory keeps the GIL, so that a child never inherits it in mid-call.
        let result = if self.is_in_memory { call(&store) } else { py.detach(|| call(&store)) };
        result.map_err(|error| of_store(py, &error))
    }

    fn change(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&ringway_store::Store) -> Result<u64, Error> + Send,
    ) -> PyResult<u64> {
        let moved = self.call(py, change);
        // Even a change that fails may have switched.
        let topology = self.store(py)?.topology();
        lock(&self.opened).topology = topology;
        moved
    }

    /// After a fork, opens the store again: two processes must not share a connection.
    fn store(&self, py: Python<'_>) -> PyResult<Arc<ringway_store::Store>> {
        let opened = lock(&self.opened).clone();
        if self.is_in_memory || opened.process == std::process::id() {
            return Ok(opened.store);
        }
        let fresh = open(py, opened.topology, &self.options)?;
        let mut opened = lock(&self.opened);
        if opened.process != fresh.process {
            *opened = fresh;
        }
        Ok(Arc::clone(&opened.store))
    }
}

fn open(py: Python<'_>, topology: ringway::Topology, options: &Options) -> PyResult<Opened> {
    let store = py.detach(|| ringway_store::Store::open_with(&topology, options));
    let store = Arc::new(store.map_err(|error| of_store(py, &error))?);
    Ok(Opened { store, process: std::process::id(), topology })
}

fn duration(name: &str, seconds: f64) -> PyResult<Duration> {
    const LONGEST: f64 = 100.0 * 365.0 * 24.0 * 60.0 * 60.0;
    Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|_| seconds > 0.0 && seconds <= LONGEST)
        .ok_or_else(|| {
            invalid(format!("{name} is {seconds:?}; give seconds, above 0 and within 100 years"))
        })
}
