use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Mutex;

use encoding_rs_io::DecodeReaderBytesBuilder;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString};

use crate::errors::{invalid, wrong_type};
use crate::group::{Group, Grouping};
use crate::lock;
use crate::node::{Node, node_of, nodes_of};

const MAX_FILE_BYTES: usize = 16 << 20;
const ITEMS_IN_A_REPR: usize = 8;

/// A scheme, its options, its nodes and its groups: a topology file, which `str()` gives.
///
/// `nodes` are names, `Node`s, or a dict from name to weight. Options have the keys that they
/// have in the file. A change that fails leaves the topology as it was.
///
/// >>> topology = Topology(["a", "b"], scheme="ring", points=160)
/// >>> topology.add_node(Node("c", weight=2))
/// >>> topology
/// Topology([Node('a'), Node('b'), Node('c', weight=2.0)], scheme='ring', points='160')
#[pyclass(frozen, module = "ringway")]
pub struct Topology(Mutex<ringway::Topology>);

#[pymethods]
impl Topology {
    #[new]
    #[pyo3(signature = (nodes=None, scheme=None, *, groups=None, spread=None, **options))]
    fn new(
        nodes: Option<&Bound<'_, PyAny>>,
        scheme: Option<&str>,
        groups: Option<&Bound<'_, PyAny>>,
        spread: Option<&Bound<'_, PyAny>>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        topology_of(nodes, scheme, Grouping::of(groups, spread)?, options).map(Self::from)
    }

    /// Reads a topology from TOML text.
    #[staticmethod]
    fn parse(text: &str) -> PyResult<Self> {
        text.parse::<ringway::Topology>().map(Self::from).map_err(invalid)
    }

    /// Reads a topology file.
    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        load(path).map(Self::from)
    }

    /// The scheme's name.
    #[getter]
    fn scheme(&self) -> &'static str {
        self.snapshot().scheme().name()
    }

    /// Every option that has a value, defaults included.
    #[getter]
    fn options<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        pyo3::types::IntoPyDict::into_py_dict(self.snapshot().options(), py)
    }

    /// The nodes, in the order given.
    #[getter]
    fn nodes(&self) -> Vec<Node> {
        self.snapshot().nodes().iter().cloned().map(Node).collect()
    }

    /// Returns the node of this name, or `None`.
    fn node(&self, name: &str) -> Option<Node> {
        self.snapshot().node(name).cloned().map(Node)
    }

    /// The groups, in the order given.
    #[getter]
    fn groups(&self) -> Vec<Group> {
        self.snapshot().groups().iter().cloned().map(Group).collect()
    }

    /// The prefixes whose keys are placed one by one, although a group has a shorter prefix.
    #[getter]
    fn spread(&self) -> Vec<String> {
        self.snapshot().spread().to_vec()
    }

    /// Replaces the groups and the spread prefixes in one change.
    fn set_groups(&self, groups: &Bound<'_, PyAny>, spread: &Bound<'_, PyAny>) -> PyResult<()> {
        let Grouping { groups, spread } = Grouping::of(Some(groups), Some(spread))?;
        lock(&self.0).set_groups(groups, spread).map_err(invalid)
    }

    /// Adds a node after the others.
    fn add_node(&self, node: &Bound<'_, PyAny>) -> PyResult<()> {
        let node = node_of(node)?;
        lock(&self.0).add_node(node).map_err(invalid)
    }

    /// Removes the node of this name, and returns it.
    fn remove_node(&self, name: &str) -> PyResult<Node> {
        lock(&self.0).remove_node(name).map(Node).map_err(invalid)
    }

    /// Changes a node's weight. Weight 0 drains it.
    fn set_weight(&self, name: &str, weight: f64) -> PyResult<()> {
        lock(&self.0).set_weight(name, weight).map_err(invalid)
    }

    /// Changes a node's address. Its keys stay, unless the scheme hashes addresses.
    fn set_address(&self, name: &str, address: &str) -> PyResult<()> {
        lock(&self.0).set_address(name, address).map_err(invalid)
    }

    /// Returns 16 hex digits, which are equal where two clients agree on every key.
    fn fingerprint(&self) -> String {
        self.snapshot().fingerprint()
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.snapshot() == other.snapshot()
    }

    fn __str__(&self) -> String {
        self.snapshot().to_string()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        repr(py, "Topology", &self.snapshot())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (String,))> {
        Ok((py.get_type::<Self>().getattr("parse")?, (self.__str__(),)))
    }
}

