//! The calls behind `ringway.migrate` and `ringway.audit`, and the options that they share with a store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use ringway_store::{Audit, Error, Migration, OnConflict, Options, Step};

use crate::errors::{invalid, of_store};
use crate::lock;
use crate::topology::Topology;

type NodeFields = (String, u64, u64, u64, u64);

/// Takes what `move_settings` gives.
pub fn options_of(settings: &Bound<'_, PyDict>) -> PyResult<Options> {
    let setting = |name: &str| settings.as_any().get_item(name);
    let on_conflict = match setting("on_conflict")?.extract()? {
        "stop" => OnConflict::Stop,
        "keep-source" => OnConflict::KeepSource,
        "keep-destination" => OnConflict::KeepDestination,
        _ => return Err(invalid("on_conflict is 'stop', 'keep-source' or 'keep-destination'")),
    };
    Ok(Options::default()
        .timeout(duration("timeout", setting("timeout")?.extract()?)?)
        .rate(setting("rate")?.extract()?)
        .byte_rate(setting("byte_rate")?.extract()?)
        .on_conflict(on_conflict)
        .allow_big_keys(setting("allow_big_keys")?.extract()?)
        .allow_blocked_clients(setting("allow_blocked_clients")?.extract()?)
        .cache(setting("cache")?.extract()?))
}

/// Returns the keys that moved or would, and the warnings.
#[pyfunction]
pub fn migrate(
    py: Python<'_>,
    sides: [PyRef<'_, Topology>; 2],
    settings: &Bound<'_, PyDict>,
    flags: (bool, bool, bool),
    abandon: Vec<String>,
    already_there: Option<bool>,
    progress: Option<Py<PyAny>>,
) -> PyResult<(u64, Vec<String>)> {
    let ([old, new], (dry_run, copy_only, ignore_writers)) = (sides.map(|it| it.snapshot()), flags);
    let options = abandon.into_iter().fold(options_of(settings)?, Options::abandon);
    let options =
        options.copy_only(copy_only).ignore_writers(ignore_writers).already_there(already_there);
    run(py, options, progress, |options| {
        let migration = Migration::prepare(&old, &new, options)?;
        let warnings = migration.warnings();
        Ok((if dry_run { migration.moving_keys() } else { migration.run()? }, warnings))
    })
}

/// Returns what each node holds, and how to end any unfinished move.
#[pyfunction]
pub fn audit(
    py: Python<'_>,
    topology: &Topology,
    timeout: f64,
    progress: Option<Py<PyAny>>,
) -> PyResult<(Vec<NodeFields>, Option<String>)> {
    let (topology, options) =
        (topology.snapshot(), Options::default().timeout(duration("timeout", timeout)?));
    let audit = run(py, options, progress, |options| Audit::run(&topology, options))?;
    let nodes = topology.nodes().iter().zip(audit.nodes());
    let nodes = nodes.map(|(node, held)| {
        (node.name().into(), held.keys(), held.bytes(), held.strays(), held.held_twice())
    });
    Ok((nodes.collect(), audit.unfinished_move().map(Error::to_string)))
}

/// Work on the servers cannot be broken off safely from a callback, so its exception waits for the end.
fn run<T: Send>(
    py: Python<'_>,
    options: Options,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(&Options) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let raised = Arc::new(Mutex::new(None));
    let first_raised = Arc::clone(&raised);
    let options = options.progress(move |step, keys, total| {
        // Held through the call, so that calls come one at a time.
        let mut raised = lock(&first_raised);
        if let (Some(progress), None) = (&progress, &*raised) {
            *raised = Python::attach(|py| progress.call1(py, (name_of(step), keys, total)).err());
        }
    });
    let outcome = py.detach(|| work(&options)).map_err(|error| of_store(py, &error))?;
    lock(&raised).take().map_or(Ok(outcome), Err)
}

fn name_of(step: Step) -> String {
    format!("{step:?}").to_lowercase()
}

pub fn duration(name: &str, seconds: f64) -> PyResult<Duration> {
    const LONGEST: f64 = 100.0 * 365.0 * 24.0 * 60.0 * 60.0;
    Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|_| seconds > 0.0 && seconds <= LONGEST)
        .ok_or_else(|| {
            invalid(format!("{name} is {seconds:?}; give seconds, above 0 and within 100 years"))
        })
}
