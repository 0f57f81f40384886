use crate::{Process, eventually, free_port, http, tool};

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

    /// One member that reads a `--config-file`, which ends with these lines of YAML.
    pub fn from_file(settings: &str) -> Self {
        let port = free_port();
        let [own, peer] = [port, free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let file = format!(
            "name: only\ndata-dir: data\nlisten-client-urls: {own}\nadvertise-client-urls: {own}\n\
             listen-peer-urls: {peer}\ninitial-advertise-peer-urls: {peer}\n\
             initial-cluster: only={peer}\n{settings}\n"
        );
        let member = Process::start(port, |folder| {
            std::fs::write(folder.join("etcd.yml"), file).unwrap();
            let mut command = tool("etcd");
            command.args(["--config-file", "etcd.yml"]);
            command
        });
        eventually(|| http::http_get(port, "/health", "").0 == 200);
        Self { members: vec![member], ports: vec![port] }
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
        self.post_with(member, route, "", body)
    }

    /// Each of `headers` ends with its line end.
    pub fn post_with(&self, member: usize, route: &str, headers: &str, body: &str) -> String {
        let length = body.len();
        let request =
            format!("POST /v3/{route} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        http::exchange(self.ports[member], &request).map(|(_, body)| body).unwrap_or_default()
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
