use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};

use crate::errors::wrong_type;

/// One past the prefixes that a topology holds, so that it refuses an endless iterable.
const MOST_TAKEN: usize = 10_001;

/// Keys that stay on one node: those whose longest listed prefix is one of `prefixes`.
///
/// `""` takes every key that no other prefix does. The group is on `node`, or else where the
/// scheme puts the key `name`.
///
/// >>> Group("jobs", ["rq:", "celery"], node="cache-a")
/// Group('jobs', ['rq:', 'celery'], node='cache-a')
#[pyclass(frozen, eq, module = "ringway")]
#[derive(PartialEq)]
pub struct Group(pub ringway::Group);

#[pymethods]
impl Group {
    #[new]
    #[pyo3(signature = (name, prefixes, node=None))]
    fn new(name: &str, prefixes: &Bound<'_, PyAny>, node: Option<&str>) -> PyResult<Self> {
        let group = ringway::Group::new(name).with_prefixes(prefixes_of(prefixes)?);
        Ok(Self(node.into_iter().fold(group, ringway::Group::with_node)))
    }

    /// The name.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The prefixes, in the order given.
    #[getter]
    fn prefixes(&self) -> &[String] {
        self.0.prefixes()
    }

    /// The name of the node that the group is pinned to, if it is.
    #[getter]
    fn node(&self) -> Option<&str> {
        self.0.node()
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, self.name()).hash()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let name = PyString::new(py, self.name()).repr()?;
        let prefixes = self.prefixes().into_pyobject(py)?.repr()?;
        Ok(match self.node() {
            Some(node) => {
                format!("Group({name}, {prefixes}, node={})", PyString::new(py, node).repr()?)
            }
            None => format!("Group({name}, {prefixes})"),
        })
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyType>, Bound<'py, PyTuple>)> {
        Ok((py.get_type::<Self>(), (self.name(), self.prefixes(), self.node()).into_pyobject(py)?))
    }
}

/// The `groups` and `spread` arguments, either of which may be left out.
#[derive(Default)]
pub struct Grouping {
    pub groups: Vec<ringway::Group>,
    pub spread: Vec<String>,
}

impl Grouping {
    pub fn of(
        groups: Option<&Bound<'_, PyAny>>,
        spread: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        Ok(Self {
            groups: groups.map(groups_of).transpose()?.unwrap_or_default(),
            spread: spread.map(prefixes_of).transpose()?.unwrap_or_default(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.spread.is_empty()
    }
}

fn groups_of(object: &Bound<'_, PyAny>) -> PyResult<Vec<ringway::Group>> {
    let group = |item: PyResult<Bound<'_, PyAny>>| {
        let item = item?;
        let group = item.cast::<Group>().map_err(|_| wrong_type("a group is a Group", &item))?;
        Ok(group.get().0.clone())
    };
    object.try_iter()?.take(MOST_TAKEN).map(group).collect()
}

fn prefixes_of(object: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    // Each of its characters would pass for a prefix.
    if object.is_instance_of::<PyString>() {
        return Err(wrong_type("prefixes are a list of str", object));
    }
    let prefix = |item: PyResult<Bound<'_, PyAny>>| {
        let item = item?;
        let text = item.cast::<PyString>().map_err(|_| wrong_type("a prefix is a str", &item))?;
        Ok(text.to_str()?.to_owned())
    };
    object.try_iter()?.take(MOST_TAKEN).map(prefix).collect()
}
