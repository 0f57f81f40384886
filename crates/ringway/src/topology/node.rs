use std::fmt;
use std::sync::Arc;

use crate::error::{Error, quoted};
use crate::schemes::{Drained, Scheme, Traits, Weights};

pub(super) const MAX_TEXT_BYTES: usize = 1024;
const MAX_WEIGHT: f64 = 1e12;
const MAX_ID: u32 = i32::MAX as u32;
/// No address that can be connected to starts so.
const SENTINEL_PREFIX: &str = "sentinel://";

/// One server.
///
/// Its name is its identity: it decides which keys the node owns, so the address is free to
/// change. A node is checked when it joins a [`Topology`](crate::Topology).
///
/// ```
/// let node = ringway::Node::new("cache-a").with_address("10.0.0.1:6379").with_weight(1.5);
/// assert_eq!(node.name(), "cache-a");
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Node {
    pub(crate) name: Arc<str>,
    named: bool,
    /// Its address, or else its Sentinel name after [`SENTINEL_PREFIX`].
    location: Option<String>,
    has_sentinel_name: bool,
    /// The bits of an `f64`, so that every node equals itself.
    weight: u64,
    id: Option<u32>,
    zone: Option<String>,
    pub(super) slots: Option<String>,
}

impl Node {
    /// Makes a node of weight 1.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into().into(),
            named: true,
            location: None,
            has_sentinel_name: false,
            weight: 1f64.to_bits(),
            id: None,
            zone: None,
            slots: None,
        }
    }

    /// Makes a node of weight 1 that is known only by its address. Its keys move if that changes.
    pub fn unnamed(address: impl Into<String>) -> Self {
        Self { named: false, ..Self::new("") }.with_address(address)
    }

    /// Sets where the server listens.
    #[must_use]
    pub fn with_address(mut self, address: impl Into<String>) -> Self {
        let address = address.into();
        if !self.named {
            self.name = address.as_str().into();
        }
        Self { location: Some(address), has_sentinel_name: false, ..self }
    }

    /// Sets the name by which the topology's `sentinels` know the node, in place of an address.
    /// The node is then whichever server they call its primary.
    #[must_use]
    pub fn with_sentinel_name(self, name: impl Into<String>) -> Self {
        let location = Some(format!("{SENTINEL_PREFIX}{}", name.into()));
        Self { location, has_sentinel_name: true, named: true, ..self }
    }

    /// Takes what [`location`](Self::location) gives.
    #[doc(hidden)] // For Ringway's own crates. Any release may change it.
    #[must_use]
    pub fn with_location(self, location: &str) -> Self {
        match Self::sentinel_name_in(location) {
            Some(name) => self.with_sentinel_name(name),
            None => self.with_address(location),
        }
    }

    /// Sets the weight, in steps of 0.001. Weight 0 drains the node: it owns nothing but the
    /// groups that are pinned to it.
    #[must_use]
    pub fn with_weight(self, weight: f64) -> Self {
        // A computed weight such as 0.1 + 0.2 is taken for the step that it misses by rounding.
        let step = (weight * 1000.0).round() / 1000.0 + 0.0;
        let weight = if (step - weight).abs() <= weight * 1e-15 { step } else { weight };
        Self { weight: weight.to_bits(), ..self }
    }

    /// Sets the zone. Replicas take one node from each zone before any zone's second.
    #[must_use]
    pub fn with_zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Sets the slots that the node holds under `redis-cluster`, such as `0-5460,6000`.
    #[must_use]
    pub fn with_slots(self, slots: impl Into<String>) -> Self {
        Self { slots: Some(slots.into()), ..self }
    }

    /// Sets the server's `id` under `haproxy`, which decides its keys there.
    #[must_use]
    pub fn with_id(self, id: u32) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Returns the name, which for an unnamed node is its address.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns where the server listens, if that was given.
    pub fn address(&self) -> Option<&str> {
        self.location().filter(|_| !self.has_sentinel_name)
    }

    /// Returns the name by which the Sentinels know the node, if it has that in place of an address.
    pub fn sentinel_name(&self) -> Option<&str> {
        self.location().filter(|_| self.has_sentinel_name).and_then(Self::sentinel_name_in)
    }

    /// Returns the address, or else the Sentinel name as `sentinel://NAME`.
    #[doc(hidden)] // For Ringway's own crates. Any release may change it.
    pub fn location(&self) -> Option<&str> {
        self.location.as_deref()
    }

    #[doc(hidden)] // For Ringway's own crates. Any release may change it.
    pub fn sentinel_name_in(location: &str) -> Option<&str> {
        location.strip_prefix(SENTINEL_PREFIX)
    }

    /// Returns the weight.
    pub fn weight(&self) -> f64 {
        f64::from_bits(self.weight)
    }

    /// Returns the server's `id` under `haproxy`, if one was given.
    pub fn id(&self) -> Option<u32> {
        self.id
    }

    /// Returns the zone, if one was given.
    pub fn zone(&self) -> Option<&str> {
        self.zone.as_deref()
    }

    /// Returns the slots that the node holds under `redis-cluster`.
    pub fn slots(&self) -> Option<&str> {
        self.slots.as_deref()
    }

    /// Returns `false` if the node is known only by its address.
    pub fn is_named(&self) -> bool {
        self.named
    }

    /// The weight in thousandths. Schemes work in these, so that no rounding decides an owner.
    pub(crate) fn milliweight(&self) -> u64 {
        (self.weight() * 1000.0).round() as u64
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.weight() == 0.0
    }

    /// `index` is the node's place in its topology.
    pub(super) fn check(&self, scheme: Scheme, traits: Traits, index: usize) -> Result<(), Error> {
        let texts = [
            ("address", self.address()),
            ("sentinel_name", self.sentinel_name()),
            ("name", Some(self.name())),
            ("zone", self.zone()),
        ];
        for (key, text) in texts {
            if let Some(fault) = text.and_then(|text| text_fault(key, text)) {
                return Err(Error::in_node(index, key, fault));
            }
        }
        if self.slots.is_some() && !traits.lists_slots {
            let message = format!(
                "the {scheme} scheme would ignore a node's `slots`; remove it, or use redis-cluster \
                 (the size of a table goes above the nodes)"
            );
            return Err(Error::in_node(index, "slots", message));
        }
        if let Some(fault) = self.id.and_then(|id| id_fault(id, scheme, traits)) {
            return Err(Error::in_node(index, "id", fault));
        }
        match weight_fault(self.weight()).or_else(|| unfit_weight(self.weight(), scheme, traits)) {
            Some(fault) => {
                let message = format!("the weight of {} {fault}", quoted(&self.name));
                Err(Error::in_node(index, "weight", message))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("name", &self.name)
            .field("location", &self.location)
            .field("weight", &self.weight())
            .field("id", &self.id)
            .field("zone", &self.zone)
            .field("slots", &self.slots)
            .finish_non_exhaustive()
    }
}

fn id_fault(id: u32, scheme: Scheme, traits: Traits) -> Option<String> {
    if !traits.has_ids {
        Some(format!("the {scheme} scheme would ignore a node's `id`; remove it, or use haproxy"))
    } else {
        (id == 0 || id > MAX_ID).then(|| format!("an `id` is from 1 to {MAX_ID}, and {id} is not"))
    }
}

fn text_fault(key: &str, text: &str) -> Option<String> {
    if key == "address" && holds_credentials(text) {
        // Never echoed: addresses appear in every report.
        Some("an address holds a user or a password; write only host:port".to_owned())
    } else if text.trim().is_empty() {
        Some(format!("a node's {key} is empty; write one, or leave the key out"))
    } else {
        unprintable(key, text)
    }
}

pub(super) fn holds_credentials(address: &str) -> bool {
    address.rsplit_once('@').is_some_and(|(before, _)| {
        before.contains(':') && !before.to_ascii_lowercase().starts_with("unix:/")
    })
}

/// Why a name or the like could not be shown in a report.
pub(super) fn unprintable(key: &str, text: &str) -> Option<String> {
    if text.len() > MAX_TEXT_BYTES {
        Some(format!("the {key} {} is over {MAX_TEXT_BYTES} bytes; shorten it", quoted(text)))
    } else if text.contains(char::is_control) {
        Some(format!(
            "the {key} {} holds a control character, which would garble output; remove it",
            quoted(text)
        ))
    } else {
        None
    }
}

fn weight_fault(weight: f64) -> Option<String> {
    if !weight.is_finite() {
        Some(format!("is {weight}, not a finite number; write one such as 1 or 2.5"))
    } else if weight < 0.0 {
        Some(format!("is negative ({weight:?}); write a positive number, or 0 to drain the node"))
    } else if weight > MAX_WEIGHT {
        Some(format!("is {weight:e}, over the limit of {MAX_WEIGHT:e}; scale all weights down"))
    } else if (weight * 1000.0).round() / 1000.0 != weight {
        Some(format!(
            "is {weight:?}, finer than the step of 0.001; round it, or scale all weights up"
        ))
    } else {
        None
    }
}

fn unfit_weight(weight: f64, scheme: Scheme, traits: Traits) -> Option<String> {
    let fault = match traits.weights {
        _ if weight == 0.0 => {
            (traits.drained == Drained::Refused).then_some("refuses that; remove the node")
        }
        Weights::Refused if weight != 1.0 => {
            Some("cannot honour weights; remove it, or use ring or table")
        }
        Weights::Whole if weight.fract() != 0.0 || weight > i32::MAX.into() => {
            Some("takes only whole weights below 2^31; write the one that it was given")
        }
        _ => None,
    };
    Some(format!("is {weight}, but {scheme} {}", fault?))
}
