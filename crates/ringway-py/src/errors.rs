//! Raises the exceptions of `ringway/_errors.py`.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use ringway_store::ErrorKind;

pyo3::import_exception!(ringway._errors, InvalidError);
pyo3::import_exception!(ringway._errors, UnreachableError);
pyo3::import_exception!(ringway._errors, ConflictError);
pyo3::import_exception!(ringway._errors, FailedError);

pub fn invalid(message: impl ToString) -> PyErr {
    InvalidError::new_err(message.to_string())
}

pub fn of_store(py: Python<'_>, error: &ringway_store::Error) -> PyErr {
    let raised = match error.kind() {
        ErrorKind::Invalid => invalid(error),
        ErrorKind::Unreachable => UnreachableError::new_err(error.to_string()),
        ErrorKind::Conflict => ConflictError::new_err(error.to_string()),
        _ => FailedError::new_err(error.to_string()),
    };
    raised.value(py).setattr("node", error.node()).err().unwrap_or(raised)
}

/// `rule` says what would have been right, as in "a key is str or bytes".
pub fn wrong_type(rule: &str, given: &Bound<'_, PyAny>) -> PyErr {
    match given.get_type().name() {
        Ok(name) => PyTypeError::new_err(format!("{rule}, not {name}")),
        Err(error) => error,
    }
}
