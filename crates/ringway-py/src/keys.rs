//! Keys and values, from Python objects to bytes.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyList, PyMemoryView, PyString};

use crate::errors::wrong_type;

/// Text counts as its UTF-8, so `"k"` and `b"k"` are one key.
#[inline]
pub fn bytes_of<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(text) = object.cast_exact::<PyString>() {
        Ok(text.to_str()?.as_bytes().into())
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        Ok(bytes.as_bytes().into())
    } else {
        bytes_of_rare_type(object).map(Cow::Owned)
    }
}

#[cold]
fn bytes_of_rare_type(object: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    if let Ok(text) = object.cast::<PyString>() {
        Ok(text.to_str()?.into())
    } else if object.is_instance_of::<PyByteArray>() || object.is_instance_of::<PyMemoryView>() {
        Ok(PyByteArray::from(object)?.to_vec())
    } else {
        Err(wrong_type("a key or a value is str or bytes", object))
    }
}

/// Many keys in one buffer, which can be read without the GIL.
#[derive(Default)]
pub struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    pub fn of(keys: &Bound<'_, PyAny>) -> PyResult<Self> {
        if keys.is_instance_of::<PyString>() || keys.is_instance_of::<PyBytes>() {
            return Err(wrong_type("several keys go in a list or another iterable", keys));
        }
        let mut all = Self::default();
        match keys.cast_exact::<PyList>() {
            Ok(list) => {
                all.ends.reserve(list.len());
                list.iter().try_for_each(|key| all.push(&key))?;
            }
            Err(_) => keys.try_iter()?.try_for_each(|key| all.push(&key?))?,
        }
        Ok(all)
    }

    #[inline]
    fn push(&mut self, key: &Bound<'_, PyAny>) -> PyResult<()> {
        self.bytes.extend_from_slice(&bytes_of(key)?);
        self.ends.push(self.bytes.len());
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }
}