impl Topology {
    pub fn snapshot(&self) -> ringway::Topology {
        lock(&self.0).clone()
    }
}

impl From<ringway::Topology> for Topology {
    fn from(topology: ringway::Topology) -> Self {
        Self(Mutex::new(topology))
    }
}

/// Takes a `Topology`, or the parts of one.
pub fn topology_of(
    nodes: Option<&Bound<'_, PyAny>>,
    scheme: Option<&str>,
    grouping: Grouping,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<ringway::Topology> {
    if let Some(topology) = nodes.and_then(|nodes| nodes.cast::<Topology>().ok()) {
        return match (scheme, options) {
            (None, None) if grouping.is_empty() => Ok(topology.get().snapshot()),
            _ => Err(invalid(
                "a Topology has its own scheme, options and groups; pass its nodes instead",
            )),
        };
    }
    let scheme = scheme.map(str::parse).transpose().map_err(invalid)?;
    let builder = ringway::Topology::builder().scheme(scheme.unwrap_or_default());
    let mut builder = builder.groups(grouping.groups).spread(grouping.spread);
    for (key, value) in options.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        builder = match value.cast::<PyBool>() {
            Ok(flag) => builder.option(key.extract()?, flag.is_true()),
            Err(_) if key.eq("sentinels")? && !value.is_instance_of::<PyString>() => {
                let addresses = value.extract::<Vec<String>>();
                let rule = r#"sentinels are a list of str, such as ["10.0.0.1:26379"]"#;
                builder
                    .option("sentinels", addresses.map_err(|_| wrong_type(rule, &value))?.join(","))
            }
            Err(_) => builder.option(key.extract()?, value.str()?.to_str()?),
        };
    }
    builder.nodes(nodes.map(nodes_of).transpose()?.unwrap_or_default()).build().map_err(invalid)
}

pub fn load(path: PathBuf) -> PyResult<ringway::Topology> {
    let faulty = |fault: &dyn std::fmt::Display| invalid(format!("{}: {fault}", path.display()));
    let mut bytes = Vec::new();
    let read = File::open(&path).and_then(|file| {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        text.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)
    });
    read.map_err(|error| match error.raw_os_error() {
        Some(number) => {
            PyOSError::new_err((number, error.kind().to_string(), path.clone().into_os_string()))
        }
        None => faulty(&error),
    })?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(faulty(&"the file is over the limit of 16 MiB; is it the right one?"));
    }
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| faulty(&"this is not UTF-8 text; save the file as UTF-8"))?;
    text.parse().map_err(|error| faulty(&error))
}

pub fn repr(py: Python<'_>, class: &str, topology: &ringway::Topology) -> PyResult<String> {
    let nodes = list_repr(py, topology.nodes().iter().cloned().map(Node))?;
    let mut text = format!("{class}({nodes}, scheme='{}'", topology.scheme());
    if !topology.groups().is_empty() {
        text +=
            &format!(", groups={}", list_repr(py, topology.groups().iter().cloned().map(Group))?);
    }
    if !topology.spread().is_empty() {
        text += &format!(", spread={}", list_repr(py, topology.spread().iter())?);
    }
    for (key, value) in topology.options() {
        text += &format!(", {key}={}", value.into_pyobject(py)?.repr()?);
    }
    Ok(text + ")")
}

fn list_repr<'py>(
    py: Python<'py>,
    items: impl ExactSizeIterator<Item = impl IntoPyObject<'py>>,
) -> PyResult<String> {
    let count = items.len();
    let shown =
        items.take(ITEMS_IN_A_REPR).map(|item| Ok(item.into_bound_py_any(py)?.repr()?.to_string()));
    let mut shown = shown.collect::<PyResult<Vec<_>>>()?;
    if count > shown.len() {
        shown.push(format!("<{} more>", count - shown.len()));
    }
    Ok(format!("[{}]", shown.join(", ")))
}
