//! Lua scripts, and libraries of functions.

use super::Redis;
use super::reply::Reply;
use crate::{Library, Result, Scripting};

impl Scripting for Redis {
    fn load_script(&mut self, source: &[u8]) -> Result {
        let reply = self.wire.reply_to(&[b"SCRIPT", b"LOAD", source])?;
        // One that does not compile was refused to its client as well.
        if reply.error_code() == Some("ERR") && !reply.is_denial() {
            return Ok(());
        }
        reply.checked().map(drop)
    }

    fn libraries(&mut self) -> Result<Vec<Library>> {
        let library = |fields: Reply| {
            let name = fields.field("library_name").text()?;
            Ok(Library { name, source: fields.field("library_code").bytes()? })
        };
        let listed = self.wire.call(&[b"FUNCTION", b"LIST", b"WITHCODE"])?.array()?;
        listed.into_iter().map(library).collect()
    }

    fn load_library(&mut self, library: &Library) -> Result {
        self.wire.call(&[b"FUNCTION", b"LOAD", b"REPLACE", &library.source]).map(drop)
    }
}
