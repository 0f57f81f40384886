//! Gives new servers the pool's server-side code.

use ringway_backend::{Library, Need};

use super::{Run, Writers};
use crate::{Error, Result};

impl Run {
    pub(super) fn check_functions(&self) -> Result {
        let Some(source) = self.source_of_functions() else { return Ok(()) };
        let (libraries, count) = (self.libraries(source)?, self.servers[source].at_start.libraries);
        for place in self.new_servers() {
            match &libraries {
                Some(libraries) if self.lacking(place, libraries)?.is_empty() => {}
                Some(_) => self.require(place, Need::LoadLibraries)?,
                None if self.servers[place].at_start.libraries < count => {
                    return Err(self.blame(source, Error::failed(format!(
                        "has functions, and does not allow FUNCTION LIST, so they cannot be copied; \
                         allow the user that command, or first load them on {:?} yourself",
                        self.job.fleet.hosts[place].name
                    ))));
                }
                None => {}
            }
        }
        if libraries.is_none() && self.servers[source].at_start.release.version >= [7, 0, 0] {
            self.job.warn(
                source,
                "does not allow FUNCTION LIST, so no function is copied to the new servers",
            );
        }
        Ok(())
    }

    pub(crate) fn copy_functions(&self) -> Result {
        let Some(source) = self.source_of_functions() else { return Ok(()) };
        let libraries = self.libraries(source)?.unwrap_or_default();
        for place in self.new_servers() {
            for library in self.lacking(place, &libraries)? {
                self.links
                    .to(place)
                    .run(|it| it.scripting().map_or(Ok(()), |it| it.load_library(library)))?;
            }
        }
        Ok(())
    }

    /// Gives the scripts to every new owner.
    pub(crate) fn load_scripts(&self, scripts: &[Vec<u8>]) -> Result {
        if scripts.is_empty() {
            return Ok(());
        }
        let loaded = self.links.on_each(|place, link| {
            let loaded = link.run_if_allowed(|connection| {
                let scripting = connection.scripting().filter(|_| self.job.fleet.of_new.contains(&Some(place)));
                scripting.map_or(Ok(()), |it| scripts.iter().try_for_each(|script| it.load_script(script)))
            })?;
            if loaded.is_none() {
                self.job.warn(place, "does not allow SCRIPT LOAD, so clients get NOSCRIPT from it until they load their scripts again");
            }
            Ok(())
        });
        loaded.map(drop)
    }

    /// Every server of a pool has the same ones. `None` if no server needs them.
    fn source_of_functions(&self) -> Option<usize> {
        self.new_servers().next().and(self.job.fleet.of_old.iter().flatten().next().copied())
    }

    fn new_servers(&self) -> impl Iterator<Item = usize> {
        let fleet = &self.job.fleet;
        fleet.of_new.iter().filter(|place| !fleet.of_old.contains(place)).flatten().copied()
    }

    /// `None` if they cannot be listed, as before Redis 7.
    fn libraries(&self, place: usize) -> Result<Option<Vec<Library>>> {
        self.links
            .to(place)
            .run_if_allowed(|it| it.scripting().map_or(Ok(Vec::new()), |it| it.libraries()))
    }

    fn lacking<'a>(&self, place: usize, libraries: &'a [Library]) -> Result<Vec<&'a Library>> {
        let present =
            if libraries.is_empty() { None } else { self.libraries(place)? }.unwrap_or_default();
        let is_lacking =
            |library: &&Library| match present.iter().find(|it| it.name == library.name) {
                // Under traffic it may be this move's own earlier copy. Otherwise it is someone else's.
                Some(other) if other != *library && self.job.writers == Writers::Stopped => {
                    self.job.warn(
                        place,
                        format!("has a different library {:?}, which is kept", library.name),
                    );
                    false
                }
                other => other != Some(*library),
            };
        Ok(libraries.iter().filter(is_lacking).collect())
    }
}
