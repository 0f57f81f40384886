use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyString, PyType};

use crate::errors::invalid;
use crate::group::{Group, Grouping};
use crate::keys::{Keys, bytes_of};
use crate::topology::{self, Topology, topology_of};

/// A topology built for lookups. It never changes, so threads may share it.
///
/// It takes a `Topology`, or the same arguments as one. A key is `str` or `bytes`.
///
/// >>> placement = Placement(["cache-a", "cache-b", "cache-c"])
/// >>> placement.locate("user:42")
/// 'cache-b'
/// >>> placement.locate_many(["user:42", b"user:42"])
/// ['cache-b', 'cache-b']
#[pyclass(frozen, module = "ringway")]
pub struct Placement {
    pub placement: ringway::Placement,
    /// Made once, so that a lookup allocates nothing.
    names: Vec<Py<PyString>>,
}

#[pymethods]
impl Placement {
    #[new]
    #[pyo3(signature = (nodes=None, scheme=None, *, groups=None, spread=None, **options))]
    fn new(
        py: Python<'_>,
        nodes: Option<&Bound<'_, PyAny>>,
        scheme: Option<&str>,
        groups: Option<&Bound<'_, PyAny>>,
        spread: Option<&Bound<'_, PyAny>>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        Self::build(py, &topology_of(nodes, scheme, Grouping::of(groups, spread)?, options)?)
    }

    /// Reads a topology file.
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        Self::build(py, &topology::load(path)?)
    }

    /// A copy of the topology. Change it, and build another placement.
    #[getter]
    fn topology(&self) -> Topology {
        self.placement.topology().clone().into()
    }

    /// Returns the name of the key's owner, or `None` if there are no nodes or all are drained.
    fn locate(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<&Py<PyString>>> {
        Ok(self.placement.locate_index(bytes_of(key)?).and_then(|index| self.names.get(index)))
    }

    /// Returns each key's owner, in order. It releases the GIL while it hashes.
    fn locate_many<'py>(&self, keys: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        let (py, keys) = (keys.py(), Keys::of(keys)?);
        let owners = py.detach(|| self.placement.locate_many(keys.iter()));
        PyList::new(py, owners.into_iter().map(|owner| self.name_of(owner)))
    }

    /// Returns `count` distinct nodes, or all, in failover order: the owner first.
    #[pyo3(signature = (key, count=None))]
    fn replicas(&self, key: &Bound<'_, PyAny>, count: Option<i64>) -> PyResult<Vec<&Py<PyString>>> {
        let count = count.map_or(Ok(usize::MAX), usize::try_from);
        let count = count.map_err(|_| invalid("a count of replicas cannot be negative"))?;
        let replicas = self.placement.replicas(bytes_of(key)?).take(count);
        Ok(replicas.filter_map(|node| self.name_of(Some(node))).collect())
    }

    /// Returns the group that the key is in, or `None` if the key is spread.
    fn group(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<Group>> {
        Ok(self.placement.group(bytes_of(key)?).cloned().map(Group))
    }

    /// Returns the name of a group's node, or `None` if there is no such group or it has no owner.
    fn locate_group(&self, name: &str) -> Option<&Py<PyString>> {
        self.name_of(self.placement.locate_group(name))
    }

    /// Returns a spread key's slot under `redis-cluster`, `table` or `maglev`, and otherwise `None`.
    fn slot(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<u32>> {
        Ok(self.placement.slot(bytes_of(key)?))
    }

    /// Returns where a spread key lies on the ring or among the slots, from 0 to 2**64 - 1, or `None`.
    fn position(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<u64>> {
        Ok(self.placement.position(bytes_of(key)?))
    }

    /// Returns each node's share of the spread keys, from 0 to 1.
    fn shares<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let shares = py.detach(|| self.placement.shares());
        self.names.iter().zip(shares.iter().map(ringway::Share::share)).into_py_dict(py)
    }

    /// Describes what is allowed in this placement, but probably not meant.
    fn warnings(&self, py: Python<'_>) -> Vec<String> {
        py.detach(|| self.placement.warnings())
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.placement.topology() == other.placement.topology()
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, &self.placement.topology().fingerprint()).hash()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        topology::repr(py, "Placement", self.placement.topology())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Topology,)) {
        (py.get_type::<Self>(), (self.topology(),))
    }
}

impl Placement {
    fn build(py: Python<'_>, topology: &ringway::Topology) -> PyResult<Self> {
        let placement = py.detach(|| ringway::Placement::new(topology)).map_err(invalid)?;
        let names = topology.nodes().iter().map(|node| PyString::new(py, node.name()).unbind());
        Ok(Self { placement, names: names.collect() })
    }

    #[inline]
    fn name_of(&self, node: Option<&ringway::Node>) -> Option<&Py<PyString>> {
        self.names.get(self.placement.topology().nodes().element_offset(node?)?)
    }
}

type FlowFields = (String, String, f64);
type GroupFields = (String, Option<String>, Option<String>, bool);
type PlanFields = (f64, f64, bool, Option<u64>, Vec<FlowFields>, Vec<GroupFields>);

/// The calls behind `ringway.Plan`.
#[pyclass(frozen, module = "ringway._native")]
pub struct Plan(ringway::Plan);

#[pymethods]
impl Plan {
    /// Over `keys`, or else over all keys.
    #[new]
    fn new(
        py: Python<'_>,
        old: &Placement,
        new: &Placement,
        keys: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let (old, new, keys) = (&old.placement, &new.placement, keys.map(Keys::of).transpose()?);
        Ok(Self(py.detach(|| match &keys {
            Some(keys) => ringway::Plan::for_keys(old, new, keys.iter()),
            None => ringway::Plan::between(old, new),
        })))
    }

    fn fields(&self) -> PlanFields {
        let plan = &self.0;
        let flows =
            plan.flows().iter().map(|flow| (flow.from().into(), flow.to().into(), flow.share()));
        let groups = plan.groups().iter().map(|group| {
            let [from, to] = [group.from(), group.to()].map(|node| node.map(String::from));
            (group.name().into(), from, to, group.moves())
        });
        (
            plan.moved_share(),
            plan.minimum_share(),
            plan.is_exact(),
            plan.keys(),
            flows.collect(),
            groups.collect(),
        )
    }

    fn ranges(&self) -> Option<Vec<(u64, u64, &str, &str)>> {
        let ranges = self.0.ranges()?.map(|range| {
            let (first, last) = range.positions().into_inner();
            (first, last, range.from().name(), range.to().name())
        });
        Some(ranges.collect())
    }
}
