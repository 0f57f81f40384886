use pyo3::prelude::*;
use pyo3::types::{PyMapping, PyString, PyTuple, PyType};

use crate::errors::{invalid, wrong_type};

/// One server. Its name decides which keys it owns; without one, its address does.
///
/// >>> Node("cache-a", address="10.0.0.1:6379", weight=2)
/// Node('cache-a', address='10.0.0.1:6379', weight=2.0)
#[pyclass(frozen, eq, module = "ringway")]
#[derive(PartialEq)]
pub struct Node(pub ringway::Node);

#[pymethods]
impl Node {
    #[new]
    #[pyo3(signature = (name=None, address=None, weight=1.0, zone=None, slots=None, sentinel_name=None, id=None))]
    fn new(
        name: Option<&str>,
        address: Option<&str>,
        weight: f64,
        zone: Option<&str>,
        slots: Option<&str>,
        sentinel_name: Option<&str>,
        id: Option<u32>,
    ) -> PyResult<Self> {
        if sentinel_name.is_some() && (address.is_some() || name.is_none()) {
            return Err(invalid("a node with a sentinel_name needs a name, and takes no address"));
        }
        let node = name.map(ringway::Node::new).or(address.map(ringway::Node::unnamed));
        let node = node.ok_or_else(|| invalid("a node needs a name or an address"))?;
        let node = address.into_iter().fold(node, ringway::Node::with_address);
        let node = sentinel_name.into_iter().fold(node, ringway::Node::with_sentinel_name);
        let node = id.into_iter().fold(node, ringway::Node::with_id);
        let node = zone.into_iter().fold(node, ringway::Node::with_zone);
        Ok(Self(slots.into_iter().fold(node, ringway::Node::with_slots).with_weight(weight)))
    }

    /// The name, which for an unnamed node is its address.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Where the server listens.
    #[getter]
    fn address(&self) -> Option<&str> {
        self.0.address()
    }

    /// The name by which the topology's `sentinels` know the node, in place of an address.
    #[getter]
    fn sentinel_name(&self) -> Option<&str> {
        self.0.sentinel_name()
    }

    /// In steps of 0.001. Weight 0 drains the node.
    #[getter]
    fn weight(&self) -> f64 {
        self.0.weight()
    }

    /// Replicas take one node from each zone before any zone's second.
    #[getter]
    fn zone(&self) -> Option<&str> {
        self.0.zone()
    }

    /// The slots that the node holds under `redis-cluster`, such as `"0-5460"`.
    #[getter]
    fn slots(&self) -> Option<&str> {
        self.0.slots()
    }

    /// The server's `id` under `haproxy`, which decides its keys there.
    #[getter]
    fn id(&self) -> Option<u32> {
        self.0.id()
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, self.name()).hash()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let text = |key, text: Option<&str>| {
            text.map(|text| Ok(format!("{key}{}", PyString::new(py, text).repr()?)))
        };
        let parts = [
            text("", self.given_name()),
            text("address=", self.address()),
            (self.weight() != 1.0).then(|| Ok(format!("weight={:?}", self.weight()))),
            text("zone=", self.zone()),
            text("slots=", self.slots()),
            text("sentinel_name=", self.sentinel_name()),
            self.id().map(|id| Ok(format!("id={id}"))),
        ];
        Ok(format!(
            "Node({})",
            parts.into_iter().flatten().collect::<PyResult<Vec<_>>>()?.join(", ")
        ))
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyType>, Bound<'py, PyTuple>)> {
        let parts = (
            self.given_name(),
            self.address(),
            self.weight(),
            self.zone(),
            self.slots(),
            self.sentinel_name(),
            self.id(),
        );
        Ok((py.get_type::<Self>(), parts.into_pyobject(py)?))
    }
}

impl Node {
    fn given_name(&self) -> Option<&str> {
        self.0.is_named().then(|| self.name())
    }
}

/// Takes a name or a `Node`.
pub fn node_of(object: &Bound<'_, PyAny>) -> PyResult<ringway::Node> {
    if let Ok(node) = object.cast::<Node>() {
        Ok(node.get().0.clone())
    } else if let Ok(name) = object.cast::<PyString>() {
        Ok(ringway::Node::new(name.to_str()?))
    } else {
        Err(wrong_type("a node is a str or a Node", object))
    }
}

/// Takes an iterable of nodes, or a mapping from node to weight.
pub fn nodes_of(object: &Bound<'_, PyAny>) -> PyResult<Vec<ringway::Node>> {
    // One past what a topology holds, so that it refuses an endless iterable.
    const MOST_TAKEN: usize = 1 << 16;
    if object.is_instance_of::<PyString>() || object.hasattr("__fspath__")? {
        let rule = "load() reads a file; nodes are a list, or a dict from name to weight";
        return Err(wrong_type(rule, object));
    }
    let weights = object.cast::<PyMapping>().ok();
    let node = |item: PyResult<Bound<'_, PyAny>>| {
        let item = item?;
        let weight = weights.map(|weights| weights.get_item(&item)?.extract()).transpose()?;
        Ok(weight.into_iter().fold(node_of(&item)?, ringway::Node::with_weight))
    };
    object.try_iter()?.take(MOST_TAKEN).map(node).collect()
}
