//! A lone proxy's record, reached through its admin port.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Registry;
use crate::{AdminClient, Error, Listing, Record, Result, Snapshot, Swap, routes};

pub struct LoneProxy {
    pub client: AdminClient,
    pub address: String,
    pub timeout: Duration,
}

impl LoneProxy {
    fn call<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.client.call(&self.address, None, route, body, self.timeout).map_err(|mut error| {
            if let Error::Invalid(words) | Error::Unreachable(words) | Error::Failed(words) =
                &mut error
            {
                *words = format!("the proxy at {} {words}", self.address);
            }
            error
        })
    }
}

impl Registry for LoneProxy {
    fn read(&self) -> Result<Snapshot> {
        let (id, record) = self.call(routes::READ, &())?;
        let (address, host) = (self.address.clone(), String::new());
        let members = vec![Listing { id, address, host, lease_ms: 0, is_live: true }];
        Ok(Snapshot { record: Record::from_json(record)?, members })
    }

    /// The one member is never silent, so none leaves.
    fn swap(&self, before: &Record, after: &Record, _: Option<&str>) -> Result<bool> {
        self.call(routes::SWAP, &Swap { revision: before.revision, record: after.clone() })
    }
}
