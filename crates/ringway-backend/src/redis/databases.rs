//! Takes one connection from database to database.

use super::Redis;
use super::reply::Reply;
use super::status::occupied_databases;
use super::wire::Pipeline;
use crate::{Databases, Db, Error, Result};

impl Databases for Redis {
    fn select(&mut self, db: Db) -> Result {
        // In a round trip of its own: if it failed, a write behind it would hit the wrong database.
        if self.selected != Some(db) {
            let number = self.number_of(db);
            check_selected(self.wire.reply_to(&[b"SELECT", number.as_bytes()])?, db)?;
            self.selected = Some(db);
        }
        Ok(())
    }

    fn occupied(&mut self, count: Db) -> Result<Vec<Db>> {
        let text = self.wire.call(&[b"INFO", b"keyspace"])?.text()?;
        let owned = occupied_databases(&text, self.peer.access.db).into_keys();
        Ok(owned.filter(|&db| db < count).collect())
    }

    fn find(&mut self, databases: &[Db], keys: &[&[u8]]) -> Result<Vec<(Db, usize)>> {
        let mut pipeline = Pipeline::default();
        for &db in databases {
            pipeline.push(&[b"SELECT", self.number_of(db).as_bytes()]);
            keys.iter().for_each(|key| pipeline.push(&[b"EXISTS", key]));
        }
        let before = self.selected.take();
        let (mut replies, mut found) = (self.wire.send(&pipeline)?.into_iter(), Vec::new());
        for &db in databases {
            check_selected(replies.next().unwrap_or_default(), db)?;
            for (place, reply) in replies.by_ref().take(keys.len()).enumerate() {
                found.extend((reply.integer()? > 0).then_some((db, place)));
            }
        }
        self.selected = databases.last().copied().or(before);
        Ok(found)
    }
}

impl Redis {
    fn number_of(&self, db: Db) -> String {
        (self.peer.access.db + i64::from(db)).to_string()
    }
}

fn check_selected(reply: Reply, db: Db) -> Result {
    match reply {
        _ if reply.is_denial() => Err(Error::Refused(
            "does not allow SELECT, so only the first of the pool's `databases` can be reached; \
             allow the user that command"
                .to_owned(),
        )),
        Reply::Error(text) if text.contains("out of range") => Err(Error::Refused(format!(
            "has no database {db}, which the pool owns; restart it with `databases {}` or more in \
             its own configuration, or give the pool fewer",
            db + 1
        ))),
        reply => reply.checked().map(drop),
    }
}
