//! Who waited for whom: wakers, lock holders and the critical path.

pub(crate) mod charger;
pub(crate) mod family;
pub(crate) mod holders;
pub(crate) mod idle;
pub(crate) mod objects;
pub(crate) mod path;
pub(crate) mod releases;
pub(crate) mod wakers;
