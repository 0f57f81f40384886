use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};

use crate::errors::invalid;
use crate::keys::bytes_of;
use crate::lock;
use crate::placement::Placement;

/// Sends work to a key's owner unless that node is too busy, and then down the failover order.
///
/// A node may carry up to `factor` times its share of the total load. Threads may share it.
///
/// >>> loads = BoundedLoads(Placement(["a", "b"]), 1.0)
/// >>> with loads.acquire("hot key") as first, loads.acquire("hot key") as second:
/// ...     sorted([first.node, second.node]), loads.loads()
/// (['a', 'b'], {'a': 1, 'b': 1})
#[pyclass(frozen, module = "ringway")]
pub struct BoundedLoads(ringway::BoundedLoads);

/// One unit of load on a node, until it is released or its `with` block ends.
#[pyclass(frozen, module = "ringway")]
pub struct LoadGuard {
    /// The node's name.
    #[pyo3(get)]
    node: String,
    guard: Mutex<Option<ringway::LoadGuard>>,
}

#[pymethods]
impl BoundedLoads {
    #[new]
    #[pyo3(signature = (placement, factor=1.25))]
    fn new(placement: &Placement, factor: f64) -> PyResult<Self> {
        ringway::BoundedLoads::new(placement.placement.clone(), factor).map(Self).map_err(invalid)
    }

    /// Puts one unit of load on a node. It raises `InvalidError` if the key has no owner.
    fn acquire(&self, key: &Bound<'_, PyAny>) -> PyResult<LoadGuard> {
        let guard = self.0.acquire(bytes_of(key)?);
        let guard =
            guard.ok_or_else(|| invalid("there is no node, or all are drained; add one"))?;
        Ok(LoadGuard { node: guard.node().name().into(), guard: Mutex::new(Some(guard)) })
    }

    /// Returns each node's present load.
    fn loads<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.loads().map(|(node, load)| (node.name(), load)).into_py_dict(py)
    }

    /// Returns the same loads over other nodes. A node of the same name shares its count with this one.
    fn with_placement(&self, placement: &Placement) -> Self {
        Self(self.0.with_placement(placement.placement.clone()))
    }
}

#[pymethods]
impl LoadGuard {
    /// Releases the unit. Doing so again does nothing.
    fn release(&self) {
        lock(&self.guard).take();
    }

    fn __enter__(guard: Py<Self>) -> Py<Self> {
        guard
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.release();
    }
}
