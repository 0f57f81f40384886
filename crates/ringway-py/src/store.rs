use std::sync::{Arc, Mutex};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use ringway_store::{Error, Options, Reply};

use crate::errors::{invalid, of_store};
use crate::group::Grouping;
use crate::keys::{Keys, bytes_of};
use crate::lock;
use crate::moving::{duration, options_of};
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
    /// `None` once it is closed.
    store: Option<Arc<ringway_store::Store>>,
    process: u32,
    /// For a child process, which cannot rely on the locks of the store that it inherits.
    topology: ringway::Topology,
}

#[pymethods]
impl Store {
    #[new]
    fn new(
        nodes: &Bound<'_, PyAny>,
        in_memory: bool,
        settings: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let options = options_of(settings)?.in_memory(in_memory);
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

    fn increment(&self, key: &Bound<'_, PyAny>, amount: i64) -> PyResult<i64> {
        let (py, key) = (key.py(), bytes_of(key)?);
        self.call(py, |store| store.increment(key, amount))
    }

    fn set_if_absent(
        &self,
        key: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
        ttl: Option<f64>,
    ) -> PyResult<bool> {
        let (py, key, value) = (key.py(), bytes_of(key)?, bytes_of(value)?);
        let ttl = ttl.map(|ttl| duration("ttl", ttl)).transpose()?;
        self.call(py, |store| store.set_if_absent(key, value, ttl))
    }

    fn expire(&self, key: &Bound<'_, PyAny>, ttl: Option<f64>) -> PyResult<bool> {
        let (py, key, ttl) =
            (key.py(), bytes_of(key)?, ttl.map(|ttl| duration("ttl", ttl)).transpose()?);
        self.call(py, |store| store.expire(key, ttl))
    }

    fn command(&self, key: &Bound<'_, PyAny>, words: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let (py, key, words) = (key.py(), bytes_of(key)?, Keys::of(words)?);
        object_of(py, self.call(py, |store| store.command(key, words.iter()))?)
    }

    /// A call that is under way keeps its connections until it ends.
    fn close(&self) {
        lock(&self.opened).store = None;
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
        let (store, moved) = (self.store(py)?, self.call(py, change));
        // Even a change that fails may have switched.
        lock(&self.opened).topology = store.topology();
        moved
    }

    /// After a fork, opens the store again: two processes must not share a connection.
    fn store(&self, py: Python<'_>) -> PyResult<Arc<ringway_store::Store>> {
        let opened = lock(&self.opened).clone();
        let closed = || invalid("the store is closed; open another");
        let store = opened.store.ok_or_else(closed)?;
        if self.is_in_memory || opened.process == std::process::id() {
            return Ok(store);
        }
        let fresh = open(py, opened.topology, &self.options)?;
        let mut opened = lock(&self.opened);
        if opened.process != fresh.process && opened.store.is_some() {
            *opened = fresh;
        }
        opened.store.clone().ok_or_else(closed)
    }
}

fn object_of(py: Python<'_>, reply: Reply) -> PyResult<Py<PyAny>> {
    match reply {
        Reply::Integer(number) => number.into_py_any(py),
        Reply::Bytes(bytes) => PyBytes::new(py, &bytes).into_py_any(py),
        Reply::Array(replies) => {
            let objects = replies.into_iter().map(|reply| object_of(py, reply));
            PyList::new(py, objects.collect::<PyResult<Vec<_>>>()?)?.into_py_any(py)
        }
        _ => Ok(py.None()),
    }
}

fn open(py: Python<'_>, topology: ringway::Topology, options: &Options) -> PyResult<Opened> {
    let store = py.detach(|| ringway_store::Store::open_with(&topology, options));
    let store = Some(Arc::new(store.map_err(|error| of_store(py, &error))?));
    Ok(Opened { store, process: std::process::id(), topology })
}
