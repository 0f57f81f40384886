//! The base of `HashRing`. Its commonest call is here, since a Python frame would be a quarter of its time.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use std::sync::Mutex;

use crate::continuum::Continuum;
use crate::lock;

#[pyclass(frozen, subclass, module = "ringway._native")]
pub struct RingBase(Mutex<Option<Py<Continuum>>>);

#[pymethods]
impl RingBase {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self(Mutex::default())
    }

    /// Returns the node that owns `str(key)`. Like all lookups, it gives None on an empty ring.
    fn get_node(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<Py<PyAny>>> {
        let py = key.py();
        // The lock is not held meanwhile, since `str(key)` may run any code.
        let Some(continuum) = lock(&self.0).as_ref().map(|it| it.bind(py).clone()) else {
            return Ok(None);
        };
        Ok(continuum.get().owner(key)?.map(|node| node.clone_ref(py)))
    }

    fn _look_up_in(&self, continuum: Py<Continuum>) {
        let old = lock(&self.0).replace(continuum);
        drop(old);
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&*lock(&self.0))
    }

    fn __clear__(&self) {
        let old = lock(&self.0).take();
        drop(old);
    }
}
