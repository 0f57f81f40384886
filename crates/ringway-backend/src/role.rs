//! A Redis server's place in replication.

use crate::handshake::{field, hello_field};

/// With `INFO` denied, only whether it is a replica is known.
#[derive(Clone, Default, Debug)]
pub struct Role {
    pub is_replica: bool,
    /// The address of a replica's primary, and whether it is linked to that.
    pub primary: Option<(String, bool)>,
    /// Names its history of writes.
    pub replication_id: Option<String>,
    /// The history that this one continues, after a promotion or a partial resynchronization.
    pub earlier_replication_id: Option<String>,
    /// How far its stream of writes has come.
    pub offset: u64,
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug)]
pub struct Replica {
    pub address: String,
    /// How much of the stream it has acknowledged.
    pub offset: u64,
}

impl Role {
    /// `hello` is the reply to `HELLO`, as it was sent.
    pub fn in_hello(hello: &str) -> Option<Self> {
        Some(Self { is_replica: hello_field(hello, "role")? != "master", ..Self::default() })
    }

    /// From `INFO replication`.
    pub(crate) fn read(info: &str) -> Option<Self> {
        let text = |name| field::<String>(info, name);
        let address = text("master_host:").zip(text("master_port:"));
        let is_linked = text("master_link_status:").is_some_and(|it| it == "up");
        Some(Self {
            is_replica: text("role:")? != "master",
            primary: address.map(|(host, port)| (join_address(&host, &port), is_linked)),
            replication_id: text("master_replid:"),
            earlier_replication_id: text("master_replid2:")
                .filter(|it| it.bytes().any(|it| it != b'0')),
            offset: field(info, "master_repl_offset:").unwrap_or(0),
            replicas: info.lines().filter_map(Replica::read).collect(),
        })
    }

    pub fn name(&self) -> &'static str {
        if self.is_replica { "replica" } else { "primary" }
    }
}

impl Replica {
    /// From a line such as `slave0:ip=10.0.0.2,port=6379,state=online,offset=14,lag=0`.
    fn read(line: &str) -> Option<Self> {
        let (number, parts) = line.strip_prefix("slave")?.split_once(':')?;
        number.parse::<u32>().ok()?;
        let part = |name| parts.split(',').find_map(|it| it.strip_prefix(name)).unwrap_or_default();
        Some(Self {
            address: join_address(part("ip="), part("port=")),
            offset: part("offset=").parse().unwrap_or(0),
        })
    }
}

pub(crate) fn join_address(host: &str, port: &str) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
