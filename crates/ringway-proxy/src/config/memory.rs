//! How much memory the proxy's buffers may take.

use std::fs;
use std::path::Path;
use std::str::FromStr;

use rustix::process::{Resource, getrlimit};

const LEAST: u64 = 1 << 20;
/// The rest is for the allocator's slack, for sockets, and for whatever else shares the limit.
const DEFAULT_SHARE: u64 = 3;

/// A number of bytes, spelled as in Redis's own file.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct MemoryLimit(u64);

impl MemoryLimit {
    pub(crate) fn bytes(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

impl FromStr for MemoryLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_bytes(text) {
            Some(bytes @ LEAST..) => Ok(Self(bytes)),
            Some(_) => {
                Err("this is too little memory for the proxy; give 1mb or more, such as 256mb"
                    .into())
            }
            None => {
                Err("this is not a size; write a whole number and a unit, such as 256mb or 2gb"
                    .into())
            }
        }
    }
}

/// A whole number and perhaps a unit, as in Redis's own file.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim_start() {
        "" | "b" => Some(1),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        "kb" | "kib" => Some(1 << 10),
        "mb" | "mib" => Some(1 << 20),
        "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    u64::checked_mul(digits.parse().ok()?, unit?)
}

impl Default for MemoryLimit {
    /// A share of the least of the container's limit, `ulimit -v` and the machine's memory.
    fn default() -> Self {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limits = [
            container_limit(&groups, Path::new("/sys/fs/cgroup")),
            getrlimit(Resource::As).current,
            machine_memory(),
        ];
        Self((limits.into_iter().flatten().min().unwrap_or(u64::MAX) / DEFAULT_SHARE).max(LEAST))
    }
}

/// The least limit on the process's control group or on any above it, in either version.
fn container_limit(groups: &str, root: &Path) -> Option<u64> {
    let files =
        groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => Some((root.to_owned(), group, "memory.max")),
            [_, "memory", group] => Some((root.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        });
    let limits = files.flat_map(|(root, group, file)| {
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(move |group| {
            fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok()
        })
    });
    limits.min()
}

#[expect(unsafe_code, reason = "no safe wrapper has this call on every Unix")]
fn machine_memory() -> Option<u64> {
    // SAFETY: it takes no pointer.
    let [pages, size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|it| unsafe { libc::sysconf(it) });
    u64::try_from(pages).ok()?.checked_mul(size.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_spelled_as_redis_spells_them() {
        let sizes = ["256mb", "2GB", "5m", "1g", "2048 kb", "1048576"].map(|it| it.parse());
        let bytes = [256 << 20, 2 << 30, 5_000_000, 1_000_000_000, 2 << 20, 1 << 20];
        assert_eq!(sizes, bytes.map(|it| Ok(MemoryLimit(it))));
        for wrong in ["", "mb", "1.5gb", "-1gb", "256", "99999999999gb", "1tbx"] {
            assert!(wrong.parse::<MemoryLimit>().is_err_and(|it| it.contains("256mb")), "{wrong}");
        }
    }

    #[test]
    fn the_least_limit_of_any_enclosing_group_counts() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("pod/memory.max", "500\n"),
            ("pod/proxy/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ];
        for (file, limit) in files.map(|(file, limit)| (root.path().join(file), limit)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let groups = ["0::/pod/proxy\n", "5:cpu:/x\n4:memory:/docker/1\n", "0::/\n"];
        assert_eq!(groups.map(|it| container_limit(it, root.path())), [Some(500), Some(700), None]);
    }
}
