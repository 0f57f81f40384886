use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::{Process, eventually, free_port, tool};

pub struct Etcd {
    pub members: Vec<Process>,
    pub ports: Vec<u16>,
}

impl Etcd {
    pub fn start(members: usize) -> Self {
        Self::with(members, "", &[])
    }

    /// It also listens on `more_urls`, each after a comma. `arguments` are as for `etcd`.
    pub fn with(members: usize, more_urls: &str, arguments: &[&str]) -> Self {
        let [ports, peers] =
            [(); 2].map(|()| (0..members).map(|_| free_port()).collect::<Vec<_>>());
        let cluster: Vec<_> =
            peers.iter().map(|peer| format!("{peer}=http://127.0.0.1:{peer}")).collect();
        let start = |(&port, peer): (&u16, &u16)| {
            let (own, cluster) = (format!("http://127.0.0.1:{port}{more_urls}"), cluster.join(","));
            let flags = format!(
                "--name {peer} --listen-client-urls {own} --advertise-client-urls {own} \
                 --listen-peer-urls http://127.0.0.1:{peer} --initial-advertise-peer-urls http://127.0.0.1:{peer} \
                 --initial-cluster {cluster} --data-dir data --heartbeat-interval 50 --election-timeout 500"
            );
            let mut command = tool("etcd");
            command.args(flags.split(' ')).args(arguments);
            Process::start(port, |_| command)
        };
        let etcd = Self { members: ports.iter().zip(&peers).map(start).collect(), ports };
        let is_ready =
            |member| etcd.post(member, "kv/range", r#"{"key":"AA=="}"#).contains("header");
        eventually(|| (0..members).all(is_ready));
        etcd
    }

    /// As `--etcd` takes them.
    pub fn urls(&self) -> String {
        self.ports
            .iter()
            .map(|port| format!("http://127.0.0.1:{port}"))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// Calls one member's JSON gateway. The answer is empty if there is none.
    pub fn post(&self, member: usize, route: &str, body: &str) -> String {
        let mut answer = String::new();
        let mut call = || {
            let mut stream = TcpStream::connect(("127.0.0.1", self.ports[member]))?;
            stream.set_read_timeout(Some(Duration::from_secs(10)))?;
            write!(
                stream,
                "POST /v3/{route} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )?;
            stream.read_to_string(&mut answer)
        };
        call().ok();
        answer.split_once("\r\n\r\n").map(|(_, body)| body.to_owned()).unwrap_or_default()
    }

    pub fn leader(&self) -> usize {
        let leads = |&member: &usize| {
            let status: serde_json::Value =
                serde_json::from_str(&self.post(member, "maintenance/status", "{}")).unwrap();
            status["leader"] == status["header"]["member_id"]
        };
        (0..self.ports.len()).find(leads).unwrap()
    }
}
