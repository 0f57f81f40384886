//! What modules keep on a server.

use super::Redis;
use super::reply::Reply;
use crate::{Modules, Result};

/// Redis makes every module name its types with this many characters, and none of its own has them.
const MODULE_TYPE_LENGTH: usize = 9;

impl Modules for Redis {
    fn module_types(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<String>>> {
        let of_module =
            |reply: Reply| Ok(Some(reply.text()?).filter(|name| name.len() == MODULE_TYPE_LENGTH));
        self.wire.for_each_key(&[b"TYPE"], keys, &[])?.into_iter().map(of_module).collect()
    }

    fn search_indexes(&mut self) -> Result<Vec<Vec<u8>>> {
        match self.wire.reply_to(&[b"FT._LIST"])? {
            // It has no such command, and so no such index.
            reply if reply.error_code() == Some("ERR") => Ok(Vec::new()),
            reply => {
                let name =
                    |it: Reply| if it == Reply::Ok { Ok(b"OK".to_vec()) } else { it.bytes() };
                reply.array()?.into_iter().map(name).collect()
            }
        }
    }
}
