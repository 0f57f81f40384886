//! `ringway._native`. Its types are declared in `python/ringway/_native.pyi`.

mod bounded;
mod continuum;
mod errors;
mod group;
mod keys;
mod moving;
mod node;
mod placement;
mod ring_base;
mod store;
mod topology;

// A store relies on the GIL to keep its state whole across `fork`.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        bounded::{BoundedLoads, LoadGuard},
        continuum::Continuum,
        group::Group,
        moving::{audit, migrate},
        node::Node,
        placement::{Placement, Plan},
        ring_base::RingBase,
        store::Store,
        topology::Topology,
    };
}

/// What these locks guard is replaced whole, so a panic elsewhere cannot spoil it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
